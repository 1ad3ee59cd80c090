"""Decides which reports describe the same failure, and merges them."""

import collections
import itertools

from cannops.tiling.dumps.reports import Report, absorb

# A report is compared with this many of the latest failures: several from each rank of a large job.
RECENT_FAILURES = 128

_TASK = ("stream_id", "task_id")
_IDENTITY = (*_TASK, "device_id", "flip_num", "dev_func", "args_size", "key_in_name")


def merge_reports(reports: list[Report]) -> list[Report]:
    """Returns one report for each failure, in the order of the log. The reports given are used up."""
    failures: list[Report] = []
    for report in _with_names_attached(reports):
        if earlier := _same_failure(report, failures[: -RECENT_FAILURES - 1 : -1]):
            absorb(earlier, report)
        else:
            failures.append(report)
    return failures


def _with_names_attached(reports: list[Report]) -> list[Report]:
    """Joins each print of arguments to the line beside it that names the kernel and the task.

    Older runtimes print that line before the arguments and newer ones after, so each thread is read
    in the order that pairs more of its lines.
    """
    threads = collections.defaultdict(list)
    # Each task maps to the line on which its own arguments start.
    first_dumped: dict[tuple[object, ...], int] = {}
    for report in reports:
        if _is_name_line(report) or not _has_task(report):
            threads[report.writer].append(report)
        elif report.dumps:
            first_dumped.setdefault(_task_of(report), report.line)
    absorbed = set()
    for thread in threads.values():
        neighbours = [
            (first, second)
            for first, second in itertools.pairwise(thread)
            if _is_name_line(first) != _is_name_line(second)
            and first.is_near(second)
            and not _differ(first, second)
        ]
        name_first = [
            (name, dump)
            for name, dump in neighbours
            if _is_name_line(name)
            and dump.base_line <= name.line
            and first_dumped.get(_task_of(name), dump.line) >= dump.line
        ]
        name_last = [pair for pair in neighbours if _is_name_line(pair[1])]
        is_newer = any(report.counts_inclusively for report in thread)
        for first, second in max((name_last, name_first) if is_newer else (name_first, name_last), key=len):
            absorb(first, second)
            absorbed.add(id(second))
    return [report for report in reports if id(report) not in absorbed]


def _same_failure(report: Report, latest_first: list[Report]) -> Report | None:
    of_process = [each for each in latest_first if not _both_and_unequal(each.writer.pid, report.writer.pid)]
    for failure in of_process:
        if _share_evidence(failure, report) and not _differ(failure, report):
            return failure
    # With nothing in common, a report can only go on from the last failure of its own thread.
    for failure in of_process:
        if not _both_and_unequal(failure.writer.tid, report.writer.tid):
            return failure if _continues(failure, report) else None
    return None


def _continues(failure: Report, report: Report) -> bool:
    is_printed_again = failure.writer == report.writer and any(name in failure.dumps for name in report.dumps)
    starts_anew = (failure.has_ended and is_printed_again) or report.base_line > failure.line
    return not starts_anew and failure.is_near(report) and not _differ(failure, report)


def _is_name_line(report: Report) -> bool:
    return "kernel_name" in report.facts and not report.dumps


def _has_task(report: Report) -> bool:
    return all(name in report.facts for name in _TASK)


def _task_of(report: Report) -> tuple[object, ...]:
    return report.writer.pid, *map(report.facts.get, _TASK)


def _both_and_unequal(one: object, other: object) -> bool:
    return one is not None and other is not None and one != other


def _share_evidence(one: Report, other: Report) -> bool:
    """Returns whether both give the same task, or else some of the same bytes."""
    if "task_id" in one.facts and "task_id" in other.facts:
        return bool(one.facts["task_id"] == other.facts["task_id"])
    for name, ours in one.dumps.items():
        for other_name, theirs in other.dumps.items():
            is_comparable = (name == "tiling") == (other_name == "tiling")
            if is_comparable and not ours.contradicts(theirs) and ours.overlaps(theirs):
                return one.is_near(other)
    return False


def _differ(one: Report, other: Report) -> bool:
    """Returns whether the two cannot be of one failure."""
    names = _IDENTITY if _has_task(one) and _has_task(other) else (*_IDENTITY, "block_dim", "tiling_key")
    if any(_both_and_unequal(one.facts.get(name), other.facts.get(name)) for name in names):
        return True
    # A launch through a function's handle is logged with key 0, whatever the kernel's name says.
    for first, second in (one, other), (other, one):
        if _both_and_unequal(first.facts.get("key_in_name"), second.facts.get("tiling_key") or None):
            return True
    shorter, longer = sorted((each.facts.get("kernel_name", "") for each in (one, other)), key=len)
    if not longer.startswith(shorter):  # A name may be cut short.
        return True
    return any(dump.contradicts(other.dumps[name]) for name, dump in one.dumps.items() if name in other.dumps)
