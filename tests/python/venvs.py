"""Small virtual environments, with distributions laid out as pip installs them."""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pytest


@pytest.fixture
def open_folder():
    """A temporary folder that any user can read. Root's sandboxes cannot reach `tmp_path`."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def write(folder, files):
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


class Venv:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder = folder
        self.python = str(folder / "bin/python")
        self.site = folder / "lib/python{}.{}/site-packages".format(*sys.version_info)

    def install(self, name, files, requires=(), version="1.0"):
        metadata = f"{name}-{version}.dist-info"
        fields = [f"Name: {name}", f"Version: {version}"]
        fields += [f"Requires-Dist: {each}" for each in requires]
        files = {**files, f"{metadata}/METADATA": "\n".join(fields) + "\n"}
        record = "".join(f"{path},,\n" for path in [*files, f"{metadata}/RECORD"])
        write(self.site, {**files, f"{metadata}/RECORD": record})

    def run(self, *arguments):
        done = subprocess.run(
            [self.python, *map(str, arguments)], capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout
