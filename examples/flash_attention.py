"""Causal flash attention, tile by tile, as a kernel does it: float16 on the cube, and the softmax in float32."""

import numpy as np
import torch

from cannops import Tile, TileLayout, pto

HEADS, TOKENS, DEPTH = 4, 200, 64
BLOCK = 64  # The last block of tokens is ragged.


def new_tile(dtype, order, valid, fractal_size=512):
    """A tile for each head, with room for a whole block."""
    layout = TileLayout(BLOCK, BLOCK, dtype, order, fractal_size)
    return Tile(layout, np.zeros((HEADS, BLOCK * BLOCK), dtype), valid)


def new_column(rows):
    return Tile(TileLayout(BLOCK, 1, "float32", "DN"), np.zeros((HEADS, BLOCK), "float32"), (rows, 1))


def attend(queries, keys, values, first, out):
    """Writes the result for the block of queries that begins at token `first`."""
    rows = min(BLOCK, TOKENS - first)
    q = pto.textract(new_tile("float16", "ZZ", (rows, DEPTH)), queries, first, 0)
    weighted = new_tile("float32", "NZ", (rows, DEPTH), fractal_size=1024)
    peak, new_peak, total, block_total = (new_column(rows) for _ in range(4))
    pto.texpands(peak, -np.inf)

    for start in range(0, first + 1, BLOCK):
        cols = min(BLOCK, TOKENS - start)
        k = pto.textract(new_tile("float16", "ND", (cols, DEPTH)), keys, start, 0)
        k = pto.ttrans(new_tile("float16", "ZN", (DEPTH, cols)), k)
        v = pto.textract(new_tile("float16", "ZN", (cols, DEPTH)), values, start, 0)

        product = pto.tmatmul(new_tile("float32", "NZ", (rows, cols), fractal_size=1024), q, k)
        scores = pto.tmuls(new_tile("float32", "ND", (rows, cols)), product, DEPTH**-0.5)
        if start == first:  # No token sees a later one.
            pto.tadd(scores, scores, Tile.from_array(np.triu(np.full((rows, cols), -np.inf, "float32"), 1)))

        # What has been summed so far shrinks by e^(peak - new_peak).
        pto.tmax(new_peak, pto.trowmax(new_peak, scores), peak)
        shrink = pto.texp(peak, pto.tsub(peak, peak, new_peak))
        pto.texp(scores, pto.trowexpandsub(scores, scores, new_peak))
        pto.tadd(total, pto.tmul(total, total, shrink), pto.trowsum(block_total, scores))
        pto.trowexpandmul(weighted, weighted, shrink)
        pto.tmatmul_acc(weighted, weighted, pto.tcvt(new_tile("float16", "ZZ", (rows, cols)), scores), v)
        pto.tmov(peak, new_peak)

    pto.tinsert(out, pto.trowexpanddiv(weighted, weighted, total), first, 0)


torch.manual_seed(0)
tensors = torch.randn(3, HEADS, TOKENS, DEPTH).half()
result = Tile.from_array(torch.zeros(HEADS, TOKENS, DEPTH))
for first in range(0, TOKENS, BLOCK):
    attend(*map(Tile.from_array, tensors), first, result)

expected = torch.nn.functional.scaled_dot_product_attention(*tensors.float(), is_causal=True)
print(f"largest difference from PyTorch: {(result.to_array() - expected).abs().max():.1e}")
# The tolerance allows for the weights, which were rounded to float16.
torch.testing.assert_close(result.to_array(), expected, rtol=0, atol=1e-3)
