"""Loads modules ahead of a request, and knows which requests that would change."""

import builtins
import os
import sys

from . import channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

START_UP_PREFIXES = ("PYTHON", "LD_", "LC_", "MALLOC_", "GLIBC_", "_PYTHON", "__PYVENV", "OPENSSL_")
START_UP_NAMES = {"LANG", "LANGUAGE", "LOCPATH", "TZ", "TZDIR", "HOME", "TMPDIR"}
preloaded: set[str] = set()
# What `loaded_files` gave in the template, which spares each fork from touching every module.
templates_files = ""


def explain(name: str, why: str) -> str:
    return (
        f"cannot preload '{name}': {why}. Install it for {sys.executable}, "
        "or take it out of `preload`"
    )


def load(names: list[str]) -> str:
    """Returns why a module failed to load, or nothing."""
    missing = [name for name in names if name not in sys.modules]
    if not missing:
        return ""
    before = set(sys.modules)
    for name in missing:
        try:
            builtins.__import__(name)
        except BaseException as error:
            return explain(name, f"{type(error).__name__}: {error}")
    preloaded.update(name.partition(".")[0] for name in set(sys.modules) - before)
    # The workspace is empty now, and must be looked at again when it is not.
    sys.path_importer_cache.pop(os.getcwd(), None)
    return ""


def loaded_files() -> str:
    """A line for each path whose change would make this interpreter differ from a new one."""
    paths = list(sys.path)
    for module in list(sys.modules.values()):
        if issubclass(type(module), type(sys)):
            # Plain attribute access would make a lazy module load.
            paths.append(object.__getattribute__(module, "__dict__").get("__file__"))
    return "\n".join(path for path in paths if isinstance(path, str)) + "\n"


def find(names: list[str]) -> None:
    """Fails as `load` would for a module that is not installed, without the wait."""
    for name in names:
        top = name.partition(".")[0]
        if not any(finder.find_spec(top, None) for finder in sys.meta_path):
            channel.send("failed", explain(name, f"ModuleNotFoundError: No module named '{top}'"))
            os._exit(1)


def prepare(package: Any, forked: bool, names: list[str]) -> None:
    failure = load(names)
    if failure:
        channel.send("failed", failure)
        return
    package.script.flush()
    if forked:
        package.template.rehearse(package)
    channel.send("ready", templates_files or loaded_files())


def can_honour(environment: dict[str, str]) -> bool:
    if preloaded:
        # Any variable might be one that a preloaded module reads as it is imported.
        names = (entry.partition(".") for entry in os.listdir("."))
        return not environment and not any(
            stem in preloaded and suffix.rpartition(".")[2] in ("", "py", "pyc", "so")
            for stem, _, suffix in names
        )
    return not any(n in START_UP_NAMES or n.startswith(START_UP_PREFIXES) for n in environment)
