"""The chips, as the vendor's tiling code sees them."""

import reprlib
from dataclasses import dataclass

from cannops._base.dtypes import UINT32_MAX
from cannops._base.errors import TilingError, counted, suggestion, wrong_type
from cannops.tiling.arguments import MAX_BLOCK_DIM, checked_int


@dataclass(frozen=True)
class Soc:
    """A chip: its vector cores and the bytes of Unified Buffer that tiling may use on each.

    A custom Soc has no name or family, and every planner takes it.

    >>> cannops.tiling.Soc.named("Ascend910B4")
    Soc(vector_cores=40, ub_bytes=196352, name='Ascend910B4', family='Ascend910B')
    >>> cannops.tiling.Soc(8, 65536).name is None
    True
    """

    vector_cores: int
    ub_bytes: int
    name: str | None = None
    family: str | None = None

    def __post_init__(self) -> None:
        for field, low, high in ("vector_cores", 1, MAX_BLOCK_DIM), ("ub_bytes", 0, UINT32_MAX):
            object.__setattr__(self, field, checked_int(getattr(self, field), field, low, high))
        for field in "name", "family":
            if not isinstance(getattr(self, field), str | None):
                raise wrong_type(field, "a string or None", getattr(self, field))

    @staticmethod
    def named(name: str) -> "Soc":
        """Returns the chip of that name, in any letter case and with or without the leading "Ascend".

        >>> cannops.tiling.Soc.named("950pr_9599").vector_cores
        72
        """
        if not isinstance(name, str):
            raise wrong_type("soc", "a Soc or a chip's name", name)
        key = "ascend" + name.strip().lower().removeprefix("ascend")
        if key not in CHIPS:
            if members := _members_of(key):
                message = f"{name.strip()} is a family of chips; name one of them: {members}"
                raise TilingError(message, "soc")
            names = [str(chip.name) for chip in CHIPS.values()]
            raise TilingError(f"unknown chip {reprlib.repr(name)}; {suggestion(key, names)}", "soc")
        return CHIPS[key]


# Family, GetCoreNumAiv, GetCoreMemSize(UB), and the names without "Ascend". From the platform files of
# hicann/runtime 681ef7610, as the tiling library of cannmirror/asc-devkit 0da921b91 reports them.
_TABLE = (
    ("310B", 1, 253952, "310B1 310B2 310B3 310B4"),
    ("310P", 10, 262144, "310P1"),
    ("310P", 8, 262144, "310P3 310P5 310P7"),
    ("350", 28, 253952, "350_354f"),
    ("350", 32, 253952, "350_355e"),
    ("910", 32, 262144, "910A 910ProA 910PremiumA"),
    ("910", 30, 262144, "910B 910ProB"),
    ("910B", 48, 196352, "910B1 910B2 910B2C"),
    ("910B", 40, 196352, "910B3 910B4 910B4-1"),
    ("910_93", 48, 196352, "910_9381 910_9382 910_9391 910_9392"),
    ("910_93", 40, 196352, "910_9362 910_9363 910_9372"),
    ("950", 72, 253952, "950PR_9599 950DT_9591 950DT_9592 950DT_9595 950DT_9596 950DT_95A1 950DT_95A2"),
    ("950", 64, 253952, "950PR_9589 950PR_958b 950DT_9581 950DT_9581x 950DT_9582 950DT_9582x"),
    ("950", 64, 253952, "950DT_9583 950DT_9584 950DT_9585 950DT_9586 950DT_9587 950DT_9588"),
    ("950", 56, 253952, "950PR_9579 950PR_957b 950PR_957bx 950PR_957c 950PR_957d 950DT_9571 950DT_9572"),
    ("950", 56, 253952, "950DT_9573 950DT_9574 950DT_9575 950DT_9576 950DT_9577 950DT_9578"),
    ("950", 16, 253952, "950DT_950x 950DT_950y"),
    ("950", 8, 253952, "950PR_950z"),
)

CHIPS = {
    f"ascend{name.lower()}": Soc(cores, ub_bytes, f"Ascend{name}", f"Ascend{family}")
    for family, cores, ub_bytes, names in _TABLE
    for name in names.split()
}


def _members_of(prefix: str) -> str:
    """Lists, by their core counts, the chips of a family or of a series such as 950PR. Empty if it is neither."""
    family = [chip for chip in CHIPS.values() if str(chip.family).lower() == prefix.lower()]
    series = [chip for key, chip in CHIPS.items() if key.startswith(f"{prefix.lower()}_")]
    by_cores: dict[int, list[str]] = {}
    for chip in family or series:
        by_cores.setdefault(chip.vector_cores, []).append(str(chip.name))
    groups = (f"{', '.join(names)} ({counted(cores, 'vector core')})" for cores, names in by_cores.items())
    return "; ".join(groups)


def checked_soc(soc: Soc | str, kernel: str, families: tuple[str, ...]) -> Soc:
    """Returns the chip that `soc` stands for, unless it is of a family that `kernel` is not built for."""
    chip = soc if isinstance(soc, Soc) else Soc.named(soc)
    if chip.family is None or chip.family in families:
        return chip
    if chip.name in families:  # The vendor gave a chip's name, Ascend910B, to a later family too.
        message = (
            f"{kernel} is not built for {chip.name}, which by itself names an older chip; if you mean the "
            f"family of that name, choose one of its chips: {_members_of(chip.name)}"
        )
    else:
        example = next(each.name for each in CHIPS.values() if each.family == families[0])
        message = (
            f"{kernel} is not built for {chip.name}, a chip of the {chip.family} family; "
            f"name a chip of the {' or '.join(families)} family, such as {example}"
        )
    raise TilingError(message, "soc")
