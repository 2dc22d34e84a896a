"""Messages to and from the guest. processes/program.hpp describes them."""

from _thread import allocate_lock
from os import close, dup2, getpid, read, write

# Out of the way of the numbers that the code's own files get.
FD = 255
lock = allocate_lock()
owner = 0
unread = bytearray()
interrupted_while_sending = False


def attach() -> None:
    global owner
    dup2(3, FD, inheritable=False)
    close(3)
    owner = getpid()


def is_owner() -> bool:
    """False in a process that the code has forked."""
    return getpid() == owner


def receive() -> tuple[bytes, bytes]:
    """The next message's kind and body. The kind is empty once the guest has hung up."""
    while True:
        start = unread.find(b"\n") + 1
        if start:
            kind, length = bytes(unread[:start]).split()
            end = start + int(length)
            if len(unread) >= end:
                body = bytes(unread[start:end])
                del unread[:end]
                return kind, body
        more = read(FD, 65536 if unread else 400)
        if not more:
            return b"", b""
        unread.extend(more)


def send(kind: str, *fields: str) -> None:
    global interrupted_while_sending
    if not is_owner():
        return
    body = "\0".join([f.replace("\0", "\ufffd") for f in fields]).encode("utf-8", "replace")
    rest = memoryview(b"%s %d\n%s" % (kind.encode(), len(body), body))
    with lock:
        try:
            while rest:
                rest = rest[write(FD, rest) :]
        except OSError:
            pass  # The code closed the socket, which is its right.
    if interrupted_while_sending:
        interrupted_while_sending = False
        raise KeyboardInterrupt
