"""Which NVIDIA devices a `local` sandbox sees. The tests fake them in a mount namespace."""

import json
import os

import pytest
from conftest import SANDHOST, cli
from rigs import in_own_mounts, output

DEVICES = (
    "mount -t tmpfs -o mode=755 tmpfs /dev; for name in null nvidiactl nvidia-uvm nvidia0 nvidia1 nvidia2;"
    "do mknod -m 666 /dev/$name c 1 3; done; mknod -m 666 /dev/urandom c 1 9"
)
CODE = """
import glob, os
for path in sorted(glob.glob('/dev/nvidia*')): open(path, 'r+b').close(); print(path[5:], end=' ')
print(*[os.listdir(folder) for folder in os.getenv('LD_LIBRARY_PATH', '').split(':') if folder])
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="making device files needs root")
def test_a_sandbox_gets_as_many_as_it_asks_for(tmp_path):
    (tmp_path / "driver").mkdir()
    (tmp_path / "driver/libcuda.so.1").touch()
    options = {"python": "/usr/bin/python3", "gpu_devices": [1, 2]}
    config = {"limits": {"gpus": 3}, "backends": {"local": {"options": options}}}
    (tmp_path / "c.json").write_text(json.dumps(config))
    requests = [json.dumps({"code": CODE, "limits": {"gpus": count}}) for count in range(5)]
    batch = [SANDHOST, "batch", "-", "--config", tmp_path / "c.json"]
    command = in_own_mounts(DEVICES, "env", f"LD_LIBRARY_PATH={tmp_path}/driver", *batch)
    results = list(map(json.loads, output(*command, input="\n".join(requests)).splitlines()))
    assert [each["stdout"] for each in results[:3]] == [
        "\n",
        "nvidia-uvm nvidia1 nvidiactl ['libcuda.so.1']\n",
        "nvidia-uvm nvidia1 nvidia2 nvidiactl ['libcuda.so.1']\n",
    ]
    assert "only 2 GPU(s)" in results[3]["error"]["message"]
    assert "raise limits.gpus" in results[4]["error"]["message"]


def test_a_backend_without_any_refuses(tmp_path):
    config = "{limits: {gpus: 1}, backends: {local: {options: {gpu_devices: [63]}}}}"
    (tmp_path / "c.yaml").write_text(config)
    assert "no GPUs to give" in cli("run", "--config", tmp_path / "c.yaml", "-c", "1").stderr
