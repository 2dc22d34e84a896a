"""Stands in for ipykernel, whose presence is how many libraries detect a notebook.

They look for `ipykernel` or `ipykernel.zmqshell` in sys.modules, or for the shell's `kernel`. The real
package is slow to import and need not be installed, so it is imported only if something uses it.
"""

import builtins
import sys
from importlib.machinery import ModuleSpec

from IPython.core.error import UsageError

from . import channel, display

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# These are the answers where ipykernel is not installed. ipywidgets asks for the version.
FALLBACKS = {"version_info": (6, 29, 0), "__version__": "6.29.0", "__path__": []}


class Kernel:
    """Has the parts of a kernel that libraries use. There is no front end to talk to."""

    def __init__(self, shell: Any) -> None:
        self.shell = shell

    def get_parent(self, *_: object) -> dict[str, Any]:
        return {}

    @property
    def comm_manager(self) -> Any:
        try:
            return builtins.__import__("comm").get_comm_manager()
        except ImportError as error:
            raise AttributeError(error) from None


def add_module(name: str, **attributes: object) -> Any:
    """Adds a module that gives way to the real one when any other attribute is asked of it."""

    def find(attribute: str) -> object:
        # The import system asks even a plain module for its `__path__`.
        if attribute.startswith("_") and ("." in name or attribute not in FALLBACKS):
            raise AttributeError(attribute)
        if sys.modules.get(name) is module:
            del sys.modules[name]
        try:
            builtins.__import__(name)
        except ImportError as error:
            sys.modules[name] = module
            if attribute in FALLBACKS:
                return FALLBACKS[attribute]
            raise AttributeError(f"{name}.{attribute} is not available: {error}") from None
        vars(sys.modules[name]).update(attributes)
        return getattr(sys.modules[name], attribute)

    module = sys.modules[name] = type(sys)(name)
    vars(module).update(attributes, __getattr__=find, __spec__=ModuleSpec(name, None))
    return module


def autosave(line: str) -> None:
    channel.send("warning", f"%autosave {line} has no effect, since a session has no notebook file")


def clear(_: str) -> None:
    display.clear_output()


def edit(_: str) -> None:
    raise UsageError("a session has no editor; use %%writefile")


def add_magics(shell: Any) -> None:
    """Adds those of ipykernel's own magics that notebooks use."""
    for magic in autosave, clear, edit:
        shell.register_magic_function(magic)
    for name, command in ("less", "cat"), ("more", "cat"), ("man", "man"):
        shell.alias_manager.soft_define_alias(name, command)


def add_modules(shell: Any) -> None:
    if "ipykernel" not in sys.modules:
        inner = add_module("ipykernel.zmqshell", ZMQInteractiveShell=type(shell))
        add_module("ipykernel", zmqshell=inner)
