"""The cases for fresh runs in languages other than Python."""

import sandhost

from .measure import Comparison, execute, expect, timed


def pooled_script(
    comparison: Comparison, language: str, command: list[str], rounds: int, pause: float
) -> Comparison:
    """Compares a script that prints 1 with `command`, whose last argument is that script."""
    with sandhost.Host() as host:
        return comparison.interleave(
            rounds,
            timed(
                lambda: expect(host.run(command[-1], language=language).stdout, "1\n"), pause=pause
            ),
            timed(lambda: expect(execute(*command), b"1\n"), pause=pause),
        )


def bash() -> Comparison:
    comparison = Comparison("`echo 1` in Bash, pool ready", "`bash -c`", 1, 2)
    return pooled_script(comparison, "bash", ["bash", "-c", "echo 1"], 200, 0.015)


def node() -> Comparison:
    comparison = Comparison("`console.log(1)` in node, pool ready", "`node -e`", 10, 25)
    # The longer pause lets the pool start another node, which would otherwise slow the peer.
    return pooled_script(comparison, "javascript", ["node", "-e", "console.log(1)"], 100, 0.1)


COMPARISONS = [bash, node]
