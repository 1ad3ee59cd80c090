# The call path of gcd and lcm: promotion, Python numbers, and the check that an integer result exists.

cimport numpy as cnp
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, uint64_t

from cannops._ext.calls.call cimport Call, begin_call, copy_into, kernel
from cannops._ext.calls.checks cimport DTypeCheck, broadcast_shape, check_out_shape, is_float, result_dtype
from cannops._ext.calls.scalars cimport store_plain_scalar
from cannops._ext.calls.views cimport new_array, shape_of
from cannops._ext.core.operands cimport kind_of, size_of

import functools

import numpy as np

from cannops._base.arrays import LazyArrayError, RecordedTensorError
from cannops._base.arrays.labels import check_labels
from cannops._base.checks import position_of
from cannops._base.dtypes import FLOAT32, FLOAT64, INT64, INTEGERS, NUMBERS, UINT64
from cannops._base.scalars import plain_scalar

cnp.import_array()

cdef enum:
    FLOAT16_OVERFLOW = 65520  # The least magnitude that rounds to infinity.
    SEARCH_STEP = 1 << 16  # So many elements are converted at a time in the search for one that is not finite.

cdef DTypeCheck NUMBER = DTypeCheck(NUMBERS)
cdef DTypeCheck INTEGER = DTypeCheck(INTEGERS)


cpdef tuple rule(tuple shape1, dtype1, tuple shape2, dtype2, dtype=None, cnp.dtype out=None):
    """Returns the result's shape and dtype, and the dtype that the operands are promoted to.

    `dtype` is the argument of that name, and `out` is the dtype of the argument of that name.
    """
    cdef cnp.dtype promoted = promote(
        NUMBER.checked(dtype1, "the dtype of x1"), NUMBER.checked(dtype2, "the dtype of x2")
    )
    cdef cnp.dtype result = result_dtype(dtype, out, promoted)
    cdef tuple shape = broadcast_shape(shape1, shape2)
    if shape is None:
        raise ValueError(f"x1 and x2 must broadcast together; got shapes {shape1} and {shape2}")
    return shape, result, promoted


cpdef tuple lcm_rule(tuple shape1, dtype1, tuple shape2, dtype2, dtype=None, cnp.dtype out=None):
    """Returns what `rule` does, but takes only integers."""
    dtype1, dtype2 = INTEGER.checked(dtype1, "the dtype of x1"), INTEGER.checked(dtype2, "the dtype of x2")
    if dtype is not None:
        INTEGER.checked(dtype, "dtype")
    elif out is not None:
        INTEGER.checked(out, "the dtype of out")
    return rule(shape1, dtype1, shape2, dtype2, dtype, out)


def compiled(on_device, lazy_gcd):
    """Returns the public function, which has the name, signature and docstring of the one for Dask arrays.

    `on_device(device, x1, x2, promoted, dtype)` returns the result, or None to leave the work to the CPU.
    """

    @functools.wraps(lazy_gcd)
    def gcd(x1, x2, /, *, out=None, dtype=None, device="cpu"):
        try:
            return compute(x1, x2, out, dtype, device, on_device)
        except (LazyArrayError, RecordedTensorError):
            pass
        return lazy_gcd(x1, x2, out=out, dtype=dtype, device=device)

    return gcd


def compiled_lcm(lazy_lcm):
    """Does for lcm what `compiled` does for gcd."""

    @functools.wraps(lazy_lcm)
    def lcm(x1, x2, /, *, out=None, dtype=None):
        try:
            return compute(x1, x2, out, dtype, "cpu", None, True)
        except (LazyArrayError, RecordedTensorError):
            pass
        return lazy_lcm(x1, x2, out=out, dtype=dtype)

    return lcm


cdef compute(x1, x2, out, dtype, device, on_device, bint wants_lcm=False):
    cdef cnp.ndarray a, b, target = None
    cdef Call call = begin_call()
    try:
        first, second = read_operand(call, x1, "x1"), read_operand(call, x2, "x2")
        if wants_lcm and is_number(first) and not is_number(second):  # The number would take on a wrong dtype.
            INTEGER.checked(second.dtype, "the dtype of x2")
        a, b = beside(first, "x1", second, "the dtype of x2"), beside(second, "x2", first, "the dtype of x1")
        if call.may_have_labels():
            check_labels({"x1": x1, "x2": x2}, broadcast=True)
        if out is not None:
            target = call.write(out)
        shape1 = shape_of(a)
        shape2 = shape1 if cnp.PyArray_SAMESHAPE(a, b) else shape_of(b)
        out_dtype = None if out is None else target.descr
        if wants_lcm:
            shape, dtype, promoted = lcm_rule(shape1, a.descr, shape2, b.descr, dtype, out_dtype)
        else:
            shape, dtype, promoted = rule(shape1, a.descr, shape2, b.descr, dtype, out_dtype)
        if target is None:
            target = call.new_result(shape, dtype, False, (a, b))
        else:
            check_out_shape(target, shape)
        if size_of(target):
            check_finite(a, b, promoted, dtype)
        computed = None if device == "cpu" else on_device(device, a, b, promoted, dtype)
        if wants_lcm:
            kernel("lcm")(a, b, target)
        elif computed is None:
            kernel("gcd")(a, b, target, promoted)
        else:
            copy_into(target, computed)
        return call.result_or_scalar()
    finally:
        call.end()


cdef cnp.dtype promote(cnp.dtype first, cnp.dtype second):
    """Follows PyTorch. A signed integer with uint64, which it and NumPy refuse, gives uint64."""
    if first is second:
        return first
    if is_float(first) and is_float(second):
        return FLOAT64 if first is FLOAT64 or second is FLOAT64 else FLOAT32
    if is_float(first) or is_float(second):
        return first if is_float(first) else second
    return UINT64 if first is UINT64 or second is UINT64 else np.promote_types(first, second)


cpdef bint is_number(x) noexcept:
    """Tells whether x is a Python number, which has no dtype until it meets the other operand."""
    return type(x) is int or type(x) is float


cdef read_operand(Call call, x, str name):
    return x if is_number(x) else call.read(x, name)


def with_numbers_as_arrays(x1, x2):
    """Returns two operands, each Python number among them as a 0-d array."""
    return beside(x1, "x1", x2, "the dtype of x2"), beside(x2, "x2", x1, "the dtype of x1")


cdef beside(x, str name, other, str name_of_other_dtype):
    """Returns x, or if it is a Python number, a 0-d array of the dtype that NumPy 2 gives it beside `other`."""
    if not is_number(x):
        return x
    if is_number(other):
        return number_as_array(x, name, None)
    dtype = (<cnp.ndarray>other).descr if cnp.PyArray_Check(other) else other.dtype
    return number_as_array(x, name, NUMBER.checked(dtype, name_of_other_dtype))


cdef cnp.ndarray number_as_array(number, str name, cnp.dtype other):
    """`other` is the dtype of the other operand, or None if that is a Python number too."""
    cdef cnp.dtype dtype = other
    if other is None or (type(number) is float and not is_float(other)):
        dtype = FLOAT64 if type(number) is float else UINT64 if number > INT64_MAX else INT64
    cdef cnp.ndarray array = new_array(dtype, 0, NULL, NULL)
    if store_plain_scalar(number, kind_of(dtype), <uint64_t*>array.data):
        return array
    if not is_float(dtype):
        raise OverflowError(f"{name} is a Python integer that does not fit {dtype}; pass it as a NumPy number")
    if abs(number) > DBL_MAX:
        raise OverflowError(f"{name} is a Python integer too large for any float")
    number = float(number) if dtype is FLOAT64 else plain_scalar(number, name, dtype)  # A cast could round twice.
    store_plain_scalar(number, kind_of(dtype), <uint64_t*>array.data)
    return array


cpdef check_finite(cnp.ndarray x1, cnp.ndarray x2, cnp.dtype promoted, cnp.dtype result):
    """Raises a ValueError if an integer result would need a NaN. That must be known before `out` is touched."""
    if is_float(promoted) and not is_float(result):
        check_operand_finite(x1, "x1", promoted, result)
        check_operand_finite(x2, "x2", promoted, result)


cdef check_operand_finite(cnp.ndarray x, str name, cnp.dtype promoted, cnp.dtype result):
    if is_float(x.descr):
        if kernel("all_finite")(x):
            return
        limit = INFINITY
    else:
        if promoted.type_num != cnp.NPY_FLOAT16:
            return
        limit = FLOAT16_OVERFLOW
        least, greatest = kernel("value_range")(x)
        if -limit < least and greatest < limit:
            return
    for start in range(0, x.size, SEARCH_STEP):
        with np.errstate(invalid="ignore"):
            below = np.abs(x.flat[start : start + SEARCH_STEP].astype(np.float64)) < limit
        if not below.all():
            first = start + int(below.argmin())
            raise ValueError(
                f"{name}{position_of(first, shape_of(x))} is {x.flat[first]}, which is not finite in {promoted} and "
                f"has no {result} gcd; ask for a float dtype to get NaN there"
            )
