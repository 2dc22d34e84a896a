"""An OpenShell sandbox ends itself if its host dies before the guest has come."""

import json
import subprocess

import pytest
from conftest import SANDHOST, cli, eventually
from rigs import config_for
from test_openshell import Gateway

pytestmark = pytest.mark.openshell

WAIT_UNTIL_ENDED = """
import time
ended = openshell._proto.openshell_pb2.SANDBOX_PHASE_COMPLETED
while client.get({name!r}, workspace="default").status.phase != ended: time.sleep(0.2)
"""


def test_a_sandbox_ends_itself_if_its_host_dies_before_attaching(tmp_path):
    gateway = Gateway("0.1")
    config = tmp_path / "config.json"
    options = {"endpoint": gateway.endpoint, "image": "python:3.11-slim"}
    config.write_text(json.dumps(config_for("openshell", options, start_timeout="1h")))
    # The first fault lets the host's probe pass. The rest keep it polling.
    limit = {"code": "RESOURCE_EXHAUSTED", "message": "gRPC rate limit exceeded"}
    methods = ["CreateSandbox", *["GetSandbox"] * 1000]
    gateway.set("faults", [{"method": method, **limit} for method in methods])
    try:
        command = [SANDHOST, "run", "--config", config, "-c", "pass"]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL) as killed:
            try:
                eventually(gateway.sandboxes)
            finally:
                killed.kill()
        gateway.set("faults", [])
        gateway.with_sdk(WAIT_UNTIL_ENDED.format(name=gateway.created()["name"]))
    finally:
        (gateway.folder / "faults").unlink()
        cli("gc", "--config", config)
    eventually(lambda: gateway.sandboxes() == [])
