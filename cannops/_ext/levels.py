"""The one list of instruction-set levels and kernel families. The build, the import and the tools read it."""

from typing import NamedTuple


class Level(NamedTuple):
    name: str  # core/machine.h and core/cpu.h know it by this name.
    flags: tuple[str, ...]
    only: tuple[str, ...] = ()  # Unless it is empty, the other families run the build of the level before.

    def builds(self, family: str) -> bool:
        return not self.only or family in self.only

    def module(self, family: str) -> str:
        """Returns the name, inside _ext, of a family's module for this level."""
        folder, _, stem = family.partition(".")
        return f"{folder}.{stem}_{self.name.replace('-', '_')}"


# The last level that the processor runs is the default. One whose flags the compiler refuses is not built.
LEVELS = (
    Level("baseline", ()),
    Level("x86-64-v3", ("-march=x86-64-v3",)),
    # The others wait for memory, and would only pay for the lower clock at which some processors run AVX-512.
    Level(
        "x86-64-v4",
        ("-march=x86-64-v4", "-mprefer-vector-width=512"),
        only=(
            "gcd",
            "reductions",
            "sigmoid",
            "tiles.short_floats",
            "tiles.slow",
            "tiles.to_float",
            "tiles.to_integer",
        ),
    ),
)

# Each is a folder whose kernels.pyx, or Tempita template kernels.pyx.tp, is built once for each level.
# FOLDER.NAME is one of several modules that a template makes, which build in parallel.
TILE_MODULES = ("binary", "scalar", "unary", "slow", "short_floats", "to_float", "to_integer")
FAMILIES = (
    *("bincount", "extremes", "gcd", "hits", "nibbles", "reductions", "sigmoid"),
    *(f"tiles.{module}" for module in TILE_MODULES),
)
