"""The `device` argument of the operators."""

import re
from typing import Any

from cannops._base.arrays.libraries import is_instance

_EXPECTED = "device must be 'cpu', 'npu', 'npu:<index>', 'auto' or a cannops.npu.Device"


def npu_index(device: str) -> int | None:
    """Returns the number in "npu:1", 0 for "npu", and None for any other name."""
    named = re.fullmatch(r"npu(?::([0-9]{1,9}))?", device)
    return int(named[1] or 0) if named else None


def checked_device(device: Any) -> Any:
    """Returns an open Device, or the name of one. A torch.device becomes its name. No NPU is touched."""
    if is_instance(device, "cannops.npu", "Device"):
        return device
    if is_instance(device, "torch", "device"):
        device = "cpu" if device.type == "cpu" else str(device)
    if not isinstance(device, str):
        raise TypeError(f"{_EXPECTED}; got {type(device).__name__}")
    if device not in ("cpu", "auto") and npu_index(device) is None:
        raise ValueError(f"{_EXPECTED}; got {device!r}")
    return device
