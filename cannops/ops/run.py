"""Executes a LaunchPlan from its own bytes, on the CPU or an NPU."""

from typing import Any

import numpy as np

from cannops._base.arrays import like
from cannops._base.dtypes import Array
from cannops._base.literals import as_array_of
from cannops.npu._kernel import bind_inputs
from cannops.ops import replay
from cannops.ops.offload import run_on_device
from cannops.tiling.bounds import check_bounds
from cannops.tiling.plan import LaunchPlan


def run(plan: LaunchPlan, *inputs: Any, device: Any = "cpu", compute: replay.Compute | None = None) -> Any:
    """Computes what the device computes from `plan`'s tiling and key, and returns the output or outputs.

    `inputs` match `plan.inputs` in order, shape and dtype; absent weights may be left out. An edited blob
    is followed as it stands, and is refused with a TilingError if it would leave the buffers. On the CPU,
    elements that it leaves unwritten are zero. Invalid bincount entries are dropped, as on the device.

    An element-wise plan says how the work is split, but not what it is. The CPU calls `compute` with one
    tile of each input, in the cores' order, and it returns that tile of each output.

    >>> plan = cannops.tiling.plan_gcd((2, 2), (2,), "int32", soc="Ascend910B4")
    >>> cannops.run(plan, [[12, 18], [30, 7]], [8, 27]).tolist()
    [[4, 9], [2, 1]]
    >>> plan = cannops.tiling.plan_elewise(3, ["int8", "int8"], ["int8"], soc="Ascend910B4")
    >>> cannops.run(plan, [1, 2, 3], [10, 20, 30], compute=np.add)
    array([11, 22, 33], dtype=int8)
    """
    if not isinstance(plan, LaunchPlan):
        raise TypeError(
            f"plan must be a LaunchPlan, from a planner or LaunchPlan.load; got {type(plan).__name__}"
        )
    if compute is not None and plan.op != "elewise":
        raise TypeError(f"compute is for element-wise plans, and this one is for {plan.op}")
    check_bounds(plan)
    given = _as_arrays(plan, inputs)
    arrays = [
        np.require(array, operand.dtype, ["C", "A"]).reshape(operand.shape)
        for array, operand in zip(given, plan.inputs, strict=True)
    ]

    result = None if device == "cpu" else run_on_device(device, plan, arrays)
    if result is None:
        result = replay.on_cpu(plan, arrays, compute)
    outputs = result if isinstance(result, tuple) else (result,)
    if plan.op == "elewise":
        outputs = tuple(y.reshape(given[0].shape) if y.size == given[0].size else y for y in outputs)
    outputs = tuple(like(output, *inputs) for output in outputs)
    return outputs[0] if len(outputs) == 1 else outputs


def _as_arrays(plan: LaunchPlan, inputs: tuple[Any, ...]) -> list[Array]:
    pairs = zip(inputs, plan.inputs, strict=False)
    converted = [x if x is None else as_array_of(x, operand.dtype, operand.name) for x, operand in pairs]
    # The device's own check of count, shapes and dtypes, so that both executors refuse the same inputs.
    return [np.asarray(each) for each in bind_inputs(plan, [*converted, *inputs[len(converted) :]])]
