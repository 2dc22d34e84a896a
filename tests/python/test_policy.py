"""Tests how policies are read and matched, through `sandhost policy check`."""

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
        ("protocol: rest, access: read-only, enforcement: audit", "only audits"),
        ("protocol: rest, rules: [allow: {method: GET, path: '/a**'}]", "stops at a `/`"),
        ("protocol: rest, rules: [allow: {method: GET, path: '/a[!b]'}]", "matches a `/` too"),
        ("protocol: rest, rules: [allow: {method: GTE, path: /a}]", "check its spelling"),
        ("protocol: graphql, access: full", "protocol: graphql"),
        ("protocol: rest, rules: [allow: {method: GET, path: '/a b'}]", "write '/a%20b'"),
        ("tls: terminate", "newer gateways refuse"),
        ("tls: passthrough", "newer gateways refuse"),
        ("allowed_ips: [10.0.0.0/8, 169.254.0.0/16]", "the whole endpoint is blocked"),
        ("allowed_ips: [128.0.0.0/2]", "the whole endpoint is blocked"),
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
        # A gateway would let code reach these two, so a warning is not enough.
        ("host: 168.63.129.16, port: 80", "metadata address"),
        ("host: a.test, port: 80, allowed_ips: ['fd00:ec2::254']", "metadata address"),
        ("host: a.test, port: 70000", "65535"),
        ("host: 'https://a.test', port: 443", "no scheme"),
        ("host: '*.com', port: 443", "too wide"),
        ("host: '', port: 80", "needs a `host`"),
        ("host: a.test, port: 443, access: read-only", "no effect without `protocol: rest`"),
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


def rest(more):
    enforcement = "" if "enforcement" in more else "enforcement: enforce, "
    return f"host: a.test, port: 443, protocol: rest, {enforcement}{more}"


def allow(path, more=""):
    return rest(f"rules: [allow: {{method: GET, path: '{path}', {more}}}]")


def deny(path, more="", method="'*'"):
    return rest(f"access: full, deny_rules: [{{method: {method}, path: '{path}', {more}}}]")


def both(*endpoints):
    return "}\n    - {".join(endpoints)


@pytest.fixture
def allows(check):
    def ask(endpoint, url, method="GET"):
        url = "https://a.test" + url if url.startswith("/") else url
        done = check(
            with_endpoint(endpoint), "--binary", "/bin/it", "--method", method, "--url", url
        )
        assert done.returncode in (0, 2), done.stderr
        return done.returncode == 0

    return ask


def test_rules_are_enforced_unless_the_policy_says_audit(allows):
    assert not allows("host: a.test, port: 443, protocol: rest, access: read-only", "/a", "DELETE")
    assert allows(rest("access: read-only, enforcement: audit"), "/a", "DELETE")


WIDE_AUDIT = rest("enforcement: audit, rules: [allow: {method: GET, path: /open}]")


@pytest.mark.parametrize(
    ("endpoint", "allowed", "denied"),
    [
        (allow("/My%20Docs/**"), ["/My%20Docs/a", "/%4dy%20Docs/"], ["/My%20Docs", "/MyDocs/a"]),
        (allow("/My Docs/**"), ["/My%20Docs/a"], ["/MyDocs/a"]),
        (rest("access: full, path: '/My Docs/**'"), ["/My%20Docs/a"], ["/MyDocs/a"]),
        ("host: 127.0.0.1, port: 443", [], ["https://127.0.0.1/"]),
        ("host: 8.8.8.8, port: 443, allowed_ips: [0.0.0.0/0]", [], ["https://8.8.8.8/"]),
        ("host: '', port: 443, allowed_ips: [8.8.8.8]", ["https://8.8.8.8/"], ["https://8.8.4.4/"]),
        ("host: a.test, port: 443, access: full", ["/a"], ["https://b.test/"]),
        (rest("access: full, tls: skip"), ["/a"], ["https://b.test/"]),
        (deny("/My%20Docs/**"), ["/MyDocs/a"], ["/My%20Docs/a", "/x/../My%20%44ocs/a"]),
        (deny("/caf%C3%A9"), ["/cafe"], ["/caf%c3%a9", "/café"]),
        (allow("/a?c"), ["/abc"], ["/a%20c", "/a/c"]),
        (allow("/v[^1]"), ["/v2"], ["/v1"]),
        (deny("/v[^1]"), ["/v1"], ["/v2"]),
        (deny("/a[!b]c"), ["/abc"], ["/a/c", "/axc"]),
        (allow("/repos/acme**"), ["/repos/acme", "/repos/acme2"], ["/repos/acme/x"]),
        (allow("/**.json"), ["/a.json"], ["/a/b.json"]),
        (allow("/x/{**,b}"), ["/x/a"], ["/x/a/b"]),
        (allow("/abc{,d}"), ["/abcd"], ["/abc"]),
        (deny("**/secret"), ["/a/topsecret"], ["/secret", "/a/secret"]),
        (deny("/{a,b{c,d}}/**"), ["/b/x"], ["/a/x", "/bd/x/y"]),
        (allow("/", "query: {q: 'a**'}"), ["/?q=ab", "/?q=a/b"], ["/?q=a.b", "/?q=a%00"]),
        (allow("/", "query: {q: 'a.**'}"), ["/?q=a.b.c"], ["/?q=ab"]),
        (deny("/", "query: {q: '**'}"), ["/?r=1"], ["/?q=a.b", "/?q"]),
        (deny("/", "query: {q: x}"), ["/?q=y"], ["/?q=x%00"]),
        (rest("access: full"), ["/?q=%C3%A9"], ["/?q=%FF", "/?q=é", "/" + "a" * 4096]),
        (rest("access: full"), ["https://A.test/"], ["https://a.test./"]),
        ("host: 8.8.8.8, port: 443", ["https://8.8.8.8/"], ["https://[::ffff:8.8.8.8]/"]),
        ("host: a.test, ports: [443, 6443]", ["/"], ["https://a.test:6443/"]),
        (rest("access: full, path: /v1/**"), ["/v1/a"], ["/v1", "/v2/a"]),
        # An endpoint's settings apply by a looser match of its path than its rules do.
        (both(WIDE_AUDIT, rest("access: full, path: /v1/**")), ["/v2", "/v1/a"], ["/v1"]),
        (both(WIDE_AUDIT, rest("access: full, path: /v1/*")), ["/v1/a"], ["/v1/a/b"]),
        (
            both(rest("access: full, allow_encoded_slash: true"), rest("access: full, path: /v/*")),
            ["/w/a/b%2Fc"],
            ["/v/a/b%2Fc"],
        ),
    ],
)
def test_a_request_is_judged_as_a_gateway_would(allows, endpoint, allowed, denied):
    assert [url for url in allowed + denied if allows(endpoint, url)] == allowed


@pytest.mark.parametrize(
    ("endpoint", "cure"),
    [
        (deny("/My Docs/**"), "write '/My%20Docs/**'"),
        (deny("/a") + ", path: '/My Docs/**'", "write '/My%20Docs/**'"),
        (deny("/café"), "write '/caf%C3%A9'"),
        (deny("/%40scope%2fname"), "write '/@scope%2Fname'"),
        (deny("/100%"), "write '/100%25'"),
        (deny("/a[ _]b"), "{%20,_}"),
        (deny("/a//b"), "no `//`"),
        (deny("/a/../b"), "no `//`"),
        (deny("/a;b"), "without that part"),
        (deny("/search?q=1"), "under `query`"),
        (deny("/admin**"), "/admin* and /admin*/**"),
        (deny("/**.env"), "/admin* and /admin*/**"),
        (deny("/abc{,d}"), "{abc,abcd}"),
        (deny("/a}"), "a } has no {"),
        (deny("/[z-a]"), "runs backwards"),
        (deny("/", "query: {q: 'a**'}"), "{any: ['a*', 'a*.**']}"),
        (deny("/", "query: {q: '*'}"), "write '**'"),
        (deny("/", "query: {q: 'a[._]b'}"), "cannot match a dot"),
        (deny("/", "query: {q: ''}"), "{any: ['']}"),
        (deny("/", method="'POST,PUT'"), "one method in each rule"),
        (deny("/", method="'P*'"), "one method in each rule"),
        (deny("/", method="ANY"), "'*' for all"),
        (rest("access: read-only, tls: skip"), "take it out"),
        (rest("access: full, path: '/v*/**'"), "write it out"),
        (rest("access: full, path: '/{a,b}'"), "an endpoint of its own"),
        (rest("access: full, path: '/a/**/'"), "without its last `/`"),
        (rest("access: full, path: '/a**'"), "not a whole segment"),
        ("host: a.test., port: 443", "as in example.com"),
        ("host: '2001:DB8:0::1', port: 443", "as '2001:db8::1'"),
        ("host: a.test, port: 443, ports: [80]", "add it to that list"),
        ("host: a.test, port: 1, protocol: sql, access: full", "`enforcement: audit`"),
        (
            "host: a.test, port: 1, protocol: mcp, rules: [allow: {method: tools/call}],"
            " deny_rules: [{method: tools/call, tool: 'admin**'}]",
            "not a whole segment",
        ),
        (both(deny("/a"), "host: '*.b.test', port: 443, tls: skip"), None),
        (both(deny("/a"), "host: a.test, port: 443, tls: skip"), "differ in `tls: skip`"),
        (both(deny("/a"), "host: a.test, port: 443, protocol: tcp"), "differ in `protocol: tcp`"),
        (both("host: a.b.test, port: 1", "host: '**.b.test', port: 1, tls: skip"), "`tls: skip`"),
        (both(deny("/a"), "port: 443, allowed_ips: [10.0.0.0/8]"), "differ in `allowed_ips`"),
        (both(deny("/a"), WIDE_AUDIT), "differ in `enforcement`"),
        (both(deny("/v/a"), WIDE_AUDIT + ", path: /v/**"), "differ in `enforcement`"),
        (both(deny("/v/a") + ", path: /v/**", WIDE_AUDIT + ", path: /w/**"), None),
    ],
)
def test_a_rule_that_would_not_hold_is_refused_with_its_cure(check, endpoint, cure):
    done = check(with_endpoint(endpoint))
    assert done.returncode == (1 if cure else 0), done.stderr
    assert (cure or "") in done.stderr


@pytest.mark.parametrize("path", ["/bin/{it,other}", "/bin/i?", "/bin/[i]t"])
def test_a_program_is_a_pattern_only_with_a_star(check, path):
    done = check(with_endpoint("host: a.test, port: 1").replace("/bin/it", f"'{path}'"))
    assert (done.returncode, "list each path" in done.stderr) == (1, True)


def speaking(protocol, more):
    return f"host: a.test, port: 443, protocol: {protocol}, {more}"


def rules(*allowed):
    return "rules: [" + ", ".join(f"allow: {{{each}}}" for each in allowed) + "]"


FULL = rest("access: full")
READ_TOOL = "method: tools/call, tool: read"
ALL_METHODS = "mcp: {allow_all_known_mcp_methods: true}"
SIGNED = FULL + ", credential_signing: sigv4, signing_service: s3"
PRIVATE = ", allowed_ips: [10.0.0.1]"


@pytest.mark.parametrize(
    ("endpoint", "cause"),
    [
        ("host: 8.8.8.8, port: 53, protocol: tcp", "needs a host name"),
        ("port: 53, protocol: tcp" + PRIVATE, "needs a host name"),
        (f"host: {'a' * 64}.test, port: 53, protocol: tcp", "too long"),
        (speaking("tcp", "enforcement: enforce"), "passes the bytes unread"),
        (speaking("tcp", "access: full"), "passes the bytes unread"),
        (speaking("tcp", "allow_encoded_slash: false"), None),
        (FULL + ", credential_signing: sigv5", "sigv4"),
        (FULL + ", credential_signing: sigv4", "needs a `signing_service`"),
        (SIGNED + ", request_body_credential_rewrite: true", "cannot be rewritten"),
        (SIGNED, None),
        (FULL + ", " + ALL_METHODS, "only for `protocol: mcp`"),
        (rest(rules("method: GET, path: /a, tool: read")), "only for `protocol: mcp`"),
        (speaking("websocket", "path: /a"), "needs `access` or `rules`"),
        (speaking("websocket", rules("")), "none of these rules"),
        (speaking("websocket", rules("method: GET, operation_type: query")), "a rule of its own"),
        (
            speaking("websocket", rules("method: WEBSOCKET_TEXT", "operation_type: query")),
            "by their `operation_type`",
        ),
        (speaking("websocket", rules("method: GET, path: /a", "operation_type: query")), None),
        (speaking("graphql", rules("operation_name: a")), "needs an `operation_type`"),
        (speaking("graphql", rules("operation_type: query, fields: ['']")), "cannot be empty"),
        (speaking("graphql", "access: full, persisted_queries: allow"), "allow_registered"),
        (
            speaking("graphql", "access: full, graphql_persisted_queries: {a: {fields: [b]}}"),
            "needs an `operation_type`",
        ),
        (speaking("json-rpc", "access: full"), "has no presets"),
        (speaking("json-rpc", "path: /a"), "needs `rules`"),
        (speaking("json-rpc", rules("method: 'eth_*'")), "cannot be a pattern"),
        (speaking("json-rpc", rules("method: a, path: /a")), "the endpoint's `path`"),
        (speaking("json-rpc", rules("method: '*'")), None),
        (speaking("mcp", "path: /a"), "needs `rules`, or"),
        ("port: 1, protocol: mcp, " + ALL_METHODS + PRIVATE, "needs a `host`"),
        (speaking("mcp", ALL_METHODS), None),
        (speaking("mcp", rules("tool: read")), "needs a `method`"),
        (speaking("mcp", f"{rules('tool: read')}, {ALL_METHODS}"), None),
        (speaking("mcp", rules("method: '*'")), "only after `tools/`"),
        (speaking("mcp", rules("method: ping, tool: read")), "the method tools/call"),
        (speaking("mcp", rules(READ_TOOL + ", params: {arguments: {a: b}}")), "not its arguments"),
        (speaking("mcp", rules(READ_TOOL + ", params: {name: b}")), "keep one"),
        (speaking("mcp", rules("method: tools/call, tool: {any: []}")), "{any: [patterns]}"),
        (
            speaking("mcp", rules(READ_TOOL + "*") + ", mcp: {strict_tool_names: false}"),
            "only with",
        ),
        (speaking("mcp", rules(READ_TOOL, "method: 'tools/*'")), "covers every tool"),
        (speaking("mcp", rules(READ_TOOL) + ", deny_rules: [method: tools/call]"), "every tool"),
        (both(FULL, speaking("graphql", "access: full")), "differ in `protocol`"),
        (both(FULL, speaking("graphql", "access: full, path: /graphql")), None),
        (both(FULL, "host: a.test, port: 443"), None),
        (both(FULL + PRIVATE, "host: a.test, port: 443" + PRIVATE), "differ in `protocol`"),
        (both(FULL + PRIVATE, FULL + ", allowed_ips: [10.0.0.1/32]"), "differ in `allowed_ips`"),
        (both(FULL, SIGNED), "differ in `credential_signing`"),
        (both(FULL, FULL + ", credential_binding: {provider: a}"), "in `credential_binding`"),
        (both(FULL + ", path: '/a?c'", SIGNED + ", path: '/?bc'"), "differ in"),
        (both(FULL + ", path: '/a?c'", SIGNED + ", path: '/?bd'"), None),
        (
            both(*(speaking("mcp", ALL_METHODS[:-1] + f", max_body_bytes: {n}}}") for n in (1, 2))),
            "differ in `max_body_bytes`",
        ),
        (both("host: '*.a.b.test', port: 1", "host: 'x.*.b.test', port: 1, tls: skip"), "differ"),
        (both("host: '**.b.test', port: 1", "host: b.test, port: 1, tls: skip"), None),
    ],
)
def test_an_endpoint_is_refused_if_openshell_would_refuse_it(check, endpoint, cause):
    done = check(with_endpoint(endpoint))
    assert done.returncode == (1 if cause else 0), done.stderr
    assert (cause or "") in done.stderr


def middleware(include=("a.test",), exclude=(), **more):
    return {"middleware": "acme", "endpoints": {"include": include, "exclude": exclude}, **more}


def middlewares(*entries):
    return {"network_middlewares": {f"m{n}": each for n, each in enumerate(entries)}}


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        (middlewares(middleware(), middleware(order=1)), None),
        (middlewares(middleware(), middleware(order=0)), "give it its own"),
        (middlewares(*(middleware(order=n) for n in range(11))), "at most 10"),
        (middlewares({"middleware": "acme"}), "the hosts that it applies to"),
        (middlewares(middleware(on_error="maybe")), "fail_closed"),
        (middlewares(middleware(["a.test"] * 33)), "at most 32"),
        (middlewares(middleware(["{a,b}.test"])), "not a host pattern"),
        (middlewares(middleware(["a[.test"])), "not closed"),
        (middlewares(middleware(["**"])), "add that host to `exclude`"),
        (middlewares(middleware(["**"], ["*.test"])), None),
        (middlewares(middleware(["**"], on_error="fail_open")), None),
        ({"network_policies": {"_provider_a": {}}}, "rename this"),
        ({"filesystem_policy": {"read_only": ["/a"] * 200, "read_write": ["/b"] * 57}}, "in all"),
    ],
)
def test_a_section_is_refused_if_openshell_would_refuse_it(check, sections, cause):
    unread = yaml.safe_load(with_endpoint("host: unread.test, port: 443, tls: skip"))
    done = check(json.dumps(unread | sections))
    assert done.returncode == (1 if cause else 0), done.stderr
    assert (cause or "") in done.stderr
