"""Imports IPython and makes the session's shell."""

import sys

from . import hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TERMINAL_MODULE = "IPython.terminal.embed"


def embed(**options: Any) -> Any:
    """Stands in for `IPython.embed` until it is called."""
    __import__(TERMINAL_MODULE)
    return sys.modules[TERMINAL_MODULE].embed(**options)


def import_ipython() -> None:
    """Imports IPython without its terminal, which before IPython 9 is over half of the cost."""
    hooks.import_hooks.pop("IPython.core.display_functions", None)
    if "IPython" in sys.modules:
        return
    stand_in = sys.modules[TERMINAL_MODULE] = type(sys)(TERMINAL_MODULE)
    vars(stand_in)["embed"] = embed
    try:
        __import__("IPython")
    finally:
        del sys.modules[TERMINAL_MODULE]
    # IPython 8 opens this file and never uses it, and a template may hold no open file.
    if unused := vars(sys.modules.get("IPython.utils.io", sys)).get("devnull"):
        unused.close()


def start() -> Any:
    """Returns the shell. Its module `__main__` replaces the present one."""
    # IPython imports much as it first runs, and no file in the workspace may shadow any of that.
    main, users_path, sys.path = (
        sys.modules["__main__"],
        sys.path,
        [each for each in sys.path if each],
    )
    try:
        import_ipython()
        __import__("IPython.core.magics.execution")
        from . import ipython_shell

        shell = ipython_shell.ZMQInteractiveShell.instance(config=ipython_shell.CONFIG)
        shell.warm_up()
        return shell
    except BaseException:
        sys.modules["__main__"] = main
        raise
    finally:
        sys.path = users_path
