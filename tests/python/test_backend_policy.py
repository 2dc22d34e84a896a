"""Tests backends that have policies of their own.

The code asks the proxy for a host that no policy allows, so no request leaves the machine. Its
answer, or its absence, shows whether the sandbox has a policy with network rules.
"""

from pathlib import Path

import pytest
import sandhost
import yaml
from conftest import ROOT, cli
from serving import serving, token_of

PYPI, NPM, SHUT = (
    str(ROOT / f"config/policies/{name}.yaml") for name in ("pypi", "npm", "no-network")
)
HAS_PROXY = """
import http.client
proxy = http.client.HTTPConnection("127.0.0.1", 3128)
try: proxy.request("GET", "http://denied.invalid/"); print(proxy.getresponse().status == 403)
except ConnectionRefusedError: print(False)
"""
BROKEN = {"plugin": "docker", "retry": {"attempts": 1}}


def local(policy=None):
    return {"plugin": "local", "pool": 0, **({"policy": policy} if policy else {})}


def has_proxy(result):
    return {"True\n": True, "False\n": False}[result.stdout]


def test_routes_give_each_tenant_its_policy_unless_one_replaces_all(tmp_path):
    config = {
        "policy": NPM,
        "backends": {"local": local(), "open": local(PYPI), "shut": local(SHUT)},
        "routes": [{"when": {"labels": {"t": name}}, "backend": name} for name in ("open", "shut")],
    }
    for policy, wanted in [(None, [True, False, True]), (SHUT, [False] * 3), (PYPI, [True] * 3)]:
        with sandhost.Host(config, policy=policy) as host:
            runs = [host.run(HAS_PROXY, labels={"t": name}) for name in ("open", "shut", "other")]
        assert list(map(has_proxy, runs)) == wanted
    (tmp_path / "c.yaml").write_text(f"backends: {{local: {{policy: {PYPI}}}}}")
    run = ["run", "--config", tmp_path / "c.yaml", "-c", HAS_PROXY]
    assert [cli(*run).stdout, cli(*run, "--policy", SHUT).stdout] == ["True\n", "False\n"]


@pytest.mark.parametrize(
    ("top", "first", "fallback", "wanted"),
    [
        (None, None, PYPI, False),
        (None, SHUT, PYPI, False),
        (PYPI, SHUT, None, False),
        (None, PYPI, None, True),
        (None, PYPI, PYPI, True),
        (None, PYPI, SHUT, False),
        (None, PYPI, NPM, None),
    ],
)
def test_a_fallback_never_widens_a_policy(top, first, fallback, wanted):
    backends = {
        "first": {**local(first), **BROKEN, "fallback": ["local"]},
        "local": local(fallback),
    }
    with sandhost.Host({"backends": backends, **({"policy": top} if top else {})}) as host:
        if wanted is None:
            with pytest.raises(sandhost.UnavailableError, match="backend 'first'"):
                host.run(HAS_PROXY, backend="first")
            return
        result = host.run(HAS_PROXY, backend="first")
        assert (has_proxy(result), result.backend) == (wanted, "local")
        assert any("narrower" in each for each in result.warnings) == (fallback == SHUT)
        assert has_proxy(host.session(backend="first").run(HAS_PROXY)) == wanted
        assert has_proxy(host.run(HAS_PROXY)) == ((fallback or top) == PYPI)


@pytest.mark.parametrize(("host", "is_tried"), [("other.example", True), ("pypi.org", False)])
def test_a_fallback_may_have_some_of_the_entries_unless_another_could_deny(
    tmp_path, host, is_tried
):
    policy = yaml.safe_load(Path(PYPI).read_text())
    endpoint = {"host": host, "port": 443, "protocol": "rest", "access": "read-only"}
    endpoint["deny_rules"] = [{"method": "GET", "path": "/simple/**"}]
    policy["network_policies"]["more"] = {"endpoints": [endpoint], "binaries": [{"path": "/**"}]}
    (tmp_path / "more.yaml").write_text(yaml.safe_dump(policy))
    backends = {"local": {"policy": "more.yaml", "fallback": ["pypi"]}, "pypi": local(PYPI)}
    (tmp_path / "c.yaml").write_text(yaml.safe_dump({"backends": backends}))
    explained = cli("config", "explain", tmp_path / "c.yaml").stdout
    assert (PYPI in explained, "skipped" in explained) == (is_tried, not is_tried)


def test_losing_a_backend_cancels_what_kept_its_policy_on_a_fallback():
    backends = {"first": {**local(PYPI), **BROKEN, "fallback": ["local"]}, "local": local()}
    code = "import time; print('started', flush=True); time.sleep(25)"
    with sandhost.Host({"backends": backends}) as host:
        ann = host.for_client(sandhost.Client("ann", backends=["first", "local"]))
        session = ann.session(backend="first")
        runs = [ann.start(code, backend="first"), session.start(code)]
        for run in runs:
            next(iter(run))
        host.update_client(sandhost.Client("ann", backends=["local"]))
        assert [run.wait().status for run in runs] == ["cancelled"] * 2


def test_a_backend_gets_only_the_credentials_that_its_policy_lets_out(monkeypatch):
    monkeypatch.setenv("FOR_PYPI", "secret")
    credentials = {
        "P": {"env": "FOR_PYPI", "endpoints": ["pypi.org"]},
        "N": {"env": "UNSET", "endpoints": ["registry.npmjs.org"]},
    }
    backends = {"local": local(), "npm": local(NPM)}
    with sandhost.Host({"policy": PYPI, "credentials": credentials, "backends": backends}) as host:
        assert host.run("echo $P:$N", language="bash").stdout == "sandhost-secret-P-:\n"


def test_a_backend_with_its_own_policy_is_open_only_to_clients_that_list_it():
    config = {
        "backends": {
            "local": local(),
            "open": local(PYPI),
            "down": {**BROKEN, "fallback": ["open"]},
        },
        "routes": [{"when": {"labels": {"t": "ann"}}, "backend": "open"}],
        "server": {
            "clients": {"ann": {"token": True, "backends": ["open"]}, "bob": {"token": True}}
        },
    }
    with serving(config) as served:
        with sandhost.connect(served.address, token=token_of("ann")) as ann:
            assert has_proxy(ann.run(HAS_PROXY))
        with sandhost.connect(served.address, token=token_of("bob")) as bob:
            assert not has_proxy(bob.run(HAS_PROXY))
            with pytest.raises(sandhost.UnavailableError):
                bob.run(HAS_PROXY, backend="down")
            for way in ({"backend": "open"}, {"labels": {"t": "ann"}}):
                with pytest.raises(sandhost.AccessError, match="only to clients that list it"):
                    bob.run("", **way)
                with pytest.raises(sandhost.AccessError):
                    bob.session(**way)


def test_a_session_that_fell_back_takes_no_cell_that_is_routed_to_the_fallbacks_policy():
    config = {
        "backends": {"first": {**local(PYPI), **BROKEN, "fallback": ["local"]}, "local": local()},
        "routes": [{"when": {"labels": {"trust": "none"}}, "backend": "local"}],
    }
    with sandhost.Host(config) as host:
        session = host.session(backend="first")
        with pytest.raises(sandhost.RequestError, match="on backend 'first'"):
            session.run(HAS_PROXY, labels={"trust": "none"})
