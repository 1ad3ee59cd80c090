# Shapes, and NumPy arrays over memory that something else owns.

cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF

cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(PyTypeObject* kind, cnp.PyArray_Descr* stolen_dtype, int ndim,
                                const cnp.npy_intp* shape, const cnp.npy_intp* strides, void* data, int flags,
                                PyObject* parent)
    tuple PyArray_IntTupleFromIntp(int count, const cnp.npy_intp* numbers)

cdef enum:
    MAX_RANK = 64  # NumPy's limit.


cdef inline tuple shape_of(cnp.ndarray array):
    return PyArray_IntTupleFromIntp(array.ndim, array.shape)


cdef inline cnp.ndarray new_array(cnp.dtype dtype, int ndim, const cnp.npy_intp* shape,
                                  const cnp.npy_intp* strides):
    """Returns an array with memory of its own, not yet filled. NULL strides mean C order."""
    Py_INCREF(dtype)
    return PyArray_NewFromDescr(&PyArray_Type, <cnp.PyArray_Descr*>dtype, ndim, shape, strides, NULL, 0, NULL)


cdef inline cnp.ndarray new_view(owner, char* data, cnp.dtype dtype, int ndim, const cnp.npy_intp* shape,
                                 const cnp.npy_intp* strides):
    """Returns a writable array over `data`, which keeps `owner` alive."""
    Py_INCREF(dtype)
    cdef cnp.ndarray view = PyArray_NewFromDescr(
        &PyArray_Type, <cnp.PyArray_Descr*>dtype, ndim, shape, strides, data, cnp.NPY_ARRAY_WRITEABLE, NULL
    )
    cnp.set_array_base(view, owner)
    return view
