"""Runs Debian's sshd on loopback, for a user who is not root and has a home of its own."""

import contextlib
import dataclasses
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from hosted_service import AS_USER, NOBODY, ROOT

GUEST = ROOT / "build/lib/sandhost/sandhost-guest"
JAIL = ROOT / "config/command/jail"
UNPACK = """source tests/rigs/lib/engines.sh local
unpack_sshd() {
  apt-get -qq -o APT::Sandbox::User=root download openssh-server && dpkg -x ./*.deb . && rm ./*.deb
}
install_packages openssh-client libwrap0
cached sshd unpack_sshd
echo "$cache/sshd/usr/sbin/sshd"
"""


@dataclasses.dataclass
class SshServer:
    # The words that log in, and the paths on the server of the user's home, the guest and the jail.
    ssh: list
    home: Path
    guest: str
    jail: str


def unpacked_sshd():
    """The package is not installed, because that would start a service on the machine."""
    return subprocess.check_output(["bash", "-ec", UNPACK], cwd=ROOT, text=True).strip()


def prepare(folder, port):
    for program in (unpacked_sshd(), GUEST, JAIL):
        shutil.copy(program, folder)
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "home").mkdir()
    user, group = (NOBODY, NOBODY) if AS_USER else (os.getuid(), os.getgid())
    for name in ("home", "host_key"):
        os.chown(folder / name, user, group)
    files = {
        "passwd": f"tester:x:{user}:{group}::{folder}/home:/bin/bash\n",
        "known_hosts": f"box {(folder / 'host_key.pub').read_text()}",
        "sshd_config": f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host_key\nPidFile none\n"
        f"AuthorizedKeysFile {folder}/user_key.pub\nStrictModes no\nMaxStartups 1000\n",
        "ssh_config": f"HostName 127.0.0.1\nPort {port}\nUser tester\nBatchMode yes\n"
        f"IdentityFile {folder}/user_key\nHostKeyAlias box\nKexAlgorithms curve25519-sha256\n"
        f"UserKnownHostsFile {folder}/known_hosts\n",
    }
    for name, text in files.items():
        (folder / name).write_text(text)


@contextlib.contextmanager
def ssh_server():
    with tempfile.TemporaryDirectory(prefix="sandhost-ssh-", dir="/var/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        prepare(folder, port)
        # The server sees a list of users of its own.
        bwrap = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/", "--ro-bind"]
        sshd = [folder / "sshd", "-D", "-f", folder / "sshd_config"]
        with subprocess.Popen(
            [*AS_USER, *bwrap, folder / "passwd", "/etc/passwd", *sshd]
        ) as server:
            try:
                ssh = ["ssh", "-F", f"{folder}/ssh_config", "box"]
                deadline = time.monotonic() + 60
                while (tried := subprocess.run([*ssh, "true"], capture_output=True)).returncode:
                    assert server.poll() is None and time.monotonic() < deadline, tried.stderr
                    time.sleep(0.05)
                yield SshServer(ssh, folder / "home", f"{folder}/{GUEST.name}", f"{folder}/jail")
            finally:
                server.kill()
