"""The guest's fds and streams, with the test in the place of the host and its engine."""

import os
import re
import select
import socket
import struct
import subprocess
import sys

import pytest
from conftest import ROOT

GUEST = ROOT / "build/lib/sandhost/sandhost-guest"
PROTOCOL = (ROOT / "guest/protocol/protocol.hpp").read_text()
TYPES = re.findall(r"^  (\w+),", PROTOCOL.split("enum class Type")[1].split("};")[0], re.M)
GREETING = b"\x01sandhost-guest\x02"
EMPTY_DATAGRAM = r"""
import socket
socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"", b"\0sandhost-stream".ljust(108, b"\0"))
"""


class Stream:
    """The host's end of the standard streams of one process."""

    def __init__(self, command, **options):
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(60)
        with theirs:
            self.process = subprocess.Popen(command, stdin=theirs, stdout=theirs, **options)
        self.received = 0

    def read(self, count):
        data = b""
        while len(data) < count and (more := self.socket.recv(count - len(data))):
            data += more
        self.received += len(data)
        return data

    def read_frame(self):
        """Returns the channel, type and payload of the next frame that is not a receipt."""
        size, channel, kind = struct.unpack("<IIB", self.read(9))
        frame = channel, TYPES[kind], self.read(size)
        return self.read_frame() if frame[1] == "receipt" else frame

    def read_hello(self):
        assert self.read(len(GREETING)) == GREETING
        return self.read_frame()[2]


def frame(channel, kind, payload=b""):
    return struct.pack("<IIB", len(payload), channel, TYPES.index(kind)) + payload


def lease(milliseconds):
    return frame(0, "setup", struct.pack("<QII", milliseconds, 0, 0))


@pytest.fixture
def start(tmp_path):
    """Starts guests that share a network namespace, as those of one sandbox do."""
    holder = subprocess.Popen(
        ["unshare", "--map-root-user", "--net", "sh", "-c", "echo; exec cat"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    holder.stdout.readline()
    enter = ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]
    streams = []

    def start(*flags, program=GUEST, **options):
        streams.append(Stream([*enter, program, *flags], cwd=tmp_path, **options))
        return streams[-1]

    yield start
    for stream in streams:
        stream.process.kill()
        stream.process.wait()
        stream.socket.close()
    holder.communicate()


@pytest.fixture
def resumable(start):
    """Gives a resumable guest's process, its first stream, and a function that asks for another."""
    guest = start("--detached", "60000").process
    first = start("--attach")
    right_key = first.read_hello()[-16:]

    def resume(attempt, received, key=right_key):
        stream = start("--resume")
        stream.socket.sendall(struct.pack("<I16sQQ", 16, key, attempt, received))
        return stream

    return guest, first, resume


def test_a_leaked_fd_is_closed_and_a_named_one_is_kept(start):
    pipes = [os.pipe() for _ in range(3)]
    below, named, above = (write for _, write in pipes)
    stream = start("--memory-events", str(named), pass_fds=(below, named, above))
    stream.read_hello()
    for _, write in pipes:
        os.close(write)
    reads = [read for read, _ in pipes]
    assert select.select(reads, [], [], 0)[0] == [reads[0], reads[2]]
    for read in reads:
        os.close(read)


def test_without_the_flag_the_guest_exits_when_its_stream_closes(start):
    stream = start()
    assert stream.read_hello().endswith(bytes(4))
    stream.socket.close()
    assert stream.process.wait(60) == 0


def test_a_keeper_ends_with_the_guest_that_it_keeps(start):
    keeper = start("--keep", "600000").process
    stream = start("--kept")
    stream.read_hello()
    assert keeper.poll() is None
    stream.socket.close()
    assert keeper.wait(60) == 0


def test_a_resumed_stream_goes_on_in_the_middle_of_a_frame(resumable):
    _, first, resume = resumable
    pings = frame(1, "ping") + frame(2, "ping")
    first.socket.sendall(pings[:12])
    received = first.received
    assert first.read_frame()[:2] == (1, "end")
    first.socket.close()

    second = resume(1, received)
    assert second.read(len(GREETING) + 9) == GREETING + struct.pack("<?Q", True, 12)
    assert first.process.wait(60) == 0
    second.socket.sendall(pings[12:])
    assert [second.read_frame()[:2] for _ in range(2)] == [(1, "end"), (2, "end")]


def test_a_guest_can_resume_the_stream_that_it_was_started_with(start):
    first = start("--resumable")
    key = first.read_hello()[-16:]
    first.socket.close()
    second = start("--resume")
    second.socket.sendall(struct.pack("<I16sQQ", 16, key, 1, 0))
    assert second.read(len(GREETING) + 9) == GREETING + struct.pack("<?Q", True, 0)
    assert second.read_hello().endswith(key)


def test_only_a_new_request_with_the_key_takes_the_stream(resumable, start):
    _, first, resume = resumable
    current = resume(5, first.received)
    assert current.read(len(GREETING) + 9).startswith(GREETING + b"\1")
    assert start("--attach").read(1) == b""
    assert resume(6, first.received, key=bytes(16)).read(1) == b""
    assert resume(5, first.received).read(1) == b""
    assert resume(7, 1 << 40).read(1) == b""
    assert start("-c", EMPTY_DATAGRAM, program=sys.executable).process.wait(60) == 0
    current.socket.sendall(frame(1, "ping"))
    assert current.read_frame()[:2] == (1, "end")
    assert resume(8, first.received).read(len(GREETING)) == GREETING


def test_a_goodbye_ends_the_guest_and_a_later_request_is_told_so(resumable):
    guest, first, resume = resumable
    first.socket.sendall(lease(600_000) + frame(0, "goodbye"))
    assert (guest.wait(60), first.process.wait(60)) == (0, 0)
    assert resume(1, first.received).read(100) == GREETING + bytes(9)


def test_the_guest_ends_with_its_lease_if_nobody_resumes(resumable):
    guest, first, _ = resumable
    first.socket.sendall(lease(200))
    first.socket.close()
    assert guest.wait(50) == 0


def test_a_detached_guest_ends_on_sigterm_only_from_its_parent(resumable):
    guest, first, _ = resumable
    first.socket.sendall(frame(3, "ping"))
    first.read_frame()
    subprocess.run(["sh", "-c", f"kill -TERM {guest.pid}; kill -ALRM {guest.pid}"], check=True)
    for channel in (1, 2):
        first.socket.sendall(frame(channel, "ping"))
        assert first.read_frame()[:2] == (channel, "end")
    guest.terminate()
    assert guest.wait(50) == 0


BLOCK_THE_GUEST = r"""
import fcntl, os, select, signal, socket, struct, sys, time
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # This brings loopback up.
server = socket.create_server(("127.0.0.1", 0))
full = socket.create_connection(server.getsockname())
full.setblocking(False)
while select.select([], [full], [], 0.1)[1]: full.send(bytes(65536))
full.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 600))
os.kill(int(sys.argv[1]), signal.SIGSTOP)
sender = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
sender.connect(b"\0sandhost-stream".ljust(108, b"\0"))
socket.send_fds(sender, [b"x"], [full.fileno()])
full.close()
os.kill(int(sys.argv[1]), signal.SIGCONT)
time.sleep(600)
"""


@pytest.mark.slow
def test_the_guest_ends_after_its_lease_even_if_code_has_blocked_it(resumable, start):
    guest, first, _ = resumable
    first.socket.sendall(lease(5000))
    start("-c", BLOCK_THE_GUEST, str(guest.pid), program=sys.executable)
    assert guest.wait(100) == 1


def test_the_guest_ends_if_nobody_attaches(start):
    assert start("--detached", "10").process.wait(60) == 0
