"""Reaches the real engines that tests/rigs/up starts."""

import contextlib
import hashlib
import io
import json
import os
import subprocess
import tarfile
from pathlib import Path

import sandhost
from conftest import ROOT, cli, eventually

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sandhost-rigs"


def up(name):
    """Starts a rig unless it is up, and returns its state folder."""
    subprocess.run([ROOT / "tests/rigs/up", name], check=True)
    return (ROOT / "build/rigs" / name).resolve()


def docker_config():
    """Starts the Docker rig unless it is up, and returns the path of its config."""
    up("docker")
    return ROOT / "build/rigs/docker.yaml"


def output(*command, **options):
    """Runs a command, asserts that it succeeds, and returns its standard output."""
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=120, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def write_saved_image(
    path, layers, architecture="amd64", tag="saved:latest", environment=(), entry=None
):
    """Writes an image as `docker save` would. Each of `layers` is the bytes of a tar archive."""
    digests = ["sha256:" + hashlib.sha256(layer).hexdigest() for layer in layers]
    config = {
        "architecture": architecture,
        "os": "linux",
        "config": {"Env": environment, "Entrypoint": entry},
    }
    config["rootfs"] = {"type": "layers", "diff_ids": digests}
    files = {f"{number}.tar": layer for number, layer in enumerate(layers)}
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": list(files)}]
    files["config.json"], files["manifest.json"] = (
        json.dumps(config).encode(),
        json.dumps(manifest).encode(),
    )
    path.write_bytes(archive_of(files))
    return path


def archive_of(files):
    """Returns a tar archive. A value that is bytes is a file's content, and a str a symlink's target."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            header = tarfile.TarInfo(name)
            header.mode = 0o755
            if isinstance(content, str):
                header.type, header.linkname, content = tarfile.SYMTYPE, content, b""
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return packed.getvalue()


def config_for(plugin, options, **more):
    """Returns a config whose default backend, `it`, has no pool and retries quickly."""
    backend = {"plugin": plugin, "pool": 0, "options": options, **more}
    return {
        "default_backend": "it",
        "retry": {"attempts": 2, "backoff": "1ms"},
        "backends": {"it": backend},
    }


def outcome(host, code="print(6*7)", **options):
    """Returns the result of a run, even of one that raises because its code never started."""
    try:
        return host.run(code, **options)
    except sandhost.SandhostError as error:
        return error.result


def claimed_limits(config, folder):
    """Returns the limits that `sandhost doctor` says the backend `it` enforces, and how."""
    (folder / "doctor.json").write_text(json.dumps(config))
    said = cli("doctor", "--json", "--config", folder / "doctor.json", "--backend", "it").stdout
    return json.loads(said)["limits"]


def in_own_mounts(setup, *command):
    """Wraps a command so that it runs in a new mount namespace, after the shell code `setup`."""
    return ["unshare", "--mount", "sh", "-ec", f'{setup}; exec "$@"', "sh", *command]


@contextlib.contextmanager
def stopped(state, pid_file, number, is_up):
    """Ends the rig's server with signal `number`, and lets the rig restart it after the block."""
    (state / "stopped").touch()
    try:
        first = (state / "pid").read_text().strip()
        inner = (state / pid_file).read_text().strip()
        output("nsenter", "--target", first, "--pid", "sh", "-c", f"kill -{int(number)} {inner}")
        eventually(lambda: not is_up())
        yield
    finally:
        (state / "stopped").unlink()
        eventually(is_up)


def assert_var_tmp_is_fresh_and_runs_programs(host):
    code = "cd /var/tmp; ls; cp /bin/echo . && ./echo ran"
    assert [host.run(code, language="bash").stdout for _ in range(2)] == ["ran\n"] * 2
