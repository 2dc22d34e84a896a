"""LangChain's own suite for sandboxes, on SandhostSandbox."""

import pytest
from langchain_tests.integration_tests import sandboxes
from rigs import docker_config
from sandhost.deepagents import SandhostSandbox

# These cases are for an earlier Deep Agents, and contradict what today's protocol asks of a backend.
OUTDATED = {
    "test_write_existing_file_fails": "`write` must replace a file that exists",
    "test_glob_with_directories": "`glob` must not match folders",
    "test_glob": "`glob` must give absolute paths",
    "test_glob_basic_pattern": "`glob` must give absolute paths",
    "test_glob_hidden_files_explicitly": "`glob` must give absolute paths",
    "test_glob_with_character_class": "`glob` must give absolute paths",
    "test_glob_with_question_mark": "`glob` must give absolute paths",
}


@pytest.fixture(autouse=True)
def outdated_cases_fail(request):
    if reason := OUTDATED.get(request.node.originalname):
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))


@pytest.mark.asyncio
@pytest.mark.filterwarnings("ignore:.*is marked with '@pytest.mark.asyncio' but it is not")
class TestStandardCases(sandboxes.SandboxIntegrationTests):
    @pytest.fixture(
        scope="class",
        params=["local", pytest.param("docker", marks=[pytest.mark.docker, pytest.mark.slow])],
    )
    @classmethod
    def sandbox(cls, request):
        config = None
        if request.param == "docker":
            config = docker_config()
        with SandhostSandbox(config) as backend:
            yield backend
