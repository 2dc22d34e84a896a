"""The CPU architectures that an image can have, by the names that Debian and OCI share."""

import platform

ARCHITECTURES = ("amd64", "arm64")
# A manifest that names no architecture stands for this one.
UNSTATED = "amd64"


def canonical(name: str) -> str:
    """Translates the kernel's name for an architecture, and returns any other name as it is."""
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(name, name)


def native() -> str:
    """Returns this machine's architecture."""
    return canonical(platform.machine())
