"""Inspect's own suite for sandboxes, `self_check`, on the environment `sandhost`."""

import pytest
import pytest_asyncio
from inspect_ai.util._sandbox import self_check
from rigs import docker_config
from sandhost.inspect import SandhostSandboxEnvironment

NEED_ROOT = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}
# These wait 7 seconds each.
SLOW = {"test_exec_timeout_kills_process", "test_exec_timeout_kills_child_processes"}
CASES = [
    pytest.param(getattr(self_check, name), marks=[pytest.mark.slow] * (name in SLOW))
    for name in self_check.__all__
    if name not in NEED_ROOT
]


@pytest_asyncio.fixture(
    scope="module",
    loop_scope="module",
    params=["local", pytest.param("docker", marks=[pytest.mark.docker, pytest.mark.slow])],
)
async def environment(request):
    config = None
    if request.param == "docker":
        config = str(docker_config())
    await SandhostSandboxEnvironment.task_init("suite", config)
    environments = await SandhostSandboxEnvironment.sample_init("suite", config, {})
    yield environments["default"]
    await SandhostSandboxEnvironment.sample_cleanup("suite", config, environments, False)
    await SandhostSandboxEnvironment.task_cleanup("suite", config, True)


@pytest.mark.asyncio(loop_scope="module")
@pytest.mark.parametrize("case", CASES)
async def test_self_check(environment, case):
    await case(environment)
