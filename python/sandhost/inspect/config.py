"""SandhostConfig, the settings of a task's or a sample's sandbox."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, field_serializer, field_validator

from .._actions import to_json
from .._base import BaseHost
from .._generated import ErrorCode
from ..aio import AsyncHost
from ..errors import make_error
from ..remote import Server

# In a log, a mapping with one of these keys stands for a Server or for a view.
_SERVER_KEY, _VIEW_KEY = "$server", "$view"


class SandhostConfig(BaseModel):
    """The first four fields are the arguments of Host, and the others are those of a session.

    Inspect writes them in its log, and reads them from there for a retry.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    config: Any = None
    backend: str | None = None
    options: dict[str, Any] | None = None
    policy: Path | None = None
    image: str | None = None
    limits: dict[str, int | float | str] | None = None
    labels: dict[str, str] | None = None

    @field_validator("config")
    @classmethod
    def _read_config(cls, config: object) -> object:
        if isinstance(config, Mapping):
            return Server(**config[_SERVER_KEY]) if _SERVER_KEY in config else dict(config)
        if isinstance(config, os.PathLike):
            return os.fspath(config)
        if config is None or isinstance(config, (str, Server, BaseHost)):
            return config
        raise ValueError("it must be a path, a mapping, a Server, or a view from `for_client`")

    @field_serializer("config")
    def _write_config(self, config: object) -> object:
        if isinstance(config, Server):
            config = {_SERVER_KEY: dataclasses.asdict(dataclasses.replace(config, token=None))}
        elif isinstance(config, BaseHost):
            config = {_VIEW_KEY: config.client and config.client.name}
        return json.loads(to_json(config))

    def __hash__(self) -> int:
        # Inspect keeps configs in sets, and the default hash would fail on a dict.
        return hash((self.backend, self.policy, self.image))

    def host_settings(self) -> tuple[object, ...]:
        """Returns what must be equal for two configs to share a host."""
        return self.config, self.backend, self.options, self.policy

    def open_host(self) -> AsyncHost:
        if isinstance(self.config, dict) and _VIEW_KEY in self.config:
            raise make_error(
                ErrorCode.BAD_CONFIG,
                "this sandbox was a view of a host, which a log cannot hold; run the task again "
                "with `eval` or `eval_set`, and give it the view",
            )
        return AsyncHost(
            self.config, backend=self.backend, options=self.options, policy=self.policy
        )


def as_config(given: BaseModel | str | None) -> SandhostConfig:
    """Returns the settings for what Inspect passes as a sandbox's config."""
    if isinstance(given, SandhostConfig):
        return given
    if isinstance(given, BaseModel):
        raise make_error(
            ErrorCode.BAD_CONFIG,
            f"the sandbox `sandhost` takes a config file or a SandhostConfig, not a {type(given).__name__}",
        )
    return SandhostConfig(config=given)
