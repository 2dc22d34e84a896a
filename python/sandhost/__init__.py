"""Run the code that AI agents write, in a sandbox.

with sandhost.Host() as host:
    print(host.run("print(6*7)").stdout)
"""

from ._native import version as _version
from .aio import AsyncHost, AsyncSession
from .errors import (
    CapacityError,
    ConfigError,
    PathError,
    RequestError,
    SandhostError,
    SessionError,
    UnavailableError,
)
from .host import Host, Session
from .operation import AsyncOperation, Operation
from .results import BackendReport, Chunk, Denial, Entry, Failure, File, Result

__version__: str = _version()

__all__ = [
    "AsyncHost",
    "AsyncOperation",
    "AsyncSession",
    "BackendReport",
    "CapacityError",
    "Chunk",
    "ConfigError",
    "Denial",
    "Entry",
    "Failure",
    "File",
    "Host",
    "Operation",
    "PathError",
    "RequestError",
    "Result",
    "SandhostError",
    "Session",
    "SessionError",
    "UnavailableError",
]
