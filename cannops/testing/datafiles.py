"""Arrays in files: headerless and little-endian, as the vendor's tests have them, or NumPy's .npy."""

import dataclasses
import io
import math
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from cannops._base.dtypes import BFLOAT16, SCALARS, Array, DType, as_c_dtype, as_dtype, native
from cannops._base.files import naming_file
from cannops._base.memory import allocate
from cannops._base.writing import Contents
from cannops.ops.formats.layout import TileLayout
from cannops.testing.comparison import CHUNK, Comparison, Tolerance
from cannops.tiling.plan import checked_operand

NPY_HEADER_BYTES = 16384  # more than NumPy accepts


@dataclasses.dataclass(frozen=True)
class TileRegion:
    """Says that an array's last two axes are stored as a tile, of which only the top-left corner counts."""

    layout: TileLayout
    valid: tuple[int, int]

    def __post_init__(self) -> None:
        capacity = self.layout.rows, self.layout.cols
        if len(self.valid) != 2 or not all(
            0 <= n <= most for n, most in zip(self.valid, capacity, strict=True)
        ):
            raise ValueError(f"valid must be rows and columns within the tile's {capacity}; got {self.valid}")

    def offsets(self) -> Array:
        rows, cols = self.valid
        return np.ravel(self.layout.offset(np.arange(rows)[:, None], np.arange(cols)))


@dataclasses.dataclass(frozen=True)
class DataFile:
    """A file whose length has been checked against its shape and dtype, and that has not yet been read."""

    path: Path
    shape: tuple[int, ...]
    dtype: DType
    header_bytes: int = 0
    fortran_order: bool = False

    @classmethod
    def inspect(cls, path: Path, dtype: DType | None, shape: tuple[int, ...] | None) -> "DataFile":
        """What is None is taken from the file, if the file can tell."""
        length = path.stat().st_size
        if not path.is_file():
            raise ValueError(f"{path} is not a regular file")
        if path.suffix.lower() == ".npy":
            file = cls._from_npy_header(path)
            if dtype is not None and native(file.dtype) != dtype:
                raise TypeError(f"{path} holds {file.dtype}; expected {dtype}")
        elif dtype is None:
            raise ValueError(f"{path} has no header, so its dtype must be given")
        elif shape is None and length % dtype.itemsize:
            raise ValueError(f"{path} has {length} bytes, which is not a whole number of {dtype} elements")
        else:
            file = cls(path, (length // dtype.itemsize,) if shape is None else shape, dtype)

        # A flat array may stand for any shape, as a headerless file does.
        if shape is not None and file.shape != shape and min(len(shape), len(file.shape)) > 1:
            raise ValueError(f"{path} has shape {file.shape}; expected {shape}")
        for expected in (file.shape, file.shape if shape is None else shape):
            needed = math.prod(expected) * file.dtype.itemsize
            if length - file.header_bytes != needed:
                found = f"{length - file.header_bytes} bytes of data"
                raise ValueError(f"{path} has {found}, but {file.dtype} of shape {expected} takes {needed}")
        return file

    @classmethod
    def _from_npy_header(cls, path: Path) -> "DataFile":
        npy = np.lib.format
        with path.open("rb") as file:
            header = io.BytesIO(file.read(NPY_HEADER_BYTES))
        try:
            major, _ = npy.read_magic(header)
            if major not in (1, 2, 3):
                raise ValueError(f"its version, {major}, is unknown")
            read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                shape, fortran_order, dtype = read_header(header)
        except Exception as error:  # a header is a Python literal, and NumPy passes on whatever that raises
            raise ValueError(f"{path} is not a .npy file: {error}") from None
        if dtype == np.dtype("V2"):  # all that .npy records of bfloat16
            dtype = BFLOAT16
        as_dtype(dtype, f"the dtype of {path}", SCALARS)
        with naming_file(path):
            shape = checked_operand(("array", shape, dtype), "array").shape
        return cls(path, shape, dtype, header.tell(), fortran_order)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def read(self) -> Array:
        flat = next(self.chunks(self.size or 1), np.empty(0, native(self.dtype)))
        return flat.reshape(self.shape, order="F" if self.fortran_order else "C")

    def chunks(self, length: int) -> Iterator[Array]:
        """The stored elements, `length` at a time, in this machine's byte order."""
        with self.path.open("rb") as file:
            file.seek(self.header_bytes)
            for start in range(0, self.size, length):
                chunk = allocate((min(length, self.size - start),), self.dtype)
                if file.readinto(chunk.view(np.uint8).data) != chunk.nbytes:
                    raise ValueError(f"{self.path} became shorter while it was read")
                yield chunk.astype(native(self.dtype), copy=False)


def stored_dtype(spelling: str, name: str) -> DType:
    """The dtype of a data file, from NumPy's name for it or from C's, which wins: "float" is float32."""
    if spelling.startswith(">"):
        raise ValueError(f"{name} {spelling} is big-endian, and headerless files are little-endian")
    return as_c_dtype(spelling, name)


def array_contents(path: Path, array: Array) -> Contents:
    """The bytes that store `array` under this name: NumPy's format for .npy, and otherwise no header."""
    # np.save is of no use here: it writes through C's stdio, and misses an error in the last block.
    array, header = np.asarray(array, order="C"), io.BytesIO()
    if path.suffix.lower() == ".npy":
        np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(array))
    return [header.getvalue(), array.reshape(-1).view(np.uint8).data]


def compare_files(
    actual: DataFile,
    expected: DataFile,
    shape: tuple[int, ...],
    tolerance: Tolerance,
    tile: TileRegion | None,
    progress: Callable[[float], None],
) -> Comparison:
    """Streams two files of `shape`, holding a chunk or one tile of each, and reports the fraction done."""
    for file in actual, expected:
        if file.fortran_order:
            raise ValueError(f"{file.path} is in Fortran order; save np.ascontiguousarray of it")
    if not expected.size:
        raise ValueError(f"nothing was compared: {actual.path} and {expected.path} hold no elements")
    if tile is not None and 0 in tile.valid:
        raise ValueError(f"nothing was compared: the valid region, {tile.valid}, is empty")
    dtype = native(expected.dtype)
    if tile is None:
        comparison, unit, offsets = Comparison(shape, dtype, tolerance), 1, None
    else:
        comparison = Comparison((*shape[:-2], *tile.valid), dtype, tolerance)
        unit, offsets = shape[-2] * shape[-1], tile.offsets()

    length, done = max(CHUNK // unit, 1) * unit, 0
    for got, wanted in zip(actual.chunks(length), expected.chunks(length), strict=True):
        done += got.size
        if offsets is not None:
            got, wanted = (each.reshape(-1, unit).take(offsets, axis=1).reshape(-1) for each in (got, wanted))
        comparison.update(got, wanted)
        progress(done / expected.size)
    return comparison
