cimport numpy as cnp

from cannops._ext.tiles.loops cimport Loops

cdef struct Job:
    const Loops* varying  # NULL if the last operand is a scalar.
    const Loops* repeating  # NULL if no loop takes one element of the last operand for a whole run.
    void* scalar  # NULL, or an element of the last array's dtype that is one more operand.
    bint reads_dst

cdef int walk_pieces(const Job* job, tuple arrays, int batch_rank, tuple pieces, bint beside_blas) except -1
cdef bint has_zero(cnp.ndarray integers, tuple pieces) except -1
