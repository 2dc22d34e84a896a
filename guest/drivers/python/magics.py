"""Supports `!command` and a few `%magics` in cells, where IPython is not installed."""

import builtins
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

MAX_MAGIC_LINES = 1000


class UsageError(Exception):
    """Raised for an unknown magic. IPython's exception has the same name."""


class Timer:
    """Times `%time` and `%%time`, as a context or up to a call of `stop`."""

    def __init__(self, is_on: bool = True) -> None:
        self.is_on, self.times, self.clock = is_on, os.times(), time.perf_counter()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, *_: object) -> None:
        if self.is_on and not kind:
            self.stop(None)

    def stop(self, value: object) -> object:
        wall, now = time.perf_counter() - self.clock, os.times()
        user, system = now.user - self.times.user, now.system - self.times.system
        print(f"CPU times: user {user:.2f} s, sys: {system:.2f} s, total: {user + system:.2f} s")
        print(f"Wall time: {wall * 1000:.3g} ms" if wall < 0.999 else f"Wall time: {wall:.2f} s")
        return value


def timer_for(source: str) -> Any:
    return Timer(source.lstrip("\n").partition("\n")[0].strip() == "%%time")


def shell(command: str, program: str = "") -> int:
    """Runs a shell command, and returns its exit code."""
    import subprocess

    sys.stdout.flush()
    program = program or ("bash" if os.path.exists("/bin/bash") else "sh")
    return subprocess.run([program, "-c", command], check=False).returncode


def interpolate(text: str) -> str:
    """Replaces each {name} and $name that names one of the notebook's variables."""
    import re

    scope = vars(sys.modules["__main__"])
    return re.sub(
        r"(?<!\$)\{(\w+)\}|\$(\w+)",
        lambda found: str(scope.get(found[1] or found[2], found[0])),
        text,
    )


def run_magic(name: str, argument: str, body: str = "") -> object:
    """Runs one magic. A translated cell calls this as `__sandhost_magic__`."""
    argument = interpolate(argument)
    if name == "!":
        shell(argument)
    elif name == "%pip":
        shell(f"'{sys.executable}' -m pip {argument}")
    elif name == "%cd":
        os.chdir(os.path.expanduser(argument.strip("'\"") or "~"))
        print(os.getcwd())
    elif name == "%pwd":
        return os.getcwd()
    elif name == "%env":
        key, separator, value = argument.partition("=" if "=" in argument else " ")
        if not separator:
            return os.environ[key] if key else dict(os.environ)
        os.environ[key] = value
        print(f"env: {key}={value}")
    elif name == "%time":
        return Timer()
    elif name in ("%%bash", "%%sh") and not argument:
        status = shell(body, name[2:])
        if status:
            import subprocess

            raise subprocess.CalledProcessError(status, name[2:])
    elif name == "%%writefile":
        append = argument.startswith(("-a ", "--append "))
        path = argument.partition(" ")[2].strip() if append else argument
        verb = "Appending to" if append else "Overwriting"
        print(verb if os.path.exists(path) else "Writing", path)
        with open(path, "a" if append else "w", encoding="utf-8") as file:
            file.write(body if body.endswith("\n") else body + "\n")
    elif name != "%matplotlib" or argument not in ("", "inline"):  # Figures are always inline.
        magic = f"{name} {argument}".strip()
        raise UsageError(f"`{magic}` needs IPython; install it for {sys.executable}")
    return None


def translate_line(line: str, body: str = "") -> str:
    """Returns the Python statement for a line that holds a magic."""
    text = line.strip()
    name, _, argument = ("! " + text[1:] if text[0] == "!" else text).partition(" ")
    indent = line[: len(line) - len(line.lstrip())]
    if name == "%time":
        import ast

        code, timer = argument.strip(), "__sandhost_magic__('%time', '')"
        try:
            expression = ast.get_source_segment(code, ast.parse(code, mode="eval").body)
        except SyntaxError:
            return f"{indent}with {timer}: {code}"
        return f"{indent}{timer}.stop(({expression}))"
    return f"{indent}__sandhost_magic__({name!r}, {argument.strip()!r}, {body!r})"


def translate(source: str, parse: Callable[[str], object]) -> str:
    """Returns the cell with its magics turned into Python.

    Only the lines that `parse` rejects are rewritten, so a string that looks like a magic is kept.
    """
    vars(builtins)["__sandhost_magic__"] = run_magic
    first, _, body = source.lstrip("\n").partition("\n")
    if first.strip() == "%%time":
        source = "\n" + body
    elif first.startswith("%%"):
        return translate_line(first, body)
    lines = source.split("\n")
    indent = next((len(line) - len(line.lstrip()) for line in lines if line.strip()), 0)
    lines = [line[indent:] if line[:indent].isspace() else line for line in lines]
    for _attempt in range(MAX_MAGIC_LINES):
        try:
            parse("\n".join(lines))
            break
        except SyntaxError as error:
            at = min(error.lineno or 1, len(lines)) - 1
        if not lines[at].lstrip().startswith(("!", "%")):
            break
        lines[at] = translate_line(lines[at])
    return "\n".join(lines)
