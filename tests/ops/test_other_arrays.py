"""Arrays from other libraries. Each test skips where its library is not installed."""

import array

import numpy as np
import pytest

import cannops
from oracles import BFLOAT16, assert_same, peak_bytes


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def sparse():
    return pytest.importorskip("scipy.sparse")


def test_tensors_give_tensors(torch):
    x, grid = torch.tensor([12, 18, 1]), torch.arange(6.0).reshape(2, 3).bfloat16()
    plan = cannops.tiling.plan_gcd((3,), (3,), "int64", soc="Ascend910B4")
    for result, expected in [
        (cannops.gcd(x, 8), torch.tensor([4, 2, 1])),
        (cannops.gcd(np.int8(4), x[0], dtype=torch.bfloat16), torch.tensor(4.0).bfloat16()),
        (cannops.sigmoid(grid.T), torch.sigmoid(grid.T.double()).bfloat16()),
        (cannops.bincount(x, grid[1], size=torch.tensor([19])), torch.bincount(x, grid[1].float())),
        (cannops.sparse_bincount(x[:, None], x, torch.Size([20]), torch.tensor(2)), torch.tensor([0.0, 1])),
        (cannops.from_nz(cannops.to_nz(grid), grid.shape), grid),
        (cannops.Tile.from_array(grid, "ZN").to_array(), grid),
        (cannops.run(plan, x, x), x),
    ]:
        torch.testing.assert_close(result, expected, rtol=0, atol=0)
    assert cannops.BincountAccumulator(2, weights_dtype=torch.bfloat16).update(x, grid[1]).result()[1] == 5


def test_tensors_are_written_in_place_without_copies(torch):
    x = torch.full((512, 512), 1.5, dtype=torch.bfloat16)
    tile = cannops.Tile(cannops.TileLayout(16, 32, torch.bfloat16, "NZ"), x)
    assert cannops.tadd(tile, tile, tile).data.data_ptr() == x.data_ptr()
    assert (x.view(torch.int16) == 0x4040).all()
    assert peak_bytes(lambda: cannops.gcd(x.T, 2, out=x.T)) < 20_000
    assert cannops.sigmoid(x, out=x) is x
    assert (x == torch.sigmoid(torch.tensor(1.0)).bfloat16()).all()
    counts = torch.ones(3, dtype=torch.int32)
    assert cannops.bincount([2], out=counts).tolist() == [0, 0, 1]
    with torch.inference_mode():
        assert cannops.gcd([4], 6, out=torch.zeros(1)).item() == 2


def test_a_tile_follows_its_tensor_into_shared_memory(torch):
    x = torch.ones(2**16)
    tile = cannops.Tile(cannops.TileLayout(256, 256, "f4"), x)
    x.share_memory_()
    tile.data.resize_(4)
    assert (cannops.tadd(tile, tile, tile).to_array() == 2).all()
    assert (x == 2).all()


def test_lists_of_large_integers_are_not_rounded():
    assert_same(cannops.gcd([[2**63 + 1, 3]], 3), np.uint64([[3, 3]]))
    assert cannops.bincount([1, 2**63 + 1], size=3).tolist() == [0, 1, 0]
    assert cannops.bincount([0, 0], [2**63 + 1, 1], dtype="u8").tolist() == [2**63 + 2]
    assert_same(cannops.gcd([2**63, 0.5], 4), np.float64([4, 4]))
    with pytest.raises(OverflowError, match="x1 holds -1"):
        cannops.gcd([2**63, -1], 4)


def test_autograd_learns_that_out_changed(torch):
    factor = torch.ones(2)
    product = (torch.ones(2, requires_grad=True) * factor).sum()
    cannops.sigmoid(factor, out=factor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_unusable_tensors_say_what_to_do(torch):
    for tensor, error, message in [
        (torch.ones(2, dtype=torch.bfloat16, requires_grad=True), ValueError, r"\.detach\(\)"),
        (torch.ones(2, device="meta"), ValueError, r"\.cpu\(\)"),
        (torch.ones(2).to(torch.float8_e5m2), TypeError, "float8"),
        (torch.ones(2).to_sparse(), TypeError, "sparse"),
    ]:
        with pytest.raises(error, match=message):
            cannops.sigmoid(tensor)
        with pytest.raises(error, match=message):
            cannops.gcd([1, 2], 1, out=tensor)
    with pytest.raises(ValueError, match="writable"):
        cannops.gcd([1, 2], 1, out=torch.zeros(1).expand(2))


def test_jax_arrays():
    jnp = pytest.importorskip("jax.numpy")
    assert_same(cannops.gcd(jnp.array([12.0], jnp.bfloat16), jnp.array([18])), np.array([6], BFLOAT16))
    with pytest.raises(TypeError, match="out must be"):
        cannops.gcd([1], 1, out=jnp.zeros(1))


def test_pandas_columns():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"bin": [2, 0, 2], "weight": [0.5, 1, 2]}, index=[7, 8, 9])
    assert_same(cannops.bincount(frame["bin"], frame["weight"]), np.array([1, 0, 2.5]))
    with pytest.raises(TypeError, match="x1 has missing values"):
        cannops.gcd(pandas.Series([2**60 + 2, None], dtype="Int64"), 3)


def test_buffers_memory_maps_and_dlpack(tmp_path):
    class OnlyDLPack:
        def __dlpack__(self, **options):
            return np.array([1, 1]).__dlpack__(**options)

        def __dlpack_device__(self):
            return np.array([1, 1]).__dlpack_device__()

    mapped = np.memmap(tmp_path / "data", "i2", "w+", shape=2)
    assert cannops.gcd([3, 4], 5, out=mapped) is mapped
    for ones in (
        mapped,
        b"\1\1",
        bytearray(b"\1\1"),
        array.array("l", [1, 1]),
        memoryview(b"\1\1"),
        OnlyDLPack(),
    ):
        result = cannops.bincount(ones)
        assert (type(result), result.tolist()) == (np.ndarray, [0, 2])


def test_masked_arrays_are_refused():
    masked = np.ma.array([[1, 2]], mask=[[0, 1]])
    for call in (
        cannops.bincount,
        cannops.sigmoid,
        cannops.to_nz,
        lambda x: cannops.TileLayout(4, 4, "f8").offset(x, 0),
        cannops.Tile.from_array,
        lambda x: cannops.gcd(x, x),
        lambda x: cannops.gcd([[1, 2]], 1, out=x),
        lambda x: cannops.bincount([1, 1], x[0]),
    ):
        with pytest.raises(TypeError, match="masked"):
            call(masked)


# Row 0 stores a zero, and stores column 2 twice. Row 1 is empty.
STORED, ROWS, COLUMNS, STARTS = [0, 2, 2, 1], [0, 0, 0, 2], [0, 2, 2, 1], [0, 3, 3, 4]
PER_ROW, PER_COLUMN = [[1, 0, 2], [0, 0, 0], [0, 1, 0]], [[1, 0, 0], [0, 1, 0], [0, 0, 2], [0, 0, 0]]


def check_stored_entries(matrix, transposed=False):
    assert cannops.bincount(matrix).tolist() == [1, 1, 2]
    assert cannops.bincount(matrix, axis=0 if transposed else -1).tolist() == PER_ROW
    assert cannops.bincount(matrix, axis=1 if transposed else 0).tolist() == PER_COLUMN
    assert cannops.bincount(matrix, matrix).tolist() == [0, 1, 4]
    assert cannops.bincount(matrix, [0.5, 1, 2, 4], precise=True).tolist() == [0.5, 4, 3]


def test_scipy_matrices(sparse, strategy):
    check_stored_entries(sparse.coo_array((STORED, (ROWS, COLUMNS)), (3, 4)))
    check_stored_entries(sparse.csr_matrix((STORED, COLUMNS, STARTS), (3, 4)))
    check_stored_entries(sparse.csc_array((STORED, COLUMNS, STARTS), (4, 3)), transposed=True)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_torch_matrices(torch):
    coo = torch.sparse_coo_tensor([ROWS, COLUMNS], STORED, (3, 4))
    check_stored_entries(coo)
    check_stored_entries(torch.sparse_csr_tensor(STARTS, COLUMNS, STORED, (3, 4)))
    check_stored_entries(torch.sparse_csc_tensor(STARTS, COLUMNS, STORED, (4, 3)), transposed=True)
    assert isinstance(cannops.bincount(coo), torch.Tensor)


def test_long_and_empty_csr_rows(sparse, strategy, threads, rng):
    lengths = rng.choice([0, 0, 1, 9, 1500], 200)
    rows, values = np.repeat(np.arange(200), lengths), rng.integers(0, 40, lengths.sum())
    matrix = sparse.csr_array((values, values * 0, np.append(0, np.cumsum(lengths))), (200, 1))
    assert_same(
        cannops.bincount(matrix, axis=1), np.bincount(rows * 40 + values, minlength=8000).reshape(200, 40)
    )


def test_more_csr_rows_than_a_slab(sparse):
    starts = np.arange(2**20 + 6, dtype="i4")
    values = starts[1:] % 2
    counts = cannops.bincount(sparse.csr_array((values, values * 0, starts)), values, axis=1, dtype="i1")
    assert np.array_equal(counts, np.c_[values * 0, values])


def test_bad_sparse_matrices(sparse):
    matrix = sparse.csr_array((STORED, COLUMNS, STARTS), (3, 4))
    with pytest.raises(TypeError, match="COO, CSR or CSC"):
        cannops.bincount(sparse.lil_array((2, 2), dtype=int))
    with pytest.raises(ValueError, match="same entries"):
        cannops.bincount(matrix, matrix.tocoo())
    with pytest.raises(TypeError, match="sparse"):
        cannops.gcd(matrix, 2)
    matrix.data[1] = -2
    with pytest.raises(ValueError, match=r"x.data\[1\] is -2"):
        cannops.bincount(matrix, axis=1)
    matrix.indptr[1] = 10**6
    with pytest.raises(ValueError, match="index pointers"):
        cannops.bincount(matrix, axis=1)
