"""A forwarded port serves only its own user, whether the host or a server's client listens."""

import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
import sandhost
from conftest import eventually
from sandhost.remote import peer

ECHO = """
import socket
server = socket.create_server(("127.0.0.1", 8000))
print("listening", flush=True)
while True:
    with server.accept()[0] as client:
        request = client.makefile("rb").read()
        print(request.decode(), flush=True)
        client.sendall(b"got " + request)
"""
ASK = """
import socket, sys
try:
    with socket.create_connection((sys.argv[1], int(sys.argv[2])), 60) as client:
        client.sendall(sys.argv[3].encode())
        client.shutdown(socket.SHUT_WR)
        print(client.makefile().read(), end="")
except TimeoutError:
    raise
except OSError:
    pass
"""
ADDRESSES = ["127.0.0.1", "::ffff:127.0.0.1"]
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def ask(address, port, text, user=None):
    command = ["/usr/bin/python3", "-I", "-c", ASK, address, str(port), text]
    return subprocess.run(command, user=user, cwd="/", stdout=subprocess.PIPE, check=True).stdout


@pytest.fixture
def forwarded(config):
    with sandhost.Host(config) as host, host.session() as session:
        server = session.spawn(["python3", "-c", ECHO])
        heard = b""
        while not heard.endswith(b"\n"):
            heard += server.read().data
        yield session.forward_port(8000), server


@needs_root
@pytest.mark.parametrize("address", ADDRESSES)
def test_another_user_is_refused(forwarded, address):
    port, server = forwarded
    assert ask(address, port, "theirs", user=65534) == b""
    assert ask(address, port, "mine") == b"got mine"
    assert server.read().data.startswith(b"mine")


@needs_root
def test_a_peer_that_has_closed_does_not_pass_for_root(forwarded):
    port, server = forwarded
    code = f"""
import socket
for _ in range(50):
    with socket.create_connection(("127.0.0.1", {port})) as client:
        client.sendall(b"theirs")
"""
    subprocess.run(["/usr/bin/python3", "-I", "-c", code], user=65534, cwd="/", capture_output=True)
    assert ask("127.0.0.1", port, "mine") == b"got mine"
    assert server.read().data.startswith(b"mine")


@pytest.mark.parametrize("address", ADDRESSES)
@pytest.mark.parametrize("way", ["sock_diag", "proc", "psutil"])
def test_each_way_to_find_a_peer_fails_closed(monkeypatch, way, address):
    if way == "psutil":
        monkeypatch.setattr(peer, "sys", SimpleNamespace(platform="darwin"))
    else:
        other = "_ask_sock_diag" if way == "proc" else "_search_proc_net"
        monkeypatch.setattr(peer, other, lambda *_: None)
    is_own = peer.own_user_check()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        client = socket.create_connection((address, port))
        with client, listener.accept()[0] as accepted:
            assert is_own(accepted)
            client.shutdown(socket.SHUT_WR)
            assert is_own(accepted)
            client.close()
            eventually(lambda: not is_own(accepted))
        if os.geteuid() == 0:
            command = ["/usr/bin/python3", "-I", "-c", ASK, address, str(port), ""]
            with subprocess.Popen(command, user=65534, cwd="/"), listener.accept()[0] as accepted:
                assert not is_own(accepted)


def test_a_system_that_cannot_tell_forwards_nothing(monkeypatch):
    monkeypatch.setattr(peer, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setitem(sys.modules, "psutil", None)
    with pytest.raises(ImportError, match=r"sandhost\[remote\]"):
        peer.own_user_check()
