"""Objects that offer their memory through DLPack alone.

NumPy's importer knows neither bfloat16 nor the 8-bit floats. Those are relabelled as unsigned integers on
their way in, and viewed as what they were afterwards.
"""

import ctypes
from typing import Any

import numpy as np

from cannops._base.dtypes import Array, DType, dtype_named

_UNSIGNED = 1
# The type codes of dlpack.h that ml_dtypes has and NumPy has not.
_EXTRA_TYPES = {
    4: "bfloat16",
    7: "float8_e3m4",
    8: "float8_e4m3",
    9: "float8_e4m3b11fnuz",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}
# Where DLTensor.dtype.code lies in each kind of capsule, on a 64-bit machine.
_TYPE_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Relabelled:
    """Passes on another object's capsule, and remembers the dtype that it took out of it, if any."""

    def __init__(self, exporter: Any) -> None:
        self.exporter = exporter
        self.dtype: DType | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.exporter.__dlpack__(**options)
        kind = _capsule_name(capsule)
        if kind in _TYPE_CODE_OFFSETS:
            code = ctypes.c_uint8.from_address(_capsule_pointer(capsule, kind) + _TYPE_CODE_OFFSETS[kind])
            self.dtype = dtype_named(_EXTRA_TYPES[code.value]) if code.value in _EXTRA_TYPES else None
            if self.dtype is not None:
                code.value = _UNSIGNED
        return capsule

    def __dlpack_device__(self) -> Any:
        return self.exporter.__dlpack_device__()


def dlpack_values(exporter: Any, name: str) -> Array:
    """Returns a view of what `exporter` offers, or raises a TypeError that says why there is none."""
    relabelled = _Relabelled(exporter)
    try:
        array: Array = np.from_dlpack(relabelled)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{name} cannot be read through DLPack ({error}); pass an array on the CPU") from None
    return array if relabelled.dtype is None else array.view(relabelled.dtype)
