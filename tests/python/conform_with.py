"""usage: conform_with.py BACKEND PROGRAM [ARGUMENT]...

Runs the conformance suite's PROGRAM on a backend that needs a server, which lasts for that run.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from hosted_service import hosted_service
from ssh_server import JAIL, ssh_server

CLAIMS = {
    "abilities": ["loopback", "terminal", "own_root", "own_pids"],
    "enforces": ["memory", "disk", "processes"],
}
SERVICES = {
    "hosted": {},
    "hosted-one-at-a-time": {"one_at_a_time": True},
    "hosted-kills-background": {"kills_background": True},
}


def start(name, folder, stack):
    """Returns the backend's entry in the config, and further arguments for the suite."""
    if name == "command-bwrap":
        return {"plugin": "command", "options": {"start": [str(JAIL), "{guest}"], **CLAIMS}}, []
    if name == "command-ssh":
        server = stack.enter_context(ssh_server())
        options = {"start": [*server.ssh, server.jail, server.guest], **CLAIMS}
        return {"plugin": "command", "options": options}, []
    service = stack.enter_context(hosted_service(fault_rate=0.02, delay=0.005, **SERVICES[name]))
    witness = folder / "witness"
    witness.write_text(f'#!/bin/sh\nls {service.folder} | grep "^sandhost-$1-" || :\n')
    witness.chmod(0o755)
    return {**service.backend(idle="10s"), "pool": 1}, ["--witness", witness]


def main(name, *program):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        backend, arguments = start(name, folder, stack)
        config = folder / "config.json"
        config.write_text(json.dumps({"default_backend": name, "backends": {name: backend}}))
        return subprocess.call([*program, "--config", config, "--backend", name, *arguments])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
