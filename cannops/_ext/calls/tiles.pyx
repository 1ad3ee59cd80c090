# The call path of the tile instructions.

cimport cython
cimport numpy as cnp
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM

from cannops._ext.calls.call cimport Call, begin_call, kernel
from cannops._ext.calls.views cimport MAX_RANK, new_view
from cannops._ext.core.overlap cimport apart_from

cnp.import_array()

cdef tuple ARGUMENT_NAMES = ("dst", "src0", "src1")


cdef class TileBase:
    """The fields of a Tile that each instruction reads."""

    cdef public object _data, _geometry
    cdef Traversal last_traversal  # That of the last instruction which wrote the tile. Loops tend to repeat it.


@cython.final
cdef class Traversal:
    """What the rule says of one instruction on tiles of certain geometries."""

    cdef str instruction
    cdef tuple geometries, pieces, in_step
    cdef object code

    def __init__(self, rule, str instruction, tuple geometries):
        self.instruction, self.geometries = instruction, geometries
        self.code, self.pieces, self.in_step = rule(instruction, *geometries)

    cdef bint is_for(self, str instruction, tuple tiles) noexcept:
        cdef Py_ssize_t k
        if instruction is not self.instruction or len(tiles) != len(self.geometries):
            return False
        for k in range(len(tiles)):
            if (<TileBase>tiles[k])._geometry is not self.geometries[k]:
                return False
        return True


def apply(rule, str instruction, tuple tiles):
    """Runs an instruction on `tiles`, of which the first is dst, and returns dst.

    `rule(instruction, *geometries)` checks the tiles without their data. It returns the instruction's code, the
    pieces to walk, and for each tile whether its elements are placed as dst's are.
    """
    cdef cnp.ndarray dst, source, apart
    cdef Traversal traversal
    cdef Py_ssize_t k
    cdef tuple arrays
    cdef Call call = begin_call()
    try:
        traversal = traversal_of(rule, instruction, tiles)
        # A tile checked its tensor when it was made. It is viewed anew, because share_memory_() moves its data.
        dst = call.open_output((<TileBase>tiles[0])._data, "dst", True)
        arrays = PyTuple_New(len(tiles))
        set_item(arrays, 0, dst)
        for k in range(1, len(tiles)):
            source = call.read_argument((<TileBase>tiles[k])._data, <str>ARGUMENT_NAMES[k], True)
            apart = apart_from(source, dst, traversal.in_step[k])
            if apart is not source:
                geometries = list(traversal.geometries)
                geometries[k] = geometries[k].packed()
                traversal = Traversal(rule, instruction, tuple(geometries))
            set_item(arrays, k, with_batch_of(dst, apart))
        kernel("tile_apply")(traversal.code, arrays, dst.ndim - 1, traversal.pieces)
        call.result()
        return tiles[0]
    finally:
        call.end()


cdef inline void set_item(tuple unfinished, Py_ssize_t index, item) noexcept:
    Py_INCREF(item)
    PyTuple_SET_ITEM(unfinished, index, item)


cdef Traversal traversal_of(rule, str instruction, tuple tiles):
    for tile in tiles:
        if not isinstance(tile, TileBase):
            *others, last = ARGUMENT_NAMES[: len(tiles)]
            got = ", ".join([type(each).__name__ for each in tiles])
            raise TypeError(f"{', '.join(others)} and {last} must be Tiles; got {got}. See Tile.from_array.")
    cdef TileBase dst = <TileBase>tiles[0]
    cdef Traversal traversal
    with cython.critical_section(dst):
        traversal = dst.last_traversal
    if traversal is None or not traversal.is_for(instruction, tiles):
        traversal = Traversal(rule, instruction, tuple([(<TileBase>tile)._geometry for tile in tiles]))
        with cython.critical_section(dst):
            dst.last_traversal = traversal
    return traversal


cdef cnp.ndarray with_batch_of(cnp.ndarray dst, cnp.ndarray source):
    """Returns `source` with all axes but the last broadcast to those of `dst`, which the rule has allowed."""
    cdef cnp.npy_intp shape[MAX_RANK]
    cdef cnp.npy_intp strides[MAX_RANK]
    cdef int axis, own, last = dst.ndim - 1
    if source.ndim == dst.ndim and cnp.PyArray_CompareLists(source.shape, dst.shape, last):
        return source
    for axis in range(last):
        own = axis + source.ndim - dst.ndim
        shape[axis] = dst.shape[axis]
        strides[axis] = source.strides[own] if own >= 0 and source.shape[own] != 1 else 0
    shape[last], strides[last] = source.shape[source.ndim - 1], source.strides[source.ndim - 1]
    return new_view(source, source.data, source.descr, dst.ndim, shape, strides)
