"""The compiled half of cannops. `kernels` is the module built for the chosen instruction-set level.

Never import a `_kernels_*` module directly: on a processor that lacks its level, the import is fatal.
"""

import importlib
import importlib.util
import os
from typing import TYPE_CHECKING

from cannops._base import host

if importlib.util.find_spec(f"{__name__}._cpu") is None:
    raise ImportError(
        f"cannops is not built in {os.path.dirname(os.path.dirname(__file__))}. In the checkout, run "
        "`pip install -e .` to build it in place; or run `pip install .` and start Python in another folder."
    )

from cannops._ext import _cpu

if TYPE_CHECKING:
    from cannops._ext import _kernels_baseline as kernels

__all__ = ["ISAS", "kernels", "select"]


def _module_name(isa: str) -> str:
    return f"{__name__}._kernels_{isa.replace('-', '_')}"


ISAS = tuple(isa for isa in _cpu.runnable_isas() if importlib.util.find_spec(_module_name(isa)))


def select(isa: str) -> None:
    """Makes `kernels` the module of level `isa`."""
    if isa not in ISAS:
        raise ImportError(f"CANNOPS_ISA is {isa!r}, but this build and processor offer {', '.join(ISAS)}")
    globals()["kernels"] = importlib.import_module(_module_name(isa))


select(os.environ.get("CANNOPS_ISA", "").strip().lower() or ISAS[-1])
_cpu.configure(
    0 if os.environ.get("OMP_NUM_THREADS") else host.cpu_quota() or _cpu.THREAD_LIMIT,
    host.is_forked_child(),
)
