"""Compares a kernel's output with the expected one."""

from cannops.testing.comparison import assert_close

__all__ = ["assert_close"]
