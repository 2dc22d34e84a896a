"""Runs a test of the command line twice: with a host of its own, and with `--server`."""

import shlex

import conftest
import pytest


@pytest.fixture(scope="module")
def through_server(tmp_path_factory):
    """The path of a `sandhost` that adds `--server`, with a real server's address, where it can."""
    from serving import serving

    folder = tmp_path_factory.mktemp("through-server")
    program = shlex.quote(conftest.SANDHOST)
    with serving({"sessions": {"store": str(folder / "store")}}) as served:
        (folder / "sandhost").write_text(
            "#!/bin/sh\n"
            f'case $1 in run|batch|shell|mcp) set -- "$@" --server {served.address};; esac\n'
            f'exec {program} "$@"\n'
        )
        (folder / "sandhost").chmod(0o755)
        yield str(folder / "sandhost")


@pytest.fixture(params=["here", "served"])
def each_host(request, monkeypatch):
    if request.param == "served":
        program = request.getfixturevalue("through_server")
        for module in (conftest, request.module):
            monkeypatch.setattr(module, "SANDHOST", program)


on_both_hosts = pytest.mark.usefixtures("each_host")
