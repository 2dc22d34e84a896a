"""usage: supervisor.py [--first] FILESYSTEM_POLICY COMMAND...

Runs in a sandbox. It applies the policy by Landlock and becomes the command, or with --first stays
as the first process until the command ends.
"""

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


is_first = sys.argv[1] == "--first"
policy, *command = sys.argv[1 + is_first :]
if is_first and (main := os.fork()):
    while os.wait()[0] != main:
        pass
    sys.exit()
restrict(policy)
for ignored_by_python in (13, 25):
    ctypes.CDLL(None).signal(ignored_by_python, None)
os.execv(command[0], command)
