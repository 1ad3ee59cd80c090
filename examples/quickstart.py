"""Races three operators against NumPy on large arrays, and checks that the results are the same."""

import timeit

import numpy as np

import cannops


def race(name, ours, numpys):
    assert np.array_equal(ours(), numpys()), f"{name} differs from NumPy"
    fast, slow = (min(timeit.repeat(call, number=1, repeat=3)) for call in (ours, numpys))
    print(f"{name:16} {fast * 1e3:7.2f} ms   NumPy {slow * 1e3:7.2f} ms   {slow / fast:5.1f}x   same result")


rng = np.random.default_rng(0)
n = 2**22
print(f"cannops {cannops.__version__} on {cannops.get_num_threads()} threads")

a, b = rng.integers(0, 2**31, (2, n), np.int32)
race("gcd", lambda: cannops.gcd(a, b), lambda: np.gcd(a, b))

rows, values = np.sort(rng.integers(0, 1024, n)), rng.integers(0, 256, n, np.int32)
indices, weights = np.stack([rows, np.arange(n)], axis=1), rng.random(n)
race(
    "sparse_bincount",
    lambda: cannops.sparse_bincount(indices, values, (1024, n), 256, weights, deterministic=True),
    lambda: np.bincount(rows * 256 + values, weights, 1024 * 256).reshape(1024, 256),
)

x, y = (cannops.Tile.from_array(m, "NZ") for m in rng.random((2, 2048, 2048)).astype(np.float16))
z = cannops.Tile(x.layout)
race("tadd", lambda: cannops.tadd(z, x, y).data, lambda: x.data + y.data)
