"""Run the code that AI agents write, in a sandbox.

with sandhost.Host() as host:
    print(host.run("print(6*7)").stdout)
"""

from . import _native
from ._generated import Action, ErrorCode
from .aio import AsyncHost, AsyncSession
from .clients import Client
from .errors import (
    AccessError,
    CapacityError,
    ConfigError,
    PathError,
    RequestError,
    SandhostError,
    SessionError,
    StoreError,
    UnavailableError,
)
from .host import Host, Session, connect
from .operation import AsyncOperation, Operation
from .remote import Server
from .results import (
    BackendReport,
    Chunk,
    Denial,
    Entry,
    Failure,
    File,
    Load,
    PoolLevel,
    Result,
    SessionInfo,
    Sweep,
    Timing,
    Usage,
)
from .snapshots import AsyncSnapshot, Snapshot
from .tools import Tool, describe_tools
from .watching import AsyncWatch, Change, Watch


def __getattr__(name: str) -> str:
    if name != "__version__":
        raise AttributeError(f"module 'sandhost' has no attribute {name!r}")
    try:
        return _native.version()
    except ImportError:
        from importlib.metadata import version

        return version("sandhost")


__all__ = [
    "AccessError",
    "Action",
    "AsyncHost",
    "AsyncOperation",
    "AsyncSession",
    "AsyncSnapshot",
    "AsyncWatch",
    "BackendReport",
    "CapacityError",
    "Change",
    "Chunk",
    "Client",
    "ConfigError",
    "Denial",
    "Entry",
    "ErrorCode",
    "Failure",
    "File",
    "Host",
    "Load",
    "Operation",
    "PathError",
    "PoolLevel",
    "RequestError",
    "Result",
    "SandhostError",
    "Server",
    "Session",
    "SessionError",
    "SessionInfo",
    "Snapshot",
    "StoreError",
    "Sweep",
    "Timing",
    "Tool",
    "UnavailableError",
    "Usage",
    "Watch",
    "connect",
    "describe_tools",
]
