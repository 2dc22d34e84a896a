"""The host's side of the values that cross. An object that cannot cross stays here."""

import secrets
from typing import Any

from smolagents import AgentAudio

from . import values


class _Token:
    """Stands for a handle's object while a value is unpacked."""


class HostValues:
    """Packs values for one sandbox, and keeps each object for which it has given out a handle."""

    def __init__(self) -> None:
        self._objects: dict[str, object] = {}
        self._prefix = secrets.token_hex(8)

    def pack(self, value: object) -> Any:
        return values.pack(value, self._pack_other)

    def _pack_other(self, value: object) -> Any:
        # An AgentAudio is a str, but its text is not its sound.
        if not isinstance(value, AgentAudio) and (plain := values.plain_base(value)) is not None:
            return plain
        key = f"{self._prefix}-{id(value)}"
        self._objects[key] = value
        return {"$handle": [key, type(value).__name__, self.pack(values.public_fields(value))]}

    def unpack(self, packed: object) -> Any:
        """Returns the value that the sandbox has packed. Raises TypeError if that cannot be."""
        try:
            return self._unpack(packed)
        except ImportError as error:
            raise TypeError(
                f"the value needs {error.name}, which is not installed outside the sandbox; "
                "convert it to lists or dicts"
            ) from None
        except Exception as error:
            raise TypeError(
                f"the value cannot be read outside the sandbox: {error!s:.500}"
            ) from None

    def _unpack(self, packed: object) -> Any:
        # A handle is an inert token until the end. A forged value could otherwise have its object
        # read, by giving it to `tuple` or to pandas.
        keys: dict[_Token, str] = {}

        def make_token(key: str) -> _Token:
            if key not in self._objects:
                raise ValueError("the object that it stands for is gone")
            keys[token := _Token()] = key
            return token

        def resolve(value: Any) -> Any:
            kind = type(value)
            if kind is _Token:
                return self._objects[keys.pop(value)]
            if kind is dict:
                return {resolve(key): resolve(each) for key, each in value.items()}
            return kind(map(resolve, value)) if kind in (list, tuple, set, frozenset) else value

        value = values.Unpacker({"handle": make_token}).unpack(packed)
        value = resolve(value) if keys else value
        if keys:
            raise ValueError("an object that stays there can be in a list or a dict, but no array")
        return value
