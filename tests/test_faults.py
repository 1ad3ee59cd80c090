"""Concurrency, exhaustion, long runs, huge arrays and a host that has changed the floating-point mode."""

import contextlib
import ctypes
import os
import platform
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cannops
from cannops import pto
from oracles import BFLOAT16, EMULATED, output_of, random_bits, run_tool

FAMILY = "gcd"  # It is built for every level.
own_allocator = pytest.mark.skipif(
    EMULATED or "asan" in os.environ.get("LD_PRELOAD", ""),
    reason="emulators and sanitizers manage memory themselves",
)


def workload(rng, n):
    """Calls whose bits are promised on every level and thread count, with subnormals among their data."""
    ints, values = random_bits(rng, (2, n), "i8"), rng.integers(0, 300, n)
    tiny = rng.integers(1, 2**24, n, "u4").view("f4")
    tiles = [
        cannops.Tile.from_array(a.reshape(-1, 64), "NZ") for a in (tiny, tiny.view("f2"), tiny.view(BFLOAT16))
    ]
    return [
        lambda: cannops.gcd(*ints),
        lambda: cannops.gcd(ints[0], ints[1] >> 20, dtype="f4"),
        lambda: cannops.bincount(values, tiny, deterministic=True),
        lambda: cannops.bincount(values, tiny, precise=True),
        lambda: cannops.BincountAccumulator(300, weights_dtype="f4").update(values, tiny).result(),
        lambda: cannops.bincount(values[: n // 4], tiny.reshape(-1, 4), deterministic=True),
        lambda: cannops.bincount(
            values[:99], tiny[:99], out=tiny[:300].copy(), accumulate=True, deterministic=True
        ),
        lambda: cannops.bincount(values, tiny, out=tiny[:300].copy(), accumulate=True, precise=True),
        lambda: cannops.to_nz(ints),
        *(lambda t=t: cannops.tadd(cannops.Tile(t.layout), t, t).data for t in tiles),
        lambda: cannops.tadd(cannops.Tile.from_array(tiny.reshape(-1, 64).copy()), tiles[0], tiles[0]).data,
        *(lambda t=t: pto.tmuls(cannops.Tile(t.layout), t, 1e-3 / 3).data for t in tiles),
        *(lambda t=t: pto.texpands(cannops.Tile(t.layout), 1e-40).data for t in tiles),
        *(lambda t=t: pto.tlog(cannops.Tile(t.layout), t).data for t in tiles[::2]),
        lambda: pto.trowsum(cannops.Tile(tiles[0].layout, valid=(n // 64, 1)), tiles[0]).data,
    ]


def results_of(calls):
    return [call().tobytes() for call in calls]


def test_eight_python_threads_at_once(isa, rng):
    x = rng.standard_normal(2**16).astype("f2")
    calls = [*workload(rng, 2**16), lambda: cannops.sigmoid(x)]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(results_of, [calls] * 16))
    assert together == [results_of(calls)] * 16


@pytest.mark.parametrize("strategy", ["PRIVATE", "ROWS", "PARTITION"])
def test_inputs_that_change_during_a_call(strategy, tune, rng):
    """The sanitizer run sees any stray access; here a stray count would show in the totals."""
    n, stop = 60_000, threading.Event()
    calm = [np.sort(rng.integers(0, 50, (n, 2)), 0), rng.integers(0, 99, n, "i4"), np.ones(n)]
    indices, values, weights = map(np.copy, calm)  # Zeros would overflow a bin if the meddler started late.
    wild = [random_bits(rng, array.shape, array.dtype) for array in (indices, values, weights)]

    def meddle():
        while not stop.is_set():
            for state in (wild, calm):
                indices[...], values[...], weights[...] = state

    tune(strategy)
    meddler = threading.Thread(target=meddle)
    meddler.start()
    try:
        for _ in range(25):
            assert cannops.sparse_bincount(indices, values, (50, 1), 99, invalid="drop").sum() <= n
            cannops.sparse_bincount(indices, values, (50, 1), 99, weights, precise=True, invalid="drop")
            cannops.BincountAccumulator(99, weights_dtype="f8", invalid="drop").update(values, weights)
            for size in (99, 2**17):
                out = np.zeros((50, size), "i2")
                cannops.sparse_bincount(
                    indices, values, (50, 1), size, out=out, accumulate=True, invalid="drop"
                )
                assert out.sum() <= n
            with contextlib.suppress(ValueError):
                cannops.gcd(weights, values, dtype="i4")
    finally:
        stop.set()
        meddler.join()


def test_inputs_that_change_while_a_pattern_is_found(isa, threads, rng):
    """The result may be anything, but its arrays must agree with each other."""
    pytest.importorskip("scipy.sparse")
    n, stop = 70_000, threading.Event()
    indices, values = np.zeros((n, 2), "i8"), np.zeros(n, "i4")
    states = [
        (rng.integers(-5, rows, (n, 2)), rng.integers(-5, size, n)) for rows, size in [(2, 9), (60, 2**20)]
    ]

    def meddle():
        while not stop.is_set():
            for state in states:
                indices[...], values[...] = state

    meddler, options = threading.Thread(target=meddle), {"invalid": "drop", "sparse_output": True}
    meddler.start()
    try:
        for _ in range(5):
            for matrix in (
                cannops.sparse_bincount(indices, values, (50, 1), 2**19, np.ones(n), **options),
                cannops.bincount(values, size=2**19, **options),
                cannops.bincount(values.reshape(100, -1), np.ones((100, 700)), size=2**19, axis=1, **options),
            ):
                matrix.check_format()
                assert matrix.sum() <= n
    finally:
        stop.set()
        meddler.join()


FLUSH_AND_ROUND_UP = {
    "x86_64": ("__builtin_ia32_stmxcsr()", "__builtin_ia32_ldmxcsr(mode)", 0x8040 | 0x4000),
    "aarch64": (
        '({ unsigned long mode; __asm__ volatile("mrs %0, fpcr" : "=r"(mode)); mode; })',
        '__asm__ volatile("msr fpcr, %0" : : "r"(mode))',
        1 << 24 | 1 << 22,
    ),
}


@pytest.mark.parametrize("n", [2**11, 2**16], ids=["brief", "shared-out"])
def test_the_hosts_floating_point_mode_changes_nothing(isa, rng, tmp_path, n):
    get, put, bits = FLUSH_AND_ROUND_UP[platform.machine()]
    source = f"unsigned long get(void) {{ return {get}; }} void put(unsigned long mode) {{ {put}; }}"
    compiler = os.environ.get("CC", "cc").split()
    run_tool([*compiler, "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "mode.so"], input=source)
    mode = ctypes.CDLL(str(tmp_path / "mode.so"))
    tails, smallest = np.linspace(-104, -80, n, dtype="f4"), np.uint32([1]).view("f4")
    calls = [*workload(rng, n), lambda: cannops.sigmoid(tails)]
    expected, usual = results_of(calls), mode.get()
    mode.put(usual | bits)
    try:
        flushed, actual, afterwards = (smallest + smallest).tobytes(), results_of(calls), mode.get()
    finally:
        mode.put(usual)
    assert flushed == bytes(4)
    assert afterwards & bits == bits
    assert actual == expected


@own_allocator
def test_running_out_of_memory_raises_and_leaks_nothing():
    script = """
        import resource, numpy as np, cannops
        def mapped():
            return int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        values = np.arange(2**24, dtype="i4")
        weights, out = np.ones(2**24), np.full(2**24, 7, "f2")
        cannops.gcd(values[:2**20], 6)  # starts the threads
        resource.setrlimit(resource.RLIMIT_AS, (mapped() + 2**27 + 2**23, -1))
        calls = [
            lambda: cannops.gcd(values, values.reshape(-1, 1)[:8]),
            lambda: cannops.bincount(values, weights, precise=True, out=out),  # the result fits, the scratch does not
            lambda: cannops.BincountAccumulator(2**24),
            lambda: cannops.to_nz(weights.reshape(1, -1)),
        ]
        failures, sizes = 0, []
        for call in calls * 10:
            try:
                call()
            except MemoryError:
                failures += 1
            sizes.append(mapped())
        print(failures, sizes[-1] - sizes[3] < 2**20, (out[:2**20] == 7).all(), cannops.gcd(12, 18))
    """
    assert output_of(script, OMP_NUM_THREADS="2") == "40 True True 6"


@own_allocator
def test_100_000_calls_leave_memory_flat():
    script = """
        import resource, numpy as np, cannops
        x, tile = np.arange(16), cannops.Tile.from_array(np.ones((3, 3), "f4"), "NZ")
        column = cannops.Tile(tile.layout, valid=(3, 1))
        w, total = x / 2, cannops.BincountAccumulator(16)
        def calls(rounds):
            for _ in range(rounds):
                cannops.gcd(x, x), cannops.gcd(x, 6), cannops.sigmoid(w), cannops.tadd(tile, tile, tile)
                cannops.pto.trowsum(column, tile), cannops.pto.tadds(tile, tile, np.int8(1))
                cannops.bincount(x), cannops.bincount(x, w, size=9999, precise=True), total.update(x)
                cannops.sparse_bincount(x[:, None], x, [16], 16), tile.to_array()
                try:
                    cannops.bincount(-x)
                except ValueError:
                    pass
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
        warm = calls(500)
        print(calls(10_000) - warm)
    """
    assert int(output_of(script)) < 300_000


@pytest.mark.slow
def test_more_than_2_to_the_31_elements(isa):
    rows, cols = 2**16 + 1, 2**15
    row = np.arange(cols).astype("u1")
    a = np.tile(row, (rows, 1))
    a[-1] = 30
    cannops.gcd(a, np.uint8(12), out=a)
    expected = np.gcd(row, np.uint8(12))
    assert (a[:-1] == expected).all() and (a[-1] == 6).all()
    tile = cannops.Tile(cannops.TileLayout(rows, cols, "u1"), a.reshape(-1), (rows, cols - 1))
    cannops.tadd(tile, tile, tile)
    expected[:-1] *= 2
    assert (a[:-1] == expected).all() and a[-1, -2:].tolist() == [12, 6]
