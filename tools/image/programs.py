"""Other programs, and what the user is told."""

import contextlib
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

PACKAGE_OF = {
    "tar2sqfs": "squashfs-tools-ng",
    "sqfs2tar": "squashfs-tools-ng",
    "newuidmap": "uidmap",
}


class Failure(Exception):
    """Its text names the cause and the cure."""


def say(text: str) -> None:
    print("sandhost:", text, file=sys.stderr, flush=True)


def require(*programs: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        packages = sorted({PACKAGE_OF.get(program, program) for program in missing})
        raise Failure(
            f"this needs {', '.join(missing)}. On Debian or Ubuntu: sudo apt-get install {' '.join(packages)}"
        )


def run(
    *command: str | Path,
    stdin: IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
    variables: Mapping[str, str] = {},
    advice: str = "",
) -> None:
    """What it prints goes to standard error, as progress."""
    require(str(command[0]))
    with subprocess.Popen(
        command,
        stdin=stdin or subprocess.DEVNULL,
        stdout=stdout or sys.stderr,
        env={**os.environ, **variables},
    ) as child:
        try:
            child.wait()
        except KeyboardInterrupt:
            child.terminate()  # Not killed, because it may have mounts to undo.
            child.wait()
            raise
    if child.returncode != 0:
        raise Failure(advice or f"{command[0]} failed; see above")


def ask(*command: str) -> str:
    """What it prints, or nothing if it is not installed or fails."""
    if not shutil.which(command[0]):
        return ""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return done.stdout if done.returncode == 0 else ""


def digest_of(path: Path) -> str:
    total = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            total.update(piece)
    return total.hexdigest()


@contextlib.contextmanager
def whole_or_not_at_all(path: Path) -> Iterator[Path]:
    part = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield part
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)
