"""Formats the results as Markdown tables and an SVG chart."""

import html
import math
import os
import platform
import statistics
from pathlib import Path

from .measure import Comparison

COLUMNS = ["Work", "Median", "p99", "Peer", "Median", "p99", "Ratio"]
# The targets are for developers, so they are shown on the terminal and left out of the manual.
TARGET_COLUMNS = ["Must", "Aim"]


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def _spread(times: list[float]) -> str:
    worst = sorted(times)[math.ceil(len(times) * 0.99) - 1]
    return f"{_duration(statistics.median(times))} | {_duration(worst)}"


def _ratio(speed_up: float) -> str:
    if abs(speed_up - 1) < 0.005:
        return "level"
    return f"{speed_up:.3g}x quicker" if speed_up > 1 else f"{1 / speed_up:.3g}x slower"


def _targets(each: Comparison) -> list[str]:
    def outcome(is_met: bool) -> str:
        return "met" if is_met else "**missed**"

    must, aim = (
        "" if target is None else f"{_ratio(target)}: {outcome(each.speed_up >= target)}"
        for target in (each.must, each.aim)
    )
    if each.allowance:
        added = statistics.median(each.ours) - statistics.median(each.theirs)
        must = f"under {_duration(each.allowance)} more: {outcome(added < each.allowance)}"
    return [must, aim]


def header(with_targets: bool) -> str:
    """Returns a description of the machine, and the head of the table of times."""
    columns = COLUMNS + TARGET_COLUMNS if with_targets else COLUMNS
    return f"{_machine()}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|"


def row(each: Comparison, with_targets: bool) -> str:
    cells = [each.work, _spread(each.ours), each.peer, _spread(each.theirs), _ratio(each.speed_up)]
    return f"| {' | '.join(cells + _targets(each) if with_targets else cells)} |"


def memory_table(figures: dict[str, float], limits: dict[str, int]) -> str:
    """Returns the table of sizes. `limits` has the target in MiB for any figure that shows one."""
    rows = [
        f"| {what} | {size:.1f} MiB{f' (must be under {limits[what]})' if what in limits else ''} |"
        for what, size in figures.items()
    ]
    return "\n".join(["| Memory | |", "|---|---|", *rows])


def _machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(
        (line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine()
    )
    kernel = ".".join(platform.release().split(".")[:2])
    return f"Measured on {os.cpu_count()} CPUs ({model}), Linux {kernel}, Python {platform.python_version()}."


def chart(comparisons: list[Comparison]) -> str:
    """Returns bars on a log scale, which start at the line where sandhost equals its peer."""
    shown = [each for each in comparisons if each.must]
    origin, per_decade, pitch = 520, 120, 30
    height = pitch * len(shown) + 20
    parts = [f'<rect width="920" height="{height}" fill="white"/>']
    for index, each in enumerate(shown):
        top, length = 12 + pitch * index, per_decade * math.log10(each.speed_up)
        label = html.escape(f"{each.work} vs {each.peer}".replace("`", ""))
        colour = "#2a7ab0" if length >= 0 else "#c9772b"
        parts += [
            f'<text x="8" y="{top + 15}">{label}</text>',
            f'<rect x="{origin + min(length, 0):.0f}" y="{top}" width="{abs(length):.0f}" height="20" fill="{colour}"/>',
            f'<text x="{origin + max(length, 0) + 6:.0f}" y="{top + 15}">{_ratio(each.speed_up)}</text>',
        ]
    parts.append(f'<path d="M{origin} 4V{height - 4}" stroke="#555"/>')
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 920 {height}" font-family="sans-serif" font-size="13">'
    return "\n".join([opening, *parts, "</svg>\n"])
