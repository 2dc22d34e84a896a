"""Keeps the hosts of an eval open from its first task to its end, so that samples share pools."""

from ..aio import AsyncHost
from .config import SandhostConfig

_hosts: dict[SandhostConfig, AsyncHost] = {}


def host_for(config: SandhostConfig) -> AsyncHost:
    """Returns the host for a config, which it opens unless another config has the same one."""
    if config not in _hosts:
        same = (
            host
            for other, host in _hosts.items()
            if other.host_settings() == config.host_settings()
        )
        _hosts[config] = next(same, None) or config.open_host()
    return _hosts[config]


async def release_host(config: SandhostConfig) -> None:
    """Closes the config's host, unless another config still has it."""
    host = _hosts.pop(config, None)
    if host and host not in _hosts.values():
        await host.close()
