"""What Linux says about this process: its CPU quota, and whether it is a forked child."""

import math
from pathlib import Path

_FORKED_WITHOUT_EXEC = 0x40


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def is_forked_child(root: Path = Path("/")) -> bool:
    """Also sees a fork that came before the import, which no fork handler can."""
    fields_after_name = _read(root / "proc/self/stat").rpartition(")")[2].split()
    return len(fields_after_name) > 6 and bool(int(fields_after_name[6]) & _FORKED_WITHOUT_EXEC)


def _quota_of(group: Path) -> int | None:
    version_2 = _read(group / "cpu.max").split()
    words = version_2 or [_read(group / f"cpu.cfs_{name}_us").strip() for name in ("quota", "period")]
    if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
        return math.ceil(int(words[0]) / int(words[1]))
    return None


def cpu_quota(root: Path = Path("/")) -> int | None:
    """The tightest quota of this process's control groups and their parents, in CPUs, rounded up."""
    quotas = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
            group = Path(path.lstrip("/"))
            quotas += [_quota_of(mount / each) for each in (group, *group.parents)]
    return min(filter(None, quotas), default=None)
