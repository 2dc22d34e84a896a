"""Names the durable session of an ADK conversation, in the same way in every process.

A name is a hash of the app, the user, the ADK session and a token. The token is kept in ADK's
state, and is first derived from the conversation's first event. A new conversation that reuses an
id thus gets a new name. ADK's callers can write to its state, but no token leads to the sandbox of
another app, user or session.
"""

from __future__ import annotations

import hashlib
import json
import threading
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

# This is far more than can be awake, so only conversations that ended long ago are forgotten.
REMEMBERED_CONVERSATIONS = 100_000
Owner = tuple[str, ...]


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def session_name(owner: Owner, token: str) -> str:
    return f"adk-{_digest(*owner, token)}"


def owner_of(session: Any) -> Owner:
    """Returns the app, the user and the id of an ADK session."""
    return tuple(str(getattr(session, name, "")) for name in ("app_name", "user_id", "id"))


def tokens_in(stored: object) -> dict[str, str]:
    """Returns the tokens in a value from ADK's state, by their slots."""
    items = stored.items() if isinstance(stored, dict) else ()
    return {slot: token for slot, token in items if isinstance(token, str)}


def _agents_under(agent: Any) -> Iterator[Any]:
    yield agent
    for each in getattr(agent, "sub_agents", ()):
        yield from _agents_under(each)


def adapters_of(agent: Any) -> list[Any]:
    """Returns the parts of an agent among which its executors and environments are."""
    parts = [getattr(agent, "code_executor", None)]
    for tool in getattr(agent, "tools", ()):
        parts += getattr(tool, "__dict__", {}).values()
    return parts


def slot_of(adapter: object, agent: Any) -> str:
    """Names an executor or an environment by the first agent in the tree that has it.

    Agents that share one then share its sandbox, and agents that each have their own do not.
    """
    for each in _agents_under(getattr(agent, "root_agent", agent)):
        alike = [part for part in adapters_of(each) if isinstance(part, type(adapter))]
        for number, part in enumerate(alike):
            if part is adapter:
                return f"{each.name}/{number}"
    return f"{getattr(agent, 'name', '')}/"


class Tokens:
    """Chooses the tokens of one executor or environment. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # This has the first event and the token with which each key was last seen.
        self._latest: OrderedDict[Owner, tuple[str, str]] = OrderedDict()

    def choose(
        self, key: Owner, slot: str, session: Any, stored: dict[str, str], trusts_memory: bool
    ) -> str:
        """Returns the token in the state, or else the one last used, or else a new one.

        The last one holds only in the same conversation, unless `trusts_memory` is true. It serves
        agents that share an adapter without being in one tree, as the nodes of a workflow do.
        """
        events = getattr(session, "events", None)
        first_event = str(events[0].id) if events else ""
        with self._lock:
            last_first_event, last = self._latest.pop(key, ("", ""))
            holds = trusts_memory or last_first_event == first_event or last in stored.values()
            token = stored.get(slot) or (holds and last) or _digest(first_event, slot, *key)
            self._latest[key] = (first_event, token)
            if len(self._latest) > REMEMBERED_CONVERSATIONS:
                self._latest.popitem(last=False)
        return token

    def last_used(self, owner: Owner) -> set[str]:
        """Returns the tokens that this object has given to keys that start with `owner`."""
        with self._lock:
            return {last for key, (_, last) in self._latest.items() if key[: len(owner)] == owner}
