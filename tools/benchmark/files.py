"""The cases for large workspaces and for `--dir`, on the `local` backend."""

import itertools
import os
import shutil
import tempfile
import time
from pathlib import Path

import sandhost

from .measure import ENVIRONMENT, SANDHOST, Comparison, execute, expect, timed

MAKE_FILES = """
import os
for n in range({count}):
    os.makedirs(folder := f"{top}/{{n // 5000}}/{{n // 50}}", exist_ok=True)
    with open(f"{{folder}}/{{n}}.txt", "w") as file:
        file.write(f"{{n:9}}\\n" * 100)
"""
LARGE_BYTES = 2 << 30
HOST_PEAK = "The host's peak (RSS), after 2 GiB in and out of a folder"
MEMORY_LIMITS = {HOST_PEAK: 100}


def _make_folder(path: Path) -> Path:
    exec(MAKE_FILES.format(count=20_000, top=path))
    return path


def crowded_call() -> Comparison:
    with sandhost.Host() as host, host.session() as crowded, host.session() as empty:
        code = MAKE_FILES.format(count=100_000, top=".")
        expect(crowded.run(code, omits_files=True, timeout=600).status, "ok")
        expect(crowded.run("pass", timeout=600).status, "ok")
        return Comparison("a call beside 100,000 files", "beside none", 1 / 1.5).interleave(
            60,
            timed(lambda: expect(crowded.run("print(1)").stdout, "1\n"), 50),
            timed(lambda: expect(empty.run("print(1)").stdout, "1\n"), 50),
        )


def first_copy() -> Comparison:
    with tempfile.TemporaryDirectory() as place:
        folder, copy = _make_folder(Path(place, "folder")), Path(place, "copy")
        command = [
            SANDHOST,
            "run",
            "--dir",
            str(folder),
            "-l",
            "bash",
            "-c",
            "wc -l <3/399/19999.txt",
        ]

        def copy_once() -> list[float]:
            shutil.rmtree(copy, ignore_errors=True)
            os.sync()
            return [*timed(lambda: execute("cp", "-a", str(folder), str(copy)))()]

        return Comparison(
            "`run --dir` on 20,000 files, whole process", "`cp -a`", 1 / 2
        ).interleave(7, timed(lambda: expect(execute(*command), b"100\n")), copy_once)


def one_edit() -> Comparison:
    with tempfile.TemporaryDirectory() as place, sandhost.Host() as host:
        folder = _make_folder(Path(place, "folder"))
        source, copy = _make_folder(Path(place, "source")), Path(place, "copy")
        texts = ("x" * size for size in itertools.count(1))
        with host.session(dir=folder) as session:

            def edit_in_sandbox() -> None:
                text = next(texts)
                session.run(f"with open('0/0/0.txt', 'w') as file: file.write('{text}')")
                expect((folder / "0/0/0.txt").read_text(), text)

            def edit_and_rsync() -> None:
                (source / "0/0/0.txt").write_text(text := next(texts))
                execute("rsync", "-a", f"{source}/", str(copy))
                expect((copy / "0/0/0.txt").read_text(), text)

            return Comparison("a call that edits one of them", "`rsync -a`", 10).interleave(
                15, timed(edit_in_sandbox, 10), timed(edit_and_rsync)
            )


def memory() -> dict[str, float]:
    """Returns the peak memory of a `sandhost run` that takes a large file in and brings one back."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        with Path(folder, "in").open("wb") as file:
            file.writelines(itertools.repeat(os.urandom(1 << 20), LARGE_BYTES >> 20))
        settings = ["--set", "backends.local.options.storage=disk", "--set", "limits.disk=5GiB"]
        work = ["--memory", "256MiB", "--timeout", "10m", "-l", "bash", "-c", "cp in out"]
        pid = os.posix_spawn(
            SANDHOST, [SANDHOST, "run", "--dir", folder, *settings, *work], ENVIRONMENT
        )
        peak = 0.0
        while (ended := os.waitpid(pid, os.WNOHANG)) == (0, 0):
            peak = max(peak, _peak_mebibytes(pid))
            time.sleep(0.01)
        expect(ended[1], 0)
        execute("cmp", f"{folder}/in", f"{folder}/out")
    return {HOST_PEAK: peak}


def _peak_mebibytes(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) / 1024


COMPARISONS = [crowded_call, first_copy, one_edit]
