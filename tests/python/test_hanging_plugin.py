"""A plugin that hangs and ignores its cancel fd must not keep a process alive."""

import json
import subprocess
import sys
from pathlib import Path

from conftest import ROOT, SANDHOST

RUN_IN_PYTHON = """
import sys, sandhost
with sandhost.Host(sys.argv[1], warm=False) as host:
    try: host.run("")
    except sandhost.UnavailableError as error: print(error)
"""
NO_ANSWER = "the plugin 'faulty' did not answer"


def config_that_hangs(folder: Path, call: str) -> str:
    """Writes a config whose plugin never returns from `call`, and returns its path."""
    folder.mkdir()
    (folder / f"{call}.hang").touch()
    # The host inspects a sandbox only after a failure.
    options = {"control": str(folder), "script": "vanish" if call == "inspect" else "ok"}
    config = {
        "plugin_paths": [str(ROOT / "build/lib/test-plugins")],
        "start_timeout": "1s",
        "retry": {"attempts": 1},
        "backends": {"a": {"plugin": "faulty", "options": options}},
    }
    path = folder / "config.json"
    path.write_text(json.dumps(config))
    return str(path)


def test_a_process_exits_whichever_call_hangs(tmp_path: Path) -> None:
    run = [SANDHOST, "run", "-c", "", "--config"]
    python = [sys.executable, "-c", RUN_IN_PYTHON]
    cases = [
        ("open", run, NO_ANSWER),
        ("probe", [SANDHOST, "doctor", "--backend", "a", "--config"], NO_ANSWER),
        ("probe", [SANDHOST, "plugin", "list", "--config"], NO_ANSWER),
        ("create", run, NO_ANSWER),
        ("create", python, NO_ANSWER),
        ("inspect", run, NO_ANSWER),
        ("destroy", run, NO_ANSWER),
        ("collect", [SANDHOST, "gc", "--config"], NO_ANSWER),
        ("close", run, "the plugin 'faulty' did not close"),
        ("close", python, ""),
    ]
    # The processes run side by side, because each waits several seconds for its plugin.
    processes = [
        subprocess.Popen(
            [*command, config_that_hangs(tmp_path / str(index), call)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for index, (call, command, _) in enumerate(cases)
    ]
    try:
        for index, (call, command, message) in enumerate(cases):
            output, _ = processes[index].communicate(timeout=90)
            assert processes[index].returncode >= 0, (call, command, output)
            assert message in output, (call, command, output)
            assert call in (tmp_path / str(index) / "calls").read_text().split()
    finally:
        for process in processes:
            process.kill()
            process.wait()
