"""Processor detection."""

cdef extern from "cpu.h" nogil:
    bint processor_runs(const char* level)


def runs_level(str name not None):
    """Tells whether the processor and the operating system can run the level of this name."""
    return processor_runs(name.encode())
