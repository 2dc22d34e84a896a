"""Supports the most common IPython syntax in cells: `!command` and a few `%magics`."""

import builtins
import os
import sys

from . import channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# These magics configure a notebook's front end, which a session does not have.
IGNORED = {"matplotlib", "config", "load_ext", "reload_ext"}
NOT_RELOADED = "%autoreload does nothing here: call importlib.reload after editing a module"
NOT_TIMED = "%time ran the code without timing it; use time.perf_counter"
MAX_MAGIC_LINES = 1000


class UsageError(Exception):
    """Raised for an unknown magic. IPython's exception has the same name."""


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
    elif name in ("%%bash", "%%sh"):
        status = shell(body, name[2:])
        if status:
            import subprocess

            raise subprocess.CalledProcessError(status, name[2:])
    elif name == "%%writefile":
        append = argument.startswith("-a ")
        path = argument[3:].strip() if append else argument
        verb = "Appending to" if append else "Overwriting"
        print(verb if os.path.exists(path) else "Writing", path)
        with open(path, "a" if append else "w", encoding="utf-8") as file:
            file.write(body if body.endswith("\n") else body + "\n")
    elif name == "%autoreload":
        if argument not in ("0", "off"):
            channel.send("warning", NOT_RELOADED)
    elif name[1:] not in IGNORED:
        raise UsageError(f"the magic {name} is not available in a sandhost session")
    return None


def translate_line(line: str, body: str = "") -> str:
    """Returns the Python statement for a line that holds a magic."""
    text = line.strip()
    name, _, argument = ("! " + text[1:] if text[0] == "!" else text).partition(" ")
    indent = line[: len(line) - len(line.lstrip())]
    if name == "%time":
        channel.send("warning", NOT_TIMED)
        return indent + argument.strip()
    return f"{indent}__sandhost_magic__({name!r}, {argument.strip()!r}, {body!r})"


def translate(source: str, parse: Callable[[str], object]) -> str:
    """Returns the cell with its magics turned into Python.

    Only the lines that `parse` rejects are rewritten, so a string that looks like a magic is kept.
    """
    vars(builtins)["__sandhost_magic__"] = run_magic
    first, _, body = source.lstrip("\n").partition("\n")
    if first.strip() == "%%time":
        channel.send("warning", NOT_TIMED)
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
