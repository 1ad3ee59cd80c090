"""Converts a layer's weights to FRACTAL_NZ, as the device wants them, and back."""

import numpy as np

import cannops

weights = np.random.default_rng(0).standard_normal((1000, 770)).astype(np.float16)

nz = cannops.to_nz(weights)
print(f"{weights.shape} becomes {nz.shape}, with {nz.size - weights.size} zeros of padding")

m, n = 123, 456
assert nz[n // 16, m // 16, m % 16, n % 16] == weights[m, n]

# The padded shape does not tell the original one, so from_nz is given it.
raw = np.frombuffer(nz.tobytes(), np.float16)
assert np.array_equal(cannops.from_nz(raw, weights.shape), weights)
print("the round trip is exact")
