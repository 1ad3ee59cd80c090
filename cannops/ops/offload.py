"""Chooses the executor that `device=` names."""

import functools
import logging
import re
from collections.abc import Callable
from typing import Any, TypeVar

from cannops._base.dtypes import Array
from cannops.npu import Device, NpuUnavailable
from cannops.npu._device import shared_device
from cannops.tiling.plan import LaunchPlan

T = TypeVar("T")


def npu_index(device: str) -> int | None:
    """Returns the number in "npu:1", 0 for "npu", and None for any other name."""
    named = re.fullmatch(r"npu(?::([0-9]{1,9}))?", device)
    return int(named[1] or 0) if named else None


def offload(device: Any, work: Callable[[Device], T]) -> T | None:
    """Returns what `work` gives on the NPU, or None if `device` is "auto" and the CPU must do it."""
    if isinstance(device, Device):
        return work(device)
    expected = "device must be 'cpu', 'npu', 'npu:<index>', 'auto' or a cannops.npu.Device"
    if not isinstance(device, str):
        raise TypeError(f"{expected}; got {type(device).__name__}")
    if (index := npu_index(device)) is not None:
        return work(shared_device(index))
    if device != "auto":
        raise ValueError(f"{expected}; got {device!r}")
    try:
        return work(shared_device(0))
    except NpuUnavailable as error:
        _log_once(str(error))
    except (TypeError, ValueError):
        pass  # the device cannot take this input; if it is invalid, the CPU says so
    return None


@functools.lru_cache(maxsize=256)
def _log_once(reason: str) -> None:
    logging.getLogger("cannops").info("device='auto' uses the CPU: %s", reason)


def launch(npu: Device, plan: LaunchPlan, *inputs: Array) -> tuple[Array, ...]:
    """Runs `plan` with the installed kernel that fits it, and returns its outputs."""
    result = npu._kernel_for(plan).run(plan, *inputs)
    return result if isinstance(result, tuple) else (result,)
