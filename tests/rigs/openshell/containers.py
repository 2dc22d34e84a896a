"""The stand-in's compute: a runc container for each sandbox, confined as OpenShell documents.

It has no network at all, so a policy's network sections are recorded and not enforced.
"""

import json
import shlex
import shutil
import subprocess
import time
from pathlib import Path

from images import IMAGES, STANDARD_PATH, Image

USER = 998
DENIED_CALLS = [
    "ptrace",
    "bpf",
    "mount",
    "setns",
    "io_uring_setup",
    "memfd_create",
    "pidfd_open",
    "pidfd_getfd",
    "pidfd_send_signal",
    "process_vm_readv",
    "process_vm_writev",
    "execveat",
    "userfaultfd",
]
# Some images hide the name python3.
SUPERVISOR = ["/usr/bin/python3.11", "-I", "-S", "/supervisor.py"]
USUAL_READ = ["/usr", "/lib", "/etc", "/proc", "/app", "/var/log", "/dev/urandom"]


def _mount(kind, target, *options, source=None):
    return {"type": kind, "source": source or kind, "destination": target, "options": options}


def _resources(template):
    limits = template.resources["limits"] if "limits" in template.resources else {}  # noqa: SIM401
    resources = {"pids": {"limit": 2048}}
    if "memory" in limits:
        resources["memory"] = {"limit": int(limits["memory"].removesuffix("Mi")) << 20}
    if "cpu" in limits:
        resources["cpu"] = {"period": 100000, "quota": int(limits["cpu"].removesuffix("m")) * 100}
    return resources


def _denials(protocol):
    def deny(call, operator, value, value_two=0):
        argument = {"index": 0, "op": operator, "value": value, "valueTwo": value_two}
        return {"names": [call], "action": "SCMP_ACT_ERRNO", "args": [argument]}

    denials = [{"names": DENIED_CALLS, "action": "SCMP_ACT_ERRNO"}]
    denials.append(deny("seccomp", "SCMP_CMP_EQ", 1))
    if protocol == "0.1":
        # A pid that is zero or negative names a process group, or every process.
        denials.append(deny("kill", "SCMP_CMP_MASKED_EQ", 0xFFFFFFFF, 0))
        denials.append(deny("kill", "SCMP_CMP_MASKED_EQ", 1 << 31, 1 << 31))
    return denials


def _environment(protocol, spec):
    image = IMAGES.get(spec.template.image, Image())
    variables = {"PATH": STANDARD_PATH, "LANG": "C.UTF-8", **image.environment}
    # The Docker driver of 0.0 replaces the image's PATH, and its variables reach the main command.
    if protocol == "0.0":
        variables.update(PATH=STANDARD_PATH, OPENSHELL_ENDPOINT="https://gateway.invalid")
    variables.update(HOME="/sandbox", USER="sandbox", SHELL="/bin/bash", TERM="dumb")
    return [f"{name}={value}" for name, value in {**variables, "OPENSHELL_SANDBOX": 1}.items()]


def _filesystem_rules(spec):
    files = spec.policy.filesystem
    has_workdir = files.include_workdir or not spec.policy.HasField("filesystem")
    readable, writable = [*files.read_only], [*files.read_write, *["/sandbox"] * has_workdir]
    # OpenShell adds its usual paths to a written section only if there are network rules.
    if spec.policy.network_policies or not spec.policy.HasField("filesystem"):
        readable += USUAL_READ
        writable += ["/tmp", "/dev/null"]
    return "\n".join([f"ro {path}" for path in readable] + [f"rw {path}" for path in writable])


class Container:
    def __init__(self, folder, protocol, root, cgroup, spec, labels):
        self._folder = folder
        self._runc = ["runc", "--root", folder / "runc", "--log", folder / "log"]
        self._settings = [protocol, _filesystem_rules(spec)]
        config = {
            "ociVersion": "1.0.2",
            "root": {"path": root, "readonly": True},
            "hostname": "sandbox",
            "process": {
                "args": [
                    *SUPERVISOR,
                    "first",
                    *self._settings,
                    *(spec.command or ["/bin/sleep", "inf"]),
                ],
                "env": _environment(protocol, spec),
                "cwd": "/sandbox",
                "user": {"uid": USER, "gid": USER},
                "capabilities": {},
                "noNewPrivileges": True,
            },
            "mounts": [
                _mount("proc", "/proc"),
                _mount("tmpfs", "/dev", "mode=755"),
                _mount("devpts", "/dev/pts", "newinstance", "ptmxmode=0666"),
                _mount("tmpfs", "/dev/shm"),
                _mount("tmpfs", "/tmp"),
                _mount("tmpfs", "/sandbox", f"uid={USER}", "mode=755"),
                _mount("sysfs", "/sys", "ro"),
                _mount("cgroup", "/sys/fs/cgroup", "ro"),
                _mount(
                    "bind",
                    "/supervisor.py",
                    "bind",
                    "ro",
                    source=str(Path(__file__).with_name("supervisor.py")),
                ),
            ],
            "linux": {
                "namespaces": [
                    {"type": kind} for kind in ("pid", "mount", "network", "ipc", "uts")
                ],
                "cgroupsPath": f"{cgroup}/{folder.name}",
                "resources": _resources(spec.template),
                "seccomp": {
                    "defaultAction": "SCMP_ACT_ALLOW",
                    "syscalls": _denials(protocol),
                },
            },
        }
        folder.mkdir(parents=True)
        (folder / "labels.json").write_text(json.dumps(dict(labels)))
        (folder / "config.json").write_text(json.dumps(config))
        self._first = subprocess.Popen(
            [*self._runc, "run", "--bundle", folder, "--pid-file", folder / "pid", "it"],
            stdin=subprocess.DEVNULL,
        )

    def has_started(self):
        return (self._folder / "pid").exists()

    def has_ended(self):
        return self._first.poll() is not None

    def execute(self, request):
        words = [f"{name}={shlex.quote(value)}" for name, value in request.environment.items()]
        line = " ".join([*words, shlex.join(request.command)])
        if request.workdir:
            line = f"cd {shlex.quote(request.workdir)} && {line}"
        flags = "-c" if getattr(request, "no_login_shell", False) else "-lc"
        supervised = [*SUPERVISOR, "exec", *self._settings, "/bin/bash", flags, line]
        command = [*self._runc, "exec", "it", *supervised]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0)

    def remove(self):
        while not self.has_ended():
            subprocess.run([*self._runc, "kill", "it", "KILL"], stderr=subprocess.DEVNULL)
            time.sleep(0.01)
        shutil.rmtree(self._folder)
