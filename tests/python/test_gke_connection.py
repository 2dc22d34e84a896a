"""How the gke backend connects to a real API server: credentials, their rotation, and proxies."""

import json
import shutil
import socket

import pytest
from api_server_proxy import TunnelProxy
from conftest import SANDHOST
from rigs import in_own_mounts, outcome, output

pytestmark = pytest.mark.gke


def test_certificates_and_a_pods_own_account(cluster, tmp_path):
    state = cluster.state
    user = {"client-certificate": f"{state}/user.pem", "client-key": f"{state}/user.key"}
    user["exec"] = {"command": "not-asked"}
    assert cluster.outcome(kubeconfig=cluster.write_kubeconfig(tmp_path / "k", user)).ok

    account = tmp_path / "secrets/kubernetes.io/serviceaccount"
    account.mkdir(parents=True)
    (account / "token").write_text(cluster.token())
    (account / "namespace").write_text("sandboxes")
    (account / "ca.crt").write_text((state / "ca.pem").read_text())
    variables = ["KUBERNETES_SERVICE_HOST=127.0.0.1", f"KUBERNETES_SERVICE_PORT={cluster.port}"]
    command = ["env", "-i", *variables, SANDHOST, "run", "--backend", "gke", "-c", "print(6*7)"]
    assert output(*in_own_mounts(f"mount --bind {tmp_path} /run", *command)) == "42\n"


def test_an_exec_plugin_is_asked_again_when_refused_or_expired(cluster, tmp_path):
    certificate = {
        "clientCertificateData": (cluster.state / "user.pem").read_text(),
        "clientKeyData": (cluster.state / "user.key").read_text(),
    }
    answers = [
        {"token": "revoked"},
        {"token": cluster.token(), "expirationTimestamp": "2001-01-01T00:00:00+01:00"},
        {**certificate, "expirationTimestamp": "2999-01-01T00:00:00Z"},
    ]
    (tmp_path / "answers").write_text("".join(json.dumps({"status": a}) + "\n" for a in answers))
    plugin = tmp_path / "plugin"
    plugin.write_text('#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >>$LOG; sed -n "$(wc -l <$LOG)p" $1')
    plugin.chmod(0o755)
    version, log = "client.authentication.k8s.io/v1beta1", tmp_path / "log"
    run = {"apiVersion": version, "command": "./plugin", "args": [f"{tmp_path}/answers"]}
    user = {"exec": {**run, "env": [{"name": "LOG", "value": str(log)}]}}
    assert cluster.outcome(kubeconfig=cluster.write_kubeconfig(tmp_path / "k", user)).ok
    assert [json.loads(line)["apiVersion"] for line in log.read_text().splitlines()] == [
        version
    ] * 3

    user = {"exec": {"command": "no-such-plugin", "installHint": "Get it from us"}}
    missing = cluster.outcome(kubeconfig=cluster.write_kubeconfig(tmp_path / "k", user))
    assert "Get it from us" in missing.error.message


def test_rotated_certificate_files_are_used_and_a_session_goes_on(cluster, tmp_path):
    def install(name, *endings):
        for ending in endings:
            shutil.copy(cluster.state / f"{name}.{ending}", tmp_path / f"client.{ending}")

    # The server's own certificate names a user who has no Role.
    install("server", "pem", "key")
    user = {"client-certificate": "client.pem", "client-key": "client.key"}
    with cluster.host(kubeconfig=cluster.write_kubeconfig(tmp_path / "k", user)) as host:
        assert 'User "server" cannot' in outcome(host).error.message
        install("user", "pem", "key")
        with host.session() as session:
            session.run("x = 42")
            install("admin", "pem")
            assert outcome(host).ok, "the old pair serves until the new key is there"
            install("admin", "key")
            assert outcome(host).ok
            assert session.run("print(x)").stdout == "42\n"


def test_a_rotated_authority_is_used(cluster, tmp_path):
    authority = tmp_path / "ca.pem"
    shutil.copy(cluster.state / "ca.pem", authority)
    files = {"certificate-authority-data": "", "certificate-authority": str(authority)}
    kubeconfig = cluster.write_kubeconfig(tmp_path / "k", {"token": cluster.token()}, **files)
    with cluster.host(kubeconfig=kubeconfig) as host:
        assert outcome(host).ok
        shutil.copy(cluster.state / "user.pem", authority)
        assert "is not trusted" in outcome(host).error.message
        shutil.copy(cluster.state / "ca.pem", authority)
        assert outcome(host).ok


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_https_proxy_carries_requests_and_the_exec_stream(cluster, tmp_path, monkeypatch, scheme):
    # Only the proxy knows where api.test is.
    user = {"token": cluster.token()}
    kubeconfig = cluster.write_kubeconfig(tmp_path / "k", user, server="https://api.test")
    for name in "NO_PROXY", "no_proxy":
        monkeypatch.delenv(name, raising=False)
    with TunnelProxy(cluster.port, "me", "p@ss:word") as proxy:
        address = f"127.0.0.1:{proxy.server_address[1]}"
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://me:p%40ss%3Aword@{address}")
        assert cluster.outcome(kubeconfig=kubeconfig).stdout == "42\n"
        assert set(proxy.targets) == {"api.test:443"}

        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://me:secret@{address}")
        message = cluster.outcome(kubeconfig=kubeconfig).error.message
    assert (f"the proxy {scheme}://{address}" in message, "secret" in message) == (True, False)


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "https_proxy"])
def test_a_proxy_that_is_down_is_traced_to_its_variable(cluster, tmp_path, monkeypatch, variable):
    kubeconfig = cluster.write_kubeconfig(tmp_path / "k", {}, server="https://api.test")
    for name in "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy":
        monkeypatch.delenv(name, raising=False)
    # A port that is bound but does not listen refuses every connection.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv(variable, proxy)
        message = cluster.outcome(kubeconfig=kubeconfig).error.message
    assert f"cannot connect to {proxy}" in message
    assert f"the proxy is from ${variable}, so to go without it add api.test to" in message
