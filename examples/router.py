"""Trains a mixture-of-experts router with a load-balancing loss, compiled as one graph.

Each token goes to the two experts with the highest gates. The loss multiplies each expert's share of the tokens by
its share of the gates, which is least when both are even. Both shares are bincounts, and the second has a gradient.
"""

import torch

import cannops

EXPERTS, CHOSEN, WIDTH, TOKENS, STEPS = 8, 2, 16, 2048, 150


class Router(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scores = torch.nn.Linear(WIDTH, EXPERTS)

    def forward(self, tokens):
        """Returns the balancing loss, and the number of tokens for each expert."""
        gates, experts = cannops.sigmoid(self.scores(tokens)).topk(CHOSEN)
        counts = cannops.bincount(experts.flatten(), size=EXPERTS)
        mass = cannops.bincount(experts.flatten(), gates.flatten(), size=EXPERTS)
        return EXPERTS * (counts / counts.sum() * mass / mass.sum()).sum(), counts


torch.manual_seed(0)
router = torch.compile(Router(), fullgraph=True)
optimiser = torch.optim.Adam(router.parameters(), lr=0.01)

for step in range(STEPS + 1):
    loss, counts = router(torch.randn(TOKENS, WIDTH) + 1)  # The offset makes all tokens favour a few experts.
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    if step % 30 == 0:
        print(f"step {step:3}  loss {loss.item():.3f}  tokens per expert {counts.tolist()}")

assert counts.max() < 1.5 * counts.min()
