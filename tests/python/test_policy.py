"""`sandhost policy check`."""

import json
import re

import jsonschema
import pytest
import yaml
from conftest import ROOT, cli

POLICIES = ROOT / "config/policies"
DOCUMENTED = re.findall(r"^```yml\n(.*?)^```", (ROOT / "docs/policy.md").read_text(), re.M | re.S)


@pytest.fixture
def check(tmp_path):
    def run(text, *words):
        (tmp_path / "p.yaml").write_text(text)
        return cli("policy", "check", tmp_path / "p.yaml", *words)

    return run


def with_endpoint(endpoint):
    return f"version: 1\nnetwork_policies:\n  it:\n    binaries: [path: /bin/it]\n    endpoints:\n    - {{{endpoint}}}\n"


@pytest.mark.parametrize(
    "text",
    [*DOCUMENTED, *(path.read_text() for path in sorted(POLICIES.iterdir()))],
    ids=lambda _: "",
)
def test_the_shipped_and_documented_policies_are_valid(check, text):
    jsonschema.validate(
        yaml.safe_load(text), json.loads((ROOT / "config/policy.schema.json").read_text())
    )
    done = check(text)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("binary", "method", "url", "status", "said"),
    [
        (
            "/usr/bin/python3.11",
            "HEAD",
            "https://PyPI.org/simple/",
            0,
            "allowed by network_policies.pypi.endpoints[0].access",
        ),
        ("/usr/bin/python3.11", "POST", "https://pypi.org/a/../b", 2, "allows POST '/b'"),
        ("/usr/bin/python3.11", "GET", "http://pypi.org/", 2, "no rule allows pypi.org:80"),
        ("/usr/bin/curl", "GET", "https://pypi.org/", 2, "allows only /**/python3*"),
        ("/usr/bin/curl", "GET", "pypi.org", 1, "https://"),
    ],
)
def test_it_says_which_rule_decides(binary, method, url, status, said):
    done = cli(
        "policy",
        "check",
        POLICIES / "pypi.yaml",
        "--binary",
        binary,
        "--method",
        method,
        "--url",
        url,
    )
    assert done.returncode == status
    assert said in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("more", "warning"),
    [
        ("protocol: rest, access: read-only", "only audits"),
        ("protocol: graphql, access: full", "protocol: graphql"),
    ],
)
def test_it_warns(check, more, warning):
    done = check(with_endpoint(f"host: a.test, port: 443, {more}"))
    assert done.returncode == 0
    assert warning in done.stderr


@pytest.mark.parametrize(
    ("endpoint", "cause"),
    [
        ("hots: a.test, port: 443", "did you mean 'host'"),
        ("host: a.test", "needs a `port`"),
        ("host: a.test, port: 70000", "65535"),
        ("host: 'https://a.test', port: 443", "no scheme"),
        ("host: '*.com', port: 443", "too wide"),
        ("host: 127.0.0.1, port: 80", "no rule can allow"),
        ("port: 80, allowed_ips: [169.254.0.0/16]", "no rule can allow"),
        ("host: a.test, port: 443, access: full", "no effect without `protocol: rest`"),
        ("host: a.test, port: 443, protocol: rest", "needs `access` or `rules`"),
        (
            "host: a.test, port: 443, protocol: rest, rules: [allow: {method: GET, path: '/[a'}]",
            "not closed",
        ),
    ],
)
def test_a_fault_is_named_with_its_line(check, endpoint, cause):
    done = check(with_endpoint(endpoint))
    assert done.returncode == 1
    assert "p.yaml:6: network_policies.it.endpoints[0]" in done.stderr
    assert cause in done.stderr


@pytest.mark.parametrize("text", [",", "{version: 1},", "[a]\n, b"])
def test_a_stray_comma_is_an_error(check, text):
    assert "a comma" in check(text).stderr
