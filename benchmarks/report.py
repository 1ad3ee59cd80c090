"""Results as text, as the tables of the README and the performance page, and as a chart."""

import platform
import re
from pathlib import Path
from typing import Any, NamedTuple

from cases import Case

ROOT = Path(__file__).parents[1]


class Result(NamedTuple):
    """Times are in nanoseconds per element."""

    case: Case
    ours: float
    peer_name: str | None
    peer: float | None
    floor: float | None
    own: float | None
    baseline: float | None

    @property
    def ratio(self) -> float | None:
        return self.peer and self.peer / self.ours


def setting(info: dict[str, Any], peers: dict[str, str]) -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    found = {
        key: re.search(rf"^{key}\s*: (.*)", cpuinfo, re.MULTILINE) for key in ("model name", "cpu family")
    }
    processor = (
        f"{found['model name'][1]} (family {found['cpu family'][1]})"
        if all(found.values())
        else platform.machine()
    )
    versions = ", ".join(f"{name} {version}" for name, version in peers.items())
    return f"{processor}, {info['threads']} threads, level {info['isa']}; {versions}."


def figure(value: float | None, unit: str = "") -> str:
    if value is None:
        return ""
    return (f"{value:,.0f}" if value >= 100 else f"{value:#.3g}" if value >= 1 else f"{value:#.2g}") + unit


def verdict(result: Result) -> str:
    case, parts = result.case, []
    if case.target and result.ratio:
        parts.append(f"{case.target:.2g}x" + ("" if result.ratio >= case.target else " **missed**"))
    if case.own_limit and result.own:
        relative = result.ours / result.own
        parts.append(
            f"own {relative:.2f} ≤ {case.own_limit}" + ("" if relative <= case.own_limit else " **missed**")
        )
    return "; ".join(parts)


def cells(result: Result) -> dict[str, str]:
    return {
        "case": result.case.name,
        "cannops": figure(result.ours),
        "fastest peer": f"{figure(result.peer)} {result.peer_name or ''}".strip(),
        "ratio": figure(result.ratio, "x"),
        "target": verdict(result),
        "floor": figure(result.floor),
        "baseline": figure(result.baseline),
    }


def line(result: Result) -> str:
    text = cells(result)
    extras = "".join(f"  {name} {text[name]}" for name in ("target", "floor", "baseline") if text[name])
    title = f"{result.case.group}: {result.case.name}"
    return f"{title:52}{text['cannops']:>7} ns {text['ratio']:>7} of {text['fastest peer']:17}{extras}"


def table(rows: list[dict[str, str]]) -> str:
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[name] for name in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(each)} |" for each in lines)


def title_of(case: Case) -> str:
    return case.name if case.group == "tiles" else f"{case.group} {case.name}"


def draw(headlines: list[Result], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "cannops"})
    chart = Figure(figsize=(8, 0.26 * len(headlines) + 0.8), layout="constrained")
    axes = chart.subplots()
    titles, lengths = [title_of(each.case) for each in headlines], [each.ratio - 1 for each in headlines]
    bars = axes.barh(titles, lengths, left=1, color="#2a6f97")
    axes.bar_label(bars, [f"{figure(each.ratio, 'x')} {each.peer_name}" for each in headlines], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.3, 150), xlabel="speed-up over the fastest peer")
    axes.set_xticks([1, 2, 5, 10, 20, 50, 100], ["1x", "2x", "5x", "10x", "20x", "50x", "100x"])
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    chart.savefig(path, metadata={"Date": None})


def publish(setting: str, results: list[Result]) -> None:
    """Replaces the text between each `<!-- name -->` and the next `<!-- end -->`."""
    headlines = [result for result in results if result.case.headline]
    groups = {result.case.group for result in results}
    sections = {
        group: table([cells(each) for each in results if each.case.group == group]) for group in groups
    }
    sections["setting"] = setting
    summaries = {
        group: ", ".join(
            f"{each.case.name.replace(', ', ' ')} **{each.ratio:.2g}x**"
            for each in headlines
            if each.case.group == group
        )
        for group in dict.fromkeys(each.case.group for each in headlines)
    }
    sections["headlines"] = "\n".join(f"- {group}: {summary}" for group, summary in summaries.items())
    for page in (ROOT / "README.md", ROOT / "docs/performance.md"):
        text = page.read_text(encoding="utf-8")
        for name, section in sections.items():
            text = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{section}\n\2", text)
        page.write_text(text, encoding="utf-8")
    draw(headlines, ROOT / "docs/speed.svg")
