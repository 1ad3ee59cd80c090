# The call path of the tile instructions.

cimport numpy as cnp

from cannops._ext.calls.call cimport Call, begin_call
from cannops._ext.calls.views cimport MAX_RANK, new_view
from cannops._ext.core.overlap cimport apart_from

from cannops._ext import kernels

cnp.import_array()

cdef tuple ARGUMENT_NAMES = ("dst", "src0", "src1")


def apply(rule, str instruction, tuple tiles):
    """Runs an instruction on `tiles`, of which the first is dst, and returns dst.

    `rule(instruction, *geometries)` checks the tiles without their data, and should be cached. It returns the
    instruction's code, the pieces to walk, and for each tile whether its elements are placed as dst's are.
    """
    cdef list rule_arguments = [instruction], arrays
    cdef cnp.ndarray dst, source, apart
    cdef bint was_copied = False
    cdef Py_ssize_t k
    try:
        for tile in tiles:
            rule_arguments.append(tile._geometry)
    except AttributeError:
        *others, last = ARGUMENT_NAMES[: len(tiles)]
        got = ", ".join([type(tile).__name__ for tile in tiles])
        raise TypeError(f"{', '.join(others)} and {last} must be Tiles; got {got}. See Tile.from_array.") from None

    cdef Call call = begin_call()
    try:
        code, pieces, in_step = <tuple>rule(*rule_arguments)
        # A tile checked its tensor when it was made. It is viewed anew, because share_memory_() moves its data.
        dst = call.open_output(tiles[0]._data, "dst", True)
        arrays = [dst]
        for k in range(1, len(tiles)):
            source = call.read_argument(tiles[k]._data, ARGUMENT_NAMES[k], True)
            apart = apart_from(source, dst, in_step[k])
            if apart is not source:
                rule_arguments[k + 1], was_copied = rule_arguments[k + 1].packed(), True
            arrays.append(with_batch_of(dst, apart))
        if was_copied:
            code, pieces, in_step = <tuple>rule(*rule_arguments)
        kernels.tile_apply(code, tuple(arrays), dst.ndim - 1, pieces)
        call.result()
        return tiles[0]
    finally:
        call.end()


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
