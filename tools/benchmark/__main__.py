import argparse
import resource

from . import cases, report
from .measure import ROOT

MARK = "<!-- tools/bench --write -->\n"


def main() -> None:
    known = {case.__name__: case for case in cases.COMPARISONS}
    parser = argparse.ArgumentParser(
        "tools/bench", description="Measures sandhost beside its peers."
    )
    parser.add_argument(
        "case", nargs="*", help=f"some of: {', '.join(known)}, memory (default: all)"
    )
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    arguments = parser.parse_args()
    if set(arguments.case) - {*known, "memory"} or (arguments.case and arguments.write):
        parser.error("name only the cases that --help lists, and none with --write")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    lines: list[str] = []

    def show(text: str) -> None:
        lines.append(text)
        print(text, flush=True)

    show(f"{report.machine()}\n\n{report.HEADER}")
    comparisons = []
    for name, case in known.items():
        if name in arguments.case or not arguments.case:
            comparisons.append(case())
            show(report.row(comparisons[-1]))
    if "memory" in arguments.case or not arguments.case:
        show("\n" + report.memory_table(cases.memory()))

    if arguments.write:
        page = ROOT / "docs/performance.md"
        before, _, after = page.read_text().split(MARK)
        page.write_text(MARK.join([before, "\n".join(lines) + "\n\n", after]))
        (ROOT / "docs/performance.svg").write_text(report.chart(comparisons))


main()
