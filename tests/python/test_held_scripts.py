"""Tests that a Bash or node script has the same result in a pooled sandbox as after a cold start."""

import contextlib
import functools
import json
import math
import time

import pytest
import sandhost
from conftest import eventually
from held_script_cases import DECLINED, HELD
from venvs import open_folder  # noqa: F401

NETWORK_POLICY = """
version: 1
network_policies:
  unused: {endpoints: [{host: unused.invalid, port: 443}], binaries: [{path: /usr/bin/node}]}
"""
# Each prints whether its interpreter was held, and avoids the words that would prevent that.
NODE_PROBE = (
    "Promise.resolve(eval('im' + 'port(`fs`)')).then((fs) => "
    "console.log(fs.readFileSync('/pro' + 'c/self/environ').includes('--require=/dev'))) //"
)
PROBES = {
    "bash": "grep -q hold /proc/$$/envi* && echo true || echo false #",
    "javascript": NODE_PROBE,
    "typescript": NODE_PROBE,
}


def cases_of(table):
    return [
        pytest.param(each, {"code": case} if isinstance(case, str) else case, id=f"{each}-{name}")
        for each, cases in table.items()
        for name, case in cases.items()
    ]


@pytest.fixture(scope="module")
def cold():
    with sandhost.Host(warm=False) as host:
        yield host


def warmed_for(language, **settings):
    return sandhost.Host({"warm_language": language}, **settings)


def when_ready(host):
    eventually(lambda: any(pool.ready for pool in host.load().pools))
    return host


@pytest.fixture(scope="module")
def pooled():
    """Gives a function that returns a host whose pool has a sandbox ready for a language."""
    with contextlib.ExitStack() as stack:
        host_for = functools.cache(lambda each: stack.enter_context(warmed_for(each)))
        yield lambda language: when_ready(host_for(language))


def outcome(host, language, case):
    result = host.run(**case, language=language)
    files = [(file.path, file.content) for file in result.files]
    ending = result.status, result.exit_code, result.error, result.warnings, result.deleted
    return result.stdout, result.stderr, files, ending


def is_held(host, language, case):
    """Returns whether a request like `case` gets the held interpreter. Its code is a comment."""
    probe = PROBES[language] + json.dumps(case["code"])
    return json.loads(host.run(**case | {"code": probe, "timeout": 60}, language=language).stdout)


@pytest.mark.parametrize(("language", "case"), cases_of(HELD))
def test_a_held_script_behaves_as_a_new_one(pooled, cold, language, case):
    assert is_held(pooled(language), language, case)
    assert outcome(pooled(language), language, case) == outcome(cold, language, case)


@pytest.mark.parametrize(("language", "case"), cases_of(DECLINED))
def test_a_request_that_could_tell_starts_cold(pooled, cold, language, case):
    assert not is_held(pooled(language), language, case)
    assert outcome(pooled(language), language, case) == outcome(cold, language, case)


def test_the_wait_is_not_on_the_scripts_clock():
    began, wait = time.monotonic(), 2
    with warmed_for("bash") as bash, warmed_for("javascript") as node:
        # An interpreter that was still starting during the sleep would rightly count that time.
        eventually(lambda: all(p.ready == p.size for h in (bash, node) for p in h.load().pools))
        time.sleep(wait)
        seconds = int(bash.run("echo $SECONDS", language="bash").stdout)
        uptime = float(node.run("console.log(process.uptime())", language="javascript").stdout)
        rest = time.monotonic() - began - wait
    assert seconds <= math.ceil(rest)
    assert 0 < uptime < rest


def test_node_keeps_the_proxys_preload(tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text(NETWORK_POLICY)
    case = {"code": "console.log(process.env, Object.keys(require.cache))", "env": {"PLAIN": "1"}}
    with (
        warmed_for("javascript", policy=policy) as warm,
        sandhost.Host(policy=policy, warm=False) as cold,
    ):
        assert is_held(when_ready(warm), "javascript", case)
        expected = outcome(cold, "javascript", case)
        assert "proxy.js" in expected[0]
        assert outcome(when_ready(warm), "javascript", case) == expected


def test_a_shell_that_ignores_the_hook_runs_its_script_once():
    config = {"warm_language": "bash", "languages": {"bash": {"command": ["sh"]}}}
    with sandhost.Host(config) as host:
        result = when_ready(host).run("echo x >>runs; cat runs; ls -A", language="bash")
    assert (result.stdout, result.stderr) == ("x\nmain.sh\nruns\n", "")


def test_a_held_shell_that_has_died_is_replaced(open_folder):  # noqa: F811
    # This shell says that it is held, and dies when it is told to go.
    shell = open_folder / "bash"
    shell.write_text(
        '#!/bin/sh\n[ "$BASH_ENV" ] || exec /bin/bash "$@"\necho ready 0 >&3; read -r _ <&3; : >died'
    )
    shell.chmod(0o755)
    config = {"warm_language": "bash", "languages": {"bash": {"command": [str(shell)]}}}
    with sandhost.Host(config, options={"mounts": [{"source": str(open_folder)}]}) as host:
        assert host.run(":", language="bash").ok
        assert when_ready(host).run("ls", language="bash").stdout == "died\nmain.sh\n"


@pytest.mark.parametrize("language", ["bash", "javascript"])
def test_other_work_finds_no_held_interpreter(pooled, language):
    count = "cat /proc/[0-9]*/cmdline | grep -ac 'main[.][sj]'"
    python = f"import os; os.system({count!r})"
    assert pooled(language).run(python).stdout == "0\n"
    with pooled(language).session() as session:
        assert session.command(count).stdout == "0\n"
    with pooled(language).session(language="bash") as session:
        assert session.run(count).stdout == "0\n"
    with pooled(language).session(language=language) as session:
        assert session.snapshot().warnings == []
