"""The openshell backend, against the stand-in gateways."""

import fcntl
import json
import os
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

import openshell
import pytest
import sandhost
from conftest import ROOT, cli, eventually, python
from rigs import CACHE, claimed_limits, config_for, outcome, up

pytestmark = pytest.mark.openshell

WHEELS = {"0.0": str(CACHE / "openshell-0.0.116"), "0.1": ""}
POLICY = """
version: 1
filesystem_policy: {include_workdir: true, read_only: [/usr, /etc], read_write: [/tmp]}
landlock: {compatibility: hard_requirement}
process: {run_as_user: 998}
network_policies:
  api:
    binaries: [{path: /usr/bin/curl, harness: true}]
    endpoints:
      - {host: a.example, port: 443, protocol: rest, access: read-write,
         deny_rules: [{method: GET, path: /a, query: {q: "x*", r: {any: [y, z]}}}]}
      - {host: c.example, port: 443, tls: skip}
      - {host: d.example, port: 443, tls: terminate}
      - {host: e.example, port: 443, tls: passthrough, protocol: rest,
         rules: [allow: {method: GET, path: "/My Docs/*"}]}
      - {host: b.example, ports: [1, 2], protocol: mcp, mcp: {max_body_bytes: 9, strict_tool_names: false},
         rules: [{allow: {method: tools/call, tool: read}}]}
network_middlewares:
  redact: {middleware: acme, order: -1, endpoints: {include: [a.example]},
           config: {mode: redact, most: 3, all: [true, "true", "1"]}}
"""
CHECK_TABLES = """
import json, sys
from openshell._proto import openshell_pb2
tables = {}
for path in sys.argv[1:]:
    for name, fields in json.load(open(path)).items():
        tables.setdefault(name, {}).update(fields)
seen = set()
def check(message):
    if message.name in seen: return
    seen.add(message.name)
    for name, (number, kind) in tables[message.name].items():
        field, many = message.fields_by_name[name], ""
        assert field.number == number, (message.name, name)
        if field.is_repeated: many = "*"
        if field.message_type and field.message_type.GetOptions().map_entry:
            field, many = field.message_type.fields_by_name["value"], "%"
        own = {1: "double", 8: "bool", 9: "string", 12: "string", 3: "int", 5: "int", 13: "int", 14: "int"}.get(field.type)
        if field.message_type:
            own = field.message_type.name
            check(field.message_type)
        if field.enum_type and kind != "int":
            own = field.enum_type.name
            seen.add(own)
            for word, value in tables[own].items():
                assert field.enum_type.values_by_number[value].name.endswith(word.upper().replace("-", "_"))
        assert kind.removeprefix(">") == many + own, (message.name, name)
for method in openshell_pb2.DESCRIPTOR.services_by_name["OpenShell"].methods:
    for message in (method.input_type, method.output_type):
        if message.name in tables: check(message)
assert seen == set(tables), set(tables) - seen
"""


class Gateway:
    def __init__(self, protocol):
        self.protocol, self.folder = protocol, up("openshell") / protocol
        self.endpoint = f"unix://{self.folder}/gateway.sock"

    def host(self, policy=None, backend=None, **options):
        options = {"endpoint": self.endpoint, "image": "python:3.11-slim", **options}
        options = {key: value for key, value in options.items() if value is not None}
        config = config_for("openshell", options, **backend or {})
        return sandhost.Host(config=config, policy=policy, warm=False)

    def failure(self, **arguments):
        with self.host(**arguments) as host:
            return outcome(host).error.message

    def set(self, name, value):
        with (self.folder / "settings.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (self.folder / name).write_text(value if isinstance(value, str) else json.dumps(value))

    def created(self):
        return json.loads((self.folder / "created.json").read_text())

    def sandboxes(self):
        return list(self.folder.glob("sandboxes/*"))

    def with_sdk(self, code):
        start = f"import openshell; client = openshell.SandboxClient('{self.endpoint}')\n"
        return python(start + code, env={**os.environ, "PYTHONPATH": WHEELS[self.protocol]}).stdout


@pytest.fixture(params=WHEELS)
def gateway(request):
    made = Gateway(request.param)
    yield made
    for name in ("version", "token", "faults", "careless", "taken", "image", "global", "rejected"):
        (made.folder / name).unlink(missing_ok=True)
    eventually(lambda: made.sandboxes() == [])


newest = pytest.mark.parametrize("gateway", ["0.1"], indirect=True)


@pytest.fixture
def registered(gateway, tmp_path, monkeypatch):
    """Registers the gateway as OpenShell's command line would, and returns its folder."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    folder = tmp_path / "openshell/gateways/team"
    shutil.copytree(gateway.folder.parent / "mtls", folder / "mtls")
    port = int((gateway.folder.parent / "port").read_text())
    metadata = {"gateway_endpoint": f"https://127.0.0.1:{port}", "auth_mode": "mtls"}
    (folder / "metadata.json").write_text(json.dumps(metadata))
    (tmp_path / "openshell/active_gateway").write_text("team\n")
    return folder


def run_without_config():
    done = cli("run", "--backend", "openshell", "-c", "print(6*7)")
    return done.stdout or done.stderr


def test_our_definitions_agree_with_the_official_stubs(gateway):
    tables = [
        ROOT / f"plugins/openshell/messages/{name}.json" for name in ("common", gateway.protocol)
    ]
    python(CHECK_TABLES, *tables, env={**os.environ, "PYTHONPATH": WHEELS[gateway.protocol]})


def test_the_official_sdk_works_against_the_stand_in(gateway):
    target = "made.id, ['cat']" if gateway.protocol == "0.0" else "made.name, ['cat'], **scope"
    assert (
        gateway.with_sdk(f"""
import grpc
scope = dict(workspace="default")
made = client.create(**scope)
client.wait_ready(made.name, **scope)
print(client.exec({target}, stdin=b"hello").stdout, client.list_ids(**scope) == [made.id])
try: client.exec({target}, stdin=bytes(1 << 20))
except grpc.RpcError as error: print(error.code().name)
client.delete(made.name, **scope)
client.wait_deleted(made.name, **scope)""")
        == "hello True\nRESOURCE_EXHAUSTED\n"
    )


@newest
def test_it_works_beside_a_live_sdk_client(gateway, registered):
    with (
        openshell.SandboxClient.from_active_cluster() as client,
        sandhost.Host(backend="openshell", warm=False) as host,
        host.session() as session,
    ):
        assert session.run("print(6*7)").stdout == "42\n"
        assert client.list_ids(workspace="default", label_selector="sandhost/kind=sandbox")


def test_the_gateway_is_given_everything(gateway, tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    limits = {"limits": {"memory": "256MiB", "cpus": 1.5, "gpus": 2}}
    with gateway.host(
        tmp_path / "policy.yaml", limits, image="mine:1", providers=["github"], workspace="team"
    ) as host:
        result = host.run(
            "print(len(open('big', 'rb').read())); open('/dev/zero')", files={"big": bytes(3 << 20)}
        )
    assert (result.stdout, result.error.name) == (f"{3 << 20}\n", "PermissionError")
    request = gateway.created()
    spec, policy = request["spec"], request["spec"]["policy"]
    assert request.get("workspace_scope", request)["workspace"] == "team"
    assert spec["template"] == {
        "image": "mine:1",
        "resources": {"limits": {"cpu": "1500m", "memory": "512Mi"}},
    }
    assert (spec["providers"], spec["resource_requirements"]) == (["github"], {"gpu": {"count": 2}})
    assert (policy["process"], policy["landlock"]) == (
        {"run_as_user": "998"},
        {"compatibility": "hard_requirement"},
    )
    web, unread, terminated, passed, tools = policy["network_policies"]["api"]["endpoints"]
    assert "tls" not in {*terminated, *passed}
    assert passed["rules"][0]["allow"]["path"] == "/My%20Docs/*"
    words = [unread["tls"], web["enforcement"], web["access"]]
    words = [each.lower().replace("_", "-") for each in words]
    assert all(map(str.endswith, words, ["skip", "enforce", "read-write"]))
    assert web["deny_rules"][0]["query"] == {"q": {"glob": "x*"}, "r": {"any": ["y", "z"]}}
    assert (tools["port"], tools["ports"], tools["json_rpc_max_body_bytes"], tools["mcp"]) == (
        1,
        [1, 2],
        9,
        {"strict_tool_names": False},
    )
    assert tools["rules"][0]["allow"]["params"] == {"name": {"glob": "read"}}
    assert policy["network_middlewares"]["redact"] == {
        "name": "redact",
        "middleware": "acme",
        "endpoints": {"include": ["a.example"]},
        "order": -1,
        "config": {"mode": "redact", "most": 3, "all": [True, "true", "1"]},
    }


@newest
def test_limits_that_need_proc_are_not_claimed_under_a_policy_that_hides_it(gateway, tmp_path):
    policy = tmp_path / "policy.yaml"
    files = {"include_workdir": True, "read_only": ["/usr", "/etc"], "read_write": ["/tmp", "/dev"]}
    policy.write_text(json.dumps({"version": 1, "filesystem_policy": files}))
    config = {**config_for("openshell", {"endpoint": gateway.endpoint}), "policy": str(policy)}
    assert {"memory", "disk"}.isdisjoint(claimed_limits(config, tmp_path))
    with gateway.host(policy) as host:
        for limit in "memory", "disk":
            refusal = outcome(host, limits={limit: "128MiB"}).error.message
            assert f"the limit `{limit}`" in refusal
            assert "add /proc" in refusal
        result = host.run("print(1)")
    assert result.stdout == "1\n"
    assert "hides /proc" in result.warnings[0]


@newest
def test_the_disk_limit_covers_the_images_working_folder(gateway):
    write = "for n in range({}): open(f'{}{{n}}', 'wb').write(bytes(1 << 20))"
    with gateway.host() as host:
        within = host.run(
            write.format(12, "") + "\n" + write.format(4, "../../"), limits={"disk": "20MiB"}
        )
        past = host.run(write.format(40, "../../"), limits={"disk": "20MiB"})
    assert (within.status, past.status, past.error.name) == ("ok", "error", "DiskFull")


def test_no_protocol_is_guessed(gateway):
    other = ({*WHEELS} - {gateway.protocol}).pop()
    assert "take the option out" in gateway.failure(protocol=other)
    for version in ("0.0.0", "0.0.117-dev.3+g1", "0.2.0", ""):
        gateway.set("version", version)
        assert "set the option `protocol`" in gateway.failure()
    with gateway.host(protocol=gateway.protocol) as host:
        assert host.run("print(1)").stdout == "1\n"
    gateway.set("version", "0.0.90")
    assert "upgrade it" in gateway.failure()


def test_failures_name_their_cause(gateway, tmp_path):
    assert "ImagePullFailed missing" in gateway.failure(image="missing")
    assert "Pulling slow" in gateway.failure(image="slow", backend={"start_timeout": "500ms"})
    assert "provider 'nope' not found" in gateway.failure(providers=["nope"])
    assert "describe a sandbox: workspace 'absent'" in gateway.failure(workspace="absent")
    assert "cannot connect" in gateway.failure(endpoint="unix:///nonexistent")
    (tmp_path / "policy.yaml").write_text("{version: 1, filesystem_policy: {read_only: [/usr]}}")
    assert "include_workdir" in gateway.failure(policy=tmp_path / "policy.yaml")
    gateway.set("faults", [{"method": "CreateSandbox", "code": "PERMISSION_DENIED"}])
    assert "an injected fault, 100% déjà vu" in gateway.failure()


def test_passing_faults_are_retried_and_leave_nothing(gateway):
    for method, after in [
        ("Health", False),
        ("CreateSandbox", True),
        ("GetSandbox", False),
        ("GetSandboxConfig", False),
        ("ExecSandboxInteractive", False),
        ("DeleteSandbox", False),
    ]:
        gateway.set("faults", [{"method": method, "code": "UNAVAILABLE", "after": after}])
        with gateway.host() as host:
            assert host.run("print(1)").stdout == "1\n"
        assert ((gateway.folder / "faults").read_text(), gateway.sandboxes()) == ("[]", [])


@newest
def test_a_rate_limit_is_waited_out(gateway):
    limit = {"code": "RESOURCE_EXHAUSTED", "message": "gRPC rate limit exceeded"}
    methods = ["CreateSandbox", *["DeleteSandbox"] * 3]
    gateway.set("faults", [{"method": method, **limit} for method in methods])
    with gateway.host() as host:
        assert host.run("print(1)").attempts == 1
    eventually(lambda: gateway.sandboxes() == [])
    assert (gateway.folder / "faults").read_text() == "[]"


def test_a_stream_that_breaks_is_resumed(gateway):
    with gateway.host() as host:
        running = host.start("import time\nfor n in range(40): print(n); time.sleep(0.05)")
        next(iter(running))
        gateway.set(
            "faults", [{"method": "ExecSandboxInteractive", "code": "UNAVAILABLE", "after": True}]
        )
        assert running.wait().stdout.split() == [str(n) for n in range(40)]


def test_gc_reads_every_page_and_spares_what_is_not_abandoned(gateway, tmp_path):
    workspace = os.urandom(4).hex()
    labels = {"sandhost/kind": "sandbox", "sandhost/owner": "elsewhere.1.1"}
    gateway.with_sdk(f"""
spec = openshell._proto.openshell_pb2.SandboxSpec(template=dict(image="missing"))
for n in range(103):
    needed = "9999" if n < 101 else "-9999"
    client.create(workspace="{workspace}", name=f"n{{n}}", spec=spec, labels={{**{labels}, "sandhost/needed-for": needed}})""")
    (tmp_path / "c.json").write_text(
        json.dumps(config_for("openshell", {"endpoint": gateway.endpoint, "workspace": workspace}))
    )
    swept = cli("gc", "--config", tmp_path / "c.json", "--backend", "it").stdout
    assert (swept.count("sandbox n"), "n101" in swept, "n102" in swept) == (2, True, True)
    assert "n101" not in cli("gc", "--config", tmp_path / "c.json", "--backend", "it").stdout


def test_gc_spares_the_users_sandboxes_on_a_gateway_that_ignores_selectors(gateway, tmp_path):
    workspace = os.urandom(4).hex()
    dead = {"sandhost/owner": "elsewhere.1.1", "sandhost/needed-for": "-9999"}
    made = {
        "sandhost-plain": {},
        "other-kind": {**dead, "sandhost/kind": "other"},
        "ours": {**dead, "sandhost/kind": "sandbox"},
    }
    gateway.with_sdk(f"""
spec = openshell._proto.openshell_pb2.SandboxSpec(template=dict(image="missing"))
for name, labels in {made}.items():
    client.create(workspace="{workspace}", name=name, spec=spec, labels=labels)""")
    gateway.set("careless", "yes")
    (tmp_path / "c.json").write_text(
        json.dumps(config_for("openshell", {"endpoint": gateway.endpoint, "workspace": workspace}))
    )
    swept = cli("gc", "--config", tmp_path / "c.json", "--backend", "it").stdout
    assert swept == "it: removed sandbox ours\n"


def test_a_sandbox_whose_labels_are_not_ours_is_never_deleted_by_its_name(gateway):
    workspace = os.urandom(4).hex()
    gateway.set("taken", "yes")
    gateway.set("faults", [{"method": "CreateSandbox", "code": "UNAVAILABLE", "after": True}] * 2)
    gateway.failure(workspace=workspace, image="missing")
    assert gateway.with_sdk(f"print(len(client.list_ids(workspace='{workspace}')))") == "2\n"


@newest
def test_the_active_gateway_is_found(gateway, registered, monkeypatch):
    assert run_without_config() == "42\n"
    for name in ("tls.crt", "tls.key"):
        (registered / "mtls" / name).unlink()
    assert "did not answer" in run_without_config()
    monkeypatch.setenv("OPENSHELL_GATEWAY", "other")
    assert "no OpenShell gateway 'other'" in run_without_config()
    monkeypatch.delenv("OPENSHELL_GATEWAY")
    monkeypatch.setenv("OPENSHELL_GATEWAY_ENDPOINT", gateway.endpoint)
    assert run_without_config() == "42\n"


@newest
def test_an_address_finds_a_system_gateway_and_the_users_certificates(
    gateway, registered, tmp_path, monkeypatch
):
    system = tmp_path / "system/gateways/team"
    system.mkdir(parents=True)
    metadata = (registered / "metadata.json").rename(system / "metadata.json")
    (tmp_path / "openshell/active_gateway").unlink()
    monkeypatch.setenv("OPENSHELL_SYSTEM_GATEWAY_DIR", str(tmp_path / "system"))
    address = json.loads(metadata.read_text())["gateway_endpoint"]
    monkeypatch.setenv("OPENSHELL_GATEWAY_ENDPOINT", address + "/")
    assert run_without_config() == "42\n"


@newest
def test_a_bearer_token_is_sent_but_never_in_the_clear(gateway, tmp_path):
    gateway.set("token", "sesame")
    assert "token_file" in gateway.failure()
    (tmp_path / "token").write_text("sesame\n")
    with gateway.host(token_file=str(tmp_path / "token")) as host:
        assert host.run("print(1)").stdout == "1\n"
    assert "in the clear" in gateway.failure(
        endpoint="http://gateway.invalid", token_file=str(tmp_path / "token")
    )


@newest
@pytest.mark.parametrize("lasts", [3600, 1e300, 2**63 - 1])
def test_an_expired_login_is_renewed(gateway, registered, lasts):
    forms = []

    class Issuer(BaseHTTPRequestHandler):
        def do_GET(self, body=None):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps(body or {"issuer": issuer, "token_endpoint": f"{issuer}/token"}).encode()
            )

        def do_POST(self):
            forms.append(parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            self.do_GET({"access_token": "new", "refresh_token": "next", "expires_in": lasts})

    gateway.set("token", "new")
    metadata, login = registered / "metadata.json", registered / "oidc_token.json"
    oidc = {"auth_mode": "oidc", "oidc_scopes": "openid api://a/b"}
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | oidc))
    assert "openshell gateway login" in run_without_config()
    with HTTPServer(("127.0.0.1", 0), Issuer) as server:
        issuer = f"http://127.0.0.1:{server.server_port}/realm"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        login.write_text(
            json.dumps(
                {
                    "access_token": "old",
                    "refresh_token": "a&b",
                    "expires_at": int(time.time()),
                    "issuer": issuer,
                    "client_id": "cli",
                }
            )
        )
        assert run_without_config() == "42\n"
        server.shutdown()
    left = json.loads(login.read_text())["expires_at"] - time.time()
    if lasts != 3600:
        assert -600 < left <= 0, "a lifetime that makes no sense counts as none"
        return
    assert 3000 < left <= 3600
    assert forms == [
        {
            "grant_type": ["refresh_token"],
            "refresh_token": ["a&b"],
            "client_id": ["cli"],
            "scope": ["openid api://a/b"],
        }
    ]
    assert (json.loads(login.read_text())["refresh_token"], login.stat().st_mode & 0o777) == (
        "next",
        0o600,
    )
