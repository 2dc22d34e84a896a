"""Runs the other programs that building an image needs."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from .messages import ImageError

# The Debian package of each program whose package has another name.
PACKAGE_OF = {
    "tar2sqfs": "squashfs-tools-ng",
    "sqfs2tar": "squashfs-tools-ng",
    "newuidmap": "uidmap",
}


def require(*programs: str) -> None:
    """Raises ImageError, with the command that installs them, if any program is missing."""
    if missing := [program for program in programs if not shutil.which(program)]:
        packages = sorted({PACKAGE_OF.get(program, program) for program in missing})
        raise ImageError(
            f"this needs {', '.join(missing)}. On Debian or Ubuntu: sudo apt-get install {' '.join(packages)}"
        )


def run(
    *command: str | Path,
    stdin: IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
    variables: Mapping[str, str] = {},
    advice: str = "",
) -> None:
    """Runs a command, whose output goes to standard error as progress unless `stdout` is given.

    Raises ImageError, with `advice` as its message if there is any, when the command fails.
    """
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
            child.terminate()  # SIGKILL would leave it no chance to undo its mounts.
            child.wait()
            raise
    if child.returncode != 0:
        raise ImageError(advice or f"{command[0]} failed; see above")


def output_of(*command: str) -> str:
    """Returns a command's output, or an empty string if it is not installed or fails."""
    if not shutil.which(command[0]):
        return ""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return done.stdout if done.returncode == 0 else ""
