"""What the vendor's three kernels demand of a build, a chip and a plan. No launch would report a misfit."""

import os
from collections.abc import Sequence

from cannops._base.dtypes import DType
from cannops.npu._arguments import round_up
from cannops.npu._errors import NpuUnavailable
from cannops.npu._manifest import Manifest
from cannops.tiling import GcdTilingData, LaunchPlan, Soc, TilingError, bincount, elewise, gcd
from cannops.tiling.bounds import check_bounds

FAMILIES = {"gcd": gcd.FAMILIES, "sparse_bincount": bincount.FAMILIES, "elewise": elewise.FAMILIES}
A2_A3_FAMILIES = ("Ascend910B", "Ascend910_93")  # a kernel that synchronises its cores takes an address
A5_FAMILIES = ("Ascend950", "Ascend350")  # a SIMT kernel takes dynamic UB
MAX_DYNAMIC_UB = 229376


def is_experimental_gcd(manifest: Manifest) -> bool:
    """Whether this is experimental/math/gcd, and not math/gcd, which has the same name and another tiling."""
    tiling_size = len(bytes(GcdTilingData()))
    return manifest.implements("gcd") and manifest.tiling_size == tiling_size and manifest.keys in (None, {0})


def check_family(op: str, chip: Soc) -> None:
    if chip.family not in FAMILIES[op]:
        families = " and ".join(FAMILIES[op])
        raise NpuUnavailable(f"the {op} kernel is built for {families}, and this chip is an {chip.name}")


def check_plan(plan: LaunchPlan, chip: Soc) -> None:
    """Refuses a plan that would leave its buffers, or that needs more of a chip than this one has."""
    check_bounds(plan)
    check_family(plan.op, chip)
    advice = "plan again with soc=device.soc"
    if plan.block_dim > chip.vector_cores:
        message = f"the plan uses {plan.block_dim} cores, and {chip.name} offers {chip.vector_cores}"
        raise TilingError(f"{message}; {advice}", "block_dim")
    if plan.soc.ub_bytes > chip.ub_bytes:
        message = f"the plan is for {plan.soc.ub_bytes} bytes of UB, and {chip.name} has {chip.ub_bytes}"
        raise TilingError(f"{message}; {advice}", "soc")
    if plan.op == "sparse_bincount" and plan.schedule_mode != 1:
        raise TilingError("schedule_mode must be 1, or the kernel's barriers can deadlock", "schedule_mode")


def check_folder(manifest: Manifest, chip: Soc) -> None:
    if manifest.chip_folder not in (None, str(chip.family).lower()):
        raise NpuUnavailable(f"{manifest.path} is built for {manifest.chip_folder}, not for {chip.name}")


def check_call(manifest: Manifest, dtypes: Sequence[DType], key: int, tiling_size: int) -> None:
    """Refuses tensors, a key or a tiling that any operator build was not compiled for."""
    built, given = manifest.inputs + manifest.outputs, tuple(dtype.name for dtype in dtypes)
    if given != built:
        raise NpuUnavailable(f"{manifest.path} takes ({', '.join(built)}), not ({', '.join(given)})")
    if key not in (keys := manifest.keys or {0}):
        message = f"{manifest.path} has no tiling key {key} among its {len(keys)}"
        if manifest.implements("sparse_bincount"):
            message += "; ordered and exact sums need the 32-key kernel"
        raise NpuUnavailable(message)
    if round_up(tiling_size, 8) != round_up(manifest.tiling_size, 8):
        raise NpuUnavailable(
            f"{manifest.path} expects {manifest.tiling_size} bytes of tiling, not {tiling_size}: "
            "it is another kernel, or a build that checks bounds"
        )
    if is_experimental_gcd(manifest) and manifest.synchronises_cores:
        raise NpuUnavailable(f"{manifest.path} takes a sync address, which moves gcd's tiling off byte 40")


def check_build(manifest: Manifest, plan: LaunchPlan) -> None:
    """Refuses a build that is not the kernel that `plan` was made for."""
    if plan.op != "elewise" and not manifest.implements(plan.op):  # element-wise kernels go by any name
        raise NpuUnavailable(f"{manifest.path} is not a {plan.op} kernel, by its name or its folder's")
    if plan.op == "gcd" and not is_experimental_gcd(manifest):
        raise NpuUnavailable(
            f"{manifest.path} is another Gcd kernel, with another tiling; build experimental/math/gcd"
        )
    dtypes = [operand.dtype for operand in plan.inputs + plan.outputs]
    check_call(manifest, dtypes, plan.tiling_key, len(bytes(plan.tiling)))


def workspace_size(plan: LaunchPlan) -> int:
    """What to allocate. sparse_bincount has two revisions, and a manifest does not say which it is."""
    if plan.op != "sparse_bincount":
        return plan.workspace_size
    key, bins = plan.tiling_key, plan.outputs[0].size
    size = max(plan.workspace_size, bincount.later_workspace_size(key, bins))
    declared = os.environ.get("CANNOPS_BINCOUNT_WORKSPACE", "")
    if declared not in ("", "compact"):
        raise NpuUnavailable(f"CANNOPS_BINCOUNT_WORKSPACE must be 'compact' or unset; got {declared!r}")
    return size if declared else max(size, bincount.earlier_workspace_size(key, bins, plan.block_dim))
