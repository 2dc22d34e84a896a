"""Client, which says who an action is for when one host serves many."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class Client:
    """A party with its own sessions and quotas. `host.for_client` runs actions for one.

    Clients cannot see each other's sessions, and they share the host's queue fairly.
    """

    name: str
    _: KW_ONLY
    # The backends that the client may use. None allows all that the config mentions.
    backends: Sequence[str] | None = None
    # The most runs and commands that the client may have at once. More wait in the queue.
    concurrency: int | None = None
    # The most sessions that the client may have awake.
    max_sessions: int | None = None
    # A host's only client may also use the part of each total that is kept for other clients.
    is_only_client: bool = False
    # An admin may list and delete every client's sessions and snapshots, but not use them.
    admin: bool = False
