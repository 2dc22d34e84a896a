"""The client of `sandhost serve`.

This package never loads the native library, and imports grpcio only when it connects.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

from .._schema import PathLike


@dataclass(frozen=True)
class Server:
    """Where a server is, and how to prove who you are. Give it wherever a `config` is taken.

    `address` is unix:PATH or HOST:PORT, or a list with one for each replica. It defaults to where
    `sandhost serve` listens. `token` defaults to $SANDHOST_TOKEN. `tls` is on unless the address is
    a socket or loopback and no certificate is named. `ca`, `certificate` and `key` are PEM files.
    """

    address: str | Sequence[str] | None = None
    _: KW_ONLY
    token: str | None = field(default=None, repr=False)
    tls: bool | None = None
    ca: PathLike | None = None
    certificate: PathLike | None = None
    key: PathLike | None = None
    # The name in the server's certificate, if it is not the address's host.
    server_name: str | None = None
