"""Imports modules before a request arrives, and knows which requests that would affect."""

import builtins
import os
import sys

from . import channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Python, the dynamic loader or the C library reads these variables once, at start-up.
START_UP_PREFIXES = ("PYTHON", "LD_", "LC_", "MALLOC_", "GLIBC_", "_PYTHON", "__PYVENV", "OPENSSL_")
START_UP_NAMES = {"LANG", "LANGUAGE", "LOCPATH", "TZ", "TZDIR", "HOME", "TMPDIR"}
# The top-level names of the modules that preloading brought in.
preloaded: set[str] = set()
# The template stores the result of `loaded_files` here, so that a fork need not touch every module.
template_files = ""
# In a list of modules to preload, this asks for IPython's shell. In the list of loaded files, it says
# that there is an IPython to ask for. The host's template_slot.hpp has these markers too.
NOTEBOOK = "+notebook"
# In a list of modules, this precedes the imports with which the template's scripts will begin.
IMPORTS = "+imports"
# In the list of loaded files, this precedes the bytes of memory that the template holds.
MEMORY = "+memory "
is_for_cells = False
# This is the module `import_ahead` if the template has made such imports.
imported_ahead: Any = None


def describe_failure(name: str, why: str) -> str:
    """Returns the message for a module that cannot be preloaded."""
    return (
        f"cannot preload '{name}': {why}. Install it for {sys.executable}, "
        "or take it out of `preload`"
    )


def load(names: list[str]) -> str:
    """Imports the modules. Returns why one of them failed, or an empty string."""
    missing = [name for name in names if name not in sys.modules]
    if not missing:
        return ""
    before = set(sys.modules)
    for name in missing:
        try:
            builtins.__import__(name)
        except BaseException as error:
            return describe_failure(name, f"{type(error).__name__}: {error}")
    preloaded.update(name.partition(".")[0] for name in set(sys.modules) - before)
    # Python has cached that the workspace is empty, and must look again once it has files.
    sys.path_importer_cache.pop(os.getcwd(), None)
    return ""


def loaded_files() -> str:
    """Lists, one to a line, the paths whose change would make this interpreter out of date."""
    paths = list(sys.path)
    for module in list(sys.modules.values()):
        if issubclass(type(module), type(sys)):
            # Plain attribute access would make a lazy module load.
            paths.append(object.__getattribute__(module, "__dict__").get("__file__"))
    return "\n".join(path for path in paths if isinstance(path, str)) + "\n"


def find(names: list[str]) -> None:
    """Exits with the failure that `load` would give if a module is not installed.

    Nothing is imported, so a cold start is not slowed.
    """
    for name in names:
        top = name.partition(".")[0]
        if not any(finder.find_spec(top, None) for finder in sys.meta_path):
            channel.send(
                "failed", describe_failure(name, f"ModuleNotFoundError: No module named '{top}'")
            )
            os._exit(1)


def prepare(package: Any, forked: bool, names: list[str]) -> None:
    """Handles the `preload` message, and answers with `ready` or `failed`."""
    failure = load(names)
    if failure:
        channel.send("failed", failure)
        return
    package.script.flush()
    if forked and not is_for_cells:
        package.template.warm_up(package)
    channel.send("ready", template_files or loaded_files())


def can_serve(environment: dict[str, str] | None) -> bool:
    """Returns whether this warm interpreter would run the request as a new one would.

    It would not if the request sets a variable that is read at start-up, or if a file in the
    workspace shadows a preloaded module. `environment` is a script's, and is None for a cell.
    """
    if is_for_cells and environment is not None:
        return False
    if imported_ahead and (environment != {} or not imported_ahead.begin_script()):
        return False
    if preloaded:
        # Any variable might be one that a preloaded module reads as it is imported.
        names = (entry.partition(".") for entry in os.listdir("."))
        return not environment and not any(
            stem in preloaded and suffix.rpartition(".")[2] in ("", "py", "pyc", "so")
            for stem, _, suffix in names
        )
    return not any(
        n in START_UP_NAMES or n.startswith(START_UP_PREFIXES) for n in environment or ()
    )
