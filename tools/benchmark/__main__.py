"""The benchmark's command line, which tools/bench starts."""

import argparse
import contextlib
import resource
import subprocess
from collections.abc import Iterator

from . import cases, egress, engines, files, languages, peers, report, saving, server, tool_calls
from .measure import ROOT, Comparison

# The generated part of docs/performance.md lies between two of these lines.
MARK = "<!-- tools/bench --write -->\n"
# A case needs a rig if the first word of its name is one of these.
RIG_FOR = {"docker": "docker", "pod": "gke", "vm": "microvm", "proxy": "internet"}


@contextlib.contextmanager
def rig_for(case: str) -> Iterator[None]:
    """Keeps the case's rig up for that case alone, because an idle engine disturbs the others."""
    rig = RIG_FOR.get(case.partition("_")[0])
    was_up = (ROOT / f"build/rigs/{rig}.yaml").exists()
    if rig:
        subprocess.run([ROOT / "tests/rigs/up", rig], check=True)
    try:
        yield
    finally:
        if rig and not was_up:
            subprocess.run([ROOT / "tests/rigs/down", rig], check=True)


def write_manual(comparisons: list[Comparison], figures: dict[str, float]) -> None:
    rows = [report.row(each, with_targets=False) for each in comparisons]
    tables = [report.header(with_targets=False), *rows, "", report.memory_table(figures, {})]
    page = ROOT / "docs/performance.md"
    before, _, after = page.read_text().split(MARK)
    page.write_text(MARK.join([before, "\n".join(tables) + "\n\n", after]))
    (ROOT / "docs/performance.svg").write_text(report.chart(comparisons))


def main() -> None:
    timings = {
        case.__name__: case
        for each in (cases, languages, tool_calls, files, saving, server, egress, engines, peers)
        for case in each.COMPARISONS
    }
    sizes = {
        "memory": cases.memory,
        "folder_memory": files.memory,
        "sleepers_memory": saving.memory,
        "server_memory": server.memory,
        "proxy_memory": egress.memory,
        "vm_memory": engines.memory,
    }
    parser = argparse.ArgumentParser(
        "tools/bench", description="Measures sandhost beside its peers."
    )
    parser.add_argument(
        "case", nargs="*", help=f"some of: {', '.join([*timings, *sizes])} (default: all)"
    )
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    arguments = parser.parse_args()
    if set(arguments.case) - {*timings, *sizes} or (arguments.case and arguments.write):
        parser.error("name only the cases that --help lists, and none with --write")
    max_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))

    print(report.header(with_targets=True), flush=True)
    comparisons = []
    figures: dict[str, float] = {}
    for name in arguments.case or [*timings, *sizes]:
        with rig_for(name):
            if name in sizes:
                figures |= sizes[name]()
                continue
            comparisons.append(timings[name]())
            print(report.row(comparisons[-1], with_targets=True), flush=True)
    if figures:
        limits = engines.MEMORY_LIMITS | files.MEMORY_LIMITS | saving.MEMORY_LIMITS
        print("\n" + report.memory_table(figures, limits))
    if arguments.write:
        write_manual(comparisons, figures)


main()
