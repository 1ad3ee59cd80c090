"""Checks that a plan, a build and a chip fit each other. No launch would report a misfit."""

from collections.abc import Sequence

from cannops._base.dtypes import DType
from cannops._base.errors import NpuUnavailable, TilingError
from cannops._specs import spec_of, spec_of_build
from cannops._specs.spec import KernelSpec
from cannops.npu._arguments import round_up
from cannops.npu._manifest import Manifest
from cannops.tiling.plan import LaunchPlan
from cannops.tiling.soc import Soc

A2_A3_FAMILIES = ("Ascend910B", "Ascend910_93")  # a kernel that synchronises its cores takes an address
A5_FAMILIES = ("Ascend950", "Ascend350")  # a SIMT kernel takes dynamic UB
MAX_DYNAMIC_UB = 229376


def check_family(spec: KernelSpec, chip: Soc) -> None:
    """Refuses a chip that the kernel is not built for."""
    if spec.families is not None and chip.family not in spec.families:
        families = " and ".join(spec.families)
        raise NpuUnavailable(f"the {spec.op} kernel is built for {families}, and this chip is an {chip.name}")


def check_plan(plan: LaunchPlan, chip: Soc) -> None:
    """Refuses a plan that would leave its buffers, or that needs more of a chip than this one has."""
    spec = spec_of(plan)
    spec.check_bounds(plan)
    check_family(spec, chip)
    advice = "plan again with soc=device.soc"
    if spec.needs_core_per_block and plan.block_dim > chip.vector_cores:
        message = f"the plan uses {plan.block_dim} cores, and {chip.name} offers {chip.vector_cores}"
        raise TilingError(f"{message}; {advice}", "block_dim")
    if plan.soc.ub_bytes > chip.ub_bytes:
        message = f"the plan is for {plan.soc.ub_bytes} bytes of UB, and {chip.name} has {chip.ub_bytes}"
        raise TilingError(f"{message}; {advice}", "soc")
    spec.check_launch(plan)


def check_folder(manifest: Manifest, chip: Soc) -> None:
    if manifest.chip_folder not in (None, str(chip.family).lower()):
        raise NpuUnavailable(f"{manifest.path} is built for {manifest.chip_folder}, not for {chip.name}")


def check_call(manifest: Manifest, dtypes: Sequence[DType], key: int, tiling_size: int) -> None:
    """Refuses tensors, a key or a tiling that any operator build was not compiled for."""
    spec = spec_of_build(manifest)
    built, given = manifest.inputs + manifest.outputs, tuple(dtype.name for dtype in dtypes)
    if given != built:
        raise NpuUnavailable(f"{manifest.path} takes ({', '.join(built)}), not ({', '.join(given)})")
    if key not in (keys := manifest.keys or {0}):
        message = f"{manifest.path} has no tiling key {key} among its {len(keys)}"
        raise NpuUnavailable(message + spec.missing_key_advice)
    if round_up(tiling_size, 8) != round_up(manifest.tiling_size, 8):
        raise NpuUnavailable(
            f"{manifest.path} expects {manifest.tiling_size} bytes of tiling, not {tiling_size}: "
            "it is another kernel, or a build that checks bounds"
        )
    if objection := spec.objection_to(manifest):
        raise NpuUnavailable(f"{manifest.path} {objection}")


def check_build(manifest: Manifest, plan: LaunchPlan) -> None:
    """Refuses a build that is not the kernel that `plan` was made for."""
    spec = spec_of(plan)
    if spec.needs_own_build and not manifest.implements(plan.op):
        raise NpuUnavailable(f"{manifest.path} is not a {plan.op} kernel, by its name or its folder's")
    if objection := spec.objection_to(manifest):
        raise NpuUnavailable(f"{manifest.path} {objection}")
    dtypes = [operand.dtype for operand in plan.inputs + plan.outputs]
    check_call(manifest, dtypes, plan.tiling_key, len(bytes(plan.tiling)))
