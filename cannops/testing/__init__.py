"""Compares a kernel's output with the expected one."""

from cannops._base import public as _public
from cannops.testing.assertions import assert_close

__all__ = ["assert_close"]

_public.publish(__name__)
