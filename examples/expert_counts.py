"""Tokens and routing mass per expert, from PyTorch tensors, with the same bits however the batch is ordered."""

import torch

import cannops

EXPERTS, SEQUENCES, TOKENS = 8, 4, 4096

torch.manual_seed(0)
gates, chosen = torch.randn(SEQUENCES, TOKENS, EXPERTS).softmax(-1).max(-1)
chosen[torch.arange(TOKENS) >= torch.randint(TOKENS, (SEQUENCES, 1))] = -1  # padding

tokens = cannops.bincount(chosen, size=EXPERTS, axis=1, invalid="drop")
print("tokens per sequence and expert:", tokens, sep="\n")
assert torch.equal(tokens[0], torch.bincount(chosen[0][chosen[0] >= 0], minlength=EXPERTS))


def mass(order):
    experts, weights = chosen.flatten()[order], gates.flatten()[order]
    return cannops.bincount(experts, weights, size=EXPERTS, invalid="drop", precise=True)


in_order = mass(torch.arange(chosen.numel()))
print("routing mass per expert:", in_order)
assert torch.equal(in_order, mass(torch.randperm(chosen.numel())))
