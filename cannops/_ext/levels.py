"""The one list of instruction-set levels and kernel families. The build, the import and the tools read it."""

from typing import NamedTuple


class Level(NamedTuple):
    name: str  # core/machine.h and core/cpu.h know it by this name.
    flags: tuple[str, ...]

    @property
    def module(self) -> str:
        """The name of a family's module for this level."""
        return "_" + self.name.replace("-", "_")


# The last level that the processor runs is the default. One whose flags the compiler refuses is not built.
LEVELS = (
    Level("baseline", ()),
    Level("x86-64-v3", ("-march=x86-64-v3",)),
)

# Each is a folder whose kernels.pyx, or Tempita template kernels.pyx.tp, is built once for each level.
FAMILIES = ("bincount", "extremes", "gcd", "sigmoid", "tiles")
