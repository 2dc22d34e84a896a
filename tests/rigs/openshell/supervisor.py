"""usage: supervisor.py first|exec PROTOCOL FILESYSTEM_POLICY COMMAND...

Runs in a sandbox, and starts the command as that version of OpenShell does, under Landlock. With
`exec` it becomes the command. With `first` it stays as the first process until the command ends.
"""

import _socket
import _thread
import ctypes
import os
import struct
import sys

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
EVERYTHING, READING, FOR_FILES = (1 << 14) - 1, 0b1101, 0b111


def restrict(policy):
    call = ctypes.CDLL(None).syscall
    ruleset = call(CREATE_RULESET, struct.pack("Q", EVERYTHING), ctypes.c_size_t(8), 0)
    for line in policy.splitlines():
        mode, path = line.split(" ", 1)
        if os.path.exists(path):
            rights = (EVERYTHING if mode == "rw" else READING) & (
                EVERYTHING if os.path.isdir(path) else FOR_FILES
            )
            assert (
                call(ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, os.open(path, os.O_PATH)), 0)
                == 0
            )
    assert call(RESTRICT_SELF, ruleset, 0) == 0


def identify(pid):
    """Returns the executables of a process and its ancestors, which 0.1 opens for each connect."""
    found = []
    while pid > 1:
        os.close(os.open(f"/proc/{pid}/exe", os.O_RDONLY))
        found.append(os.readlink(f"/proc/{pid}/exe"))
        with open(f"/proc/{pid}/stat") as status:
            pid = int(status.read().rpartition(")")[2].split()[1])
    return " ".join(found)


def tell_callers_who_they_are(listener):
    """Like 0.1's broker, this has the code's user and no capabilities, and is outside Landlock."""
    while True:
        caller = _socket.socket(fileno=listener._accept()[0])
        (pid,) = struct.unpack("i", caller.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 4))
        try:
            answer = identify(pid)
        except OSError as error:
            answer = f"denied: {error}"
        caller.send(answer.encode())
        caller.close()


role, protocol, policy, *command = sys.argv[1:]
environment = dict(os.environ)
if role == "exec":
    kept = ("PATH", "HOME", "USER", "SHELL", "TERM", "OPENSHELL_SANDBOX")
    environment = {name: environment[name] for name in kept}
else:
    broker = _socket.socket(_socket.AF_UNIX)
    broker.bind("\0identify")
    broker.listen()
    if main := os.fork():
        _thread.start_new_thread(tell_callers_who_they_are, (broker,))
        while os.wait()[0] != main:
            pass
        os._exit(0)
if protocol == "0.0":
    # OpenShell 0.0.111 leaks this fd to every command.
    os.set_inheritable(os.open("/proc/self/ns/net", os.O_RDONLY), True)
restrict(policy)
for ignored_by_python in (13, 25):
    ctypes.CDLL(None).signal(ignored_by_python, None)
os.execve(command[0], command, environment)
