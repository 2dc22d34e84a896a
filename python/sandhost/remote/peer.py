"""Tells whether a connection on this machine's loopback comes from this process's own user.

TCP has no SO_PEERCRED, so the peer's socket is looked up in the system's table.
"""

import contextlib
import os
import socket
import struct
import sys
from collections.abc import Callable
from typing import NamedTuple

from .. import _extras

Address = tuple[str, int]

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_LOOPBACK_INDEX = 1
_NO_COOKIE = 0xFFFF_FFFF
# The answer is an nlmsghdr and an inet_diag_msg, of which the type, state, uid and inode are read.
_DIAG_ANSWER = struct.Struct("=4xH10x xB2x48x12xII")
# These TCP states are ESTABLISHED, FIN_WAIT1 and FIN_WAIT2.
_CONNECTED_STATES = (1, 4, 5)
_MAPPED_PREFIX = bytes(10) + b"\xff\xff"


class _Row(NamedTuple):
    """A socket in the kernel's table."""

    state: int
    user: int
    inode: int

    @property
    def is_open_connection(self) -> bool:
        """A socket that was closed has no inode, and shows root as its user."""
        return self.inode != 0 and self.state in _CONNECTED_STATES


def _ask_sock_diag(peer: Address, own: Address) -> _Row | None:
    """Asks the kernel for the peer's socket, which may be IPv6 with an IPv4-mapped address."""
    body = (
        struct.pack("=BB6x", socket.AF_INET, socket.IPPROTO_TCP)
        + struct.pack("!HH16s16s", peer[1], own[1], *(socket.inet_aton(a[0]) for a in (peer, own)))
        + struct.pack("=3I", _LOOPBACK_INDEX, _NO_COOKIE, _NO_COOKIE)
    )
    header = struct.pack("=IHH8x", 16 + len(body), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.settimeout(1)
            kernel.send(header + body)
            kind, *row = _DIAG_ANSWER.unpack_from(kernel.recv(4096))
    except (OSError, struct.error):
        return None
    return _Row(*row) if kind == _SOCK_DIAG_BY_FAMILY else None


def _as_listed(address: Address, prefix: bytes) -> str:
    words = struct.iter_unpack("=I", prefix + socket.inet_aton(address[0]))
    return "".join(f"{word:08X}" for (word,) in words) + f":{address[1]:04X}"


def _search_proc_net(peer: Address, own: Address) -> _Row | None:
    """Searches the whole table for the peer's socket, for a kernel that has no sock_diag."""
    for name, prefix in ("tcp", b""), ("tcp6", _MAPPED_PREFIX):
        wanted = [_as_listed(peer, prefix), _as_listed(own, prefix)]
        with contextlib.suppress(OSError), open(f"/proc/net/{name}") as table:
            for fields in map(str.split, table):
                if fields[1:3] == wanted:
                    row = _Row(int(fields[3], 16), int(fields[7]), int(fields[9]))
                    if row.is_open_connection:
                        return row
    return None


def _is_own_on_linux(peer: Address, own: Address) -> bool:
    row = _ask_sock_diag(peer, own) or _search_proc_net(peer, own)
    return row is not None and row.is_open_connection and row.user == os.geteuid()


def _is_own_elsewhere(peer: Address, own: Address) -> bool:
    """Looks for the socket in each of this user's processes, which needs no privilege."""
    import psutil  # type: ignore[import-untyped]

    def plain(address: tuple[str, int] | tuple[()]) -> Address | None:
        return (address[0].removeprefix("::ffff:"), address[1]) if address else None

    me = psutil.Process()
    user = me.username()

    def holds_it(process: psutil.Process) -> bool:
        try:
            return process.username() == user and any(
                (plain(each.laddr), plain(each.raddr)) == (peer, own)
                for each in process.net_connections("tcp")
            )
        except psutil.Error:
            return False

    return holds_it(me) or any(map(holds_it, psutil.process_iter()))


def own_user_check() -> Callable[[socket.socket], bool]:
    """Returns a test for an accepted connection, which is false whenever the user is not known.

    Raises ImportError if this system needs psutil for the test, and it is not installed.
    """
    is_own = _is_own_on_linux if sys.platform == "linux" else _is_own_elsewhere
    if is_own is _is_own_elsewhere:
        _extras.require("psutil", "remote")

    def check(connection: socket.socket) -> bool:
        try:
            peer = connection.getpeername()
            # If this end is still connected afterwards, no other connection has the same ports.
            return is_own(peer, connection.getsockname()) and connection.getpeername() == peer
        except OSError:
            return False

    return check
