"""torch_npu's tensors, as arguments of a launch. PyTorch is never imported: whoever has a tensor has done that."""

import sys
from typing import Any

import numpy as np

from cannops._base.arrays import as_array, is_tensor
from cannops._base.dtypes import Array, DType, dtype_named

# torch_npu's formats, by number. In a plain one the elements lie in the order that the strides say.
PLAIN_FORMATS = {0: "NCHW", 1: "NHWC", 2: "ND", 30: "NCDHW", 27: "NDHWC"}
BLOCKED_FORMATS = {3: "NC1HWC0", 4: "FRACTAL_Z", 29: "FRACTAL_NZ", 32: "NDC1HWC0", 33: "FRACTAL_Z_3D"}
ND_FORMAT = 2

WORD_BYTES = 4
BLOCK_BYTES = 32


def is_device_tensor(value: Any) -> bool:
    return is_tensor(value) and value.device.type == "npu"


class DeviceTensor:
    """A contiguous tensor on NPU `index`. It has those members of a Buffer that a launch uses."""

    def __init__(self, tensor: Any, name: str, index: int) -> None:
        if tensor.device.index != index:
            raise ValueError(f"{name} is on {tensor.device}, and the kernel is loaded on NPU {index}")
        if tensor.layout is not sys.modules["torch"].strided or not tensor.is_contiguous():
            raise ValueError(f"{name} is not contiguous; pass its .contiguous(), which is a copy")
        if tensor.is_neg() or tensor.is_conj():
            raise ValueError(f"{name} is a view with other signs than its memory; pass its .clone()")
        if tensor.storage_offset() * tensor.element_size() % WORD_BYTES:
            raise ValueError(f"{name} is a slice that starts inside a 32-bit word; pass its .clone()")
        self.tensor, self.name = tensor, name
        self.shape: tuple[int, ...] = tuple(tensor.shape)
        known = dtype_named(str(tensor.dtype).removeprefix("torch."))
        self.dtype: DType = np.dtype(f"V{tensor.element_size()}") if known is None else known
        self._nbytes: int = tensor.numel() * tensor.element_size()
        # An empty tensor's address is 0, which a kernel would take for an absent one.
        self._memory = tensor if self._nbytes else tensor.new_empty(BLOCK_BYTES)

    def to_host(self) -> Array:
        return as_array(self.tensor.detach().cpu(), self.name)

    def new_empty(self, shape: tuple[int, ...], dtype: DType, name: str) -> "DeviceTensor":
        """Returns a tensor from PyTorch's allocator, which reuses its memory only later on the same stream."""
        torch, device = sys.modules["torch"], self.tensor.device
        tensor = torch.empty(shape, dtype=getattr(torch, dtype.name), device=device)
        return DeviceTensor(tensor, name, device.index)

    def current_stream(self) -> int:
        """Returns PyTorch's stream, once all that PyTorch has queued is on it. Call it just before a launch."""
        return int(sys.modules["torch"].npu.current_stream(self.tensor.device).npu_stream)

    def check_format(self, declared: str | None) -> None:
        """Refuses a tensor whose elements do not lie as in the `declared` format, or plainly if that is None."""
        torch_npu = sys.modules.get("torch_npu")
        number = ND_FORMAT if torch_npu is None else int(torch_npu.get_npu_format(self.tensor))
        actual = "ND" if number in PLAIN_FORMATS else BLOCKED_FORMATS.get(number, f"number {number}")
        numbers = {name: number for number, name in BLOCKED_FORMATS.items()}
        wanted = declared if declared in numbers else "ND"
        if actual != wanted:
            raise ValueError(
                f"{self.name} has format {actual}, and the kernel takes {wanted}; "
                f"pass torch_npu.npu_format_cast(tensor, {numbers.get(wanted, ND_FORMAT)})"
            )

    def check_padding(self, store_bytes: int) -> None:
        """Refuses a slice whose neighbours a kernel would overwrite if it stores `store_bytes` at a time."""
        end = self.tensor.storage_offset() * self.tensor.element_size() + self._nbytes
        # The allocator leaves room after a whole storage.
        if self._nbytes % store_bytes and end < self.tensor.untyped_storage().nbytes():
            raise ValueError(
                f"{self.name} is a slice of {self._nbytes} bytes with no padding after it, and kernels may "
                f"write {store_bytes} bytes at a time; pass a tensor of its own"
            )

    def check_needs_no_gradient(self) -> None:
        if self.tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
            raise ValueError(f"{self.name} requires grad, which a launch cannot give; pass its .detach()")

    def _address(self) -> int:
        return int(self._memory.data_ptr())
