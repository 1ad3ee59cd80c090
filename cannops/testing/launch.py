"""Runs a case on an NPU with a kernel file that the user names."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cannops._base.dtypes import Array
from cannops.npu import Device
from cannops.testing.cases import Case

VECTOR_MAGIC = "RT_DEV_BINARY_MAGIC_ELF_AIVEC"


def launch_case(case: Case, inputs: Sequence[Array], index: int, path: Path, name: str | None) -> Array:
    """`path` is an operator's manifest, or with `name` a bare vector-core binary."""
    if case.plan is None and case.tile is None:
        raise ValueError(f"a {case.op} case has no launch parameters; make it from an element-wise plan")
    with Device(index) as device, device.load(path, name=name, magic=name and VECTOR_MAGIC) as kernel:
        if case.plan is not None:
            return np.asarray(kernel.run(case.plan, *inputs))
        # As in PTO's tests, the kernel is compiled for one tile and takes (dst, src0, src1) on one core.
        result = np.zeros(case.output.shape, case.output.dtype)
        for tile in np.ndindex(result.shape[:-2]):
            buffers = [device.to_device(array[tile]) for array in (result, *inputs)]
            kernel.launch(*buffers, block_dim=1)
            device.synchronize()
            result[tile] = buffers[0].to_host()
        return result
