"""Starts a step in the sandbox, where sandhost's package is not installed.

Each cell runs this file and calls `start`. The cell's input has the step, and the other modules.
"""

import builtins
import json
import sys
import types
from typing import Any

_PACKAGE = "_sandhost_smolagents"


def _load(sources: "dict[str, str]") -> Any:
    package = sys.modules[_PACKAGE] = types.ModuleType(_PACKAGE)
    try:
        for name, source in sources.items():
            module = sys.modules[f"{_PACKAGE}.{name}"] = types.ModuleType(f"{_PACKAGE}.{name}")
            module.__package__ = _PACKAGE
            exec(compile(source, f"<{name}>", "exec", dont_inherit=True), vars(module))
            setattr(package, name, module)
    finally:
        # A saved session would try to import a listed module again. It copies one that is not.
        for name in [each for each in sys.modules if each.startswith(_PACKAGE)]:
            del sys.modules[name]
    return package


def start() -> None:
    request = json.load(sys.stdin)
    if _PACKAGE not in vars(builtins):
        vars(builtins)[_PACKAGE] = _load(request["modules"])
    vars(builtins)[_PACKAGE].sandbox_step.run(request)
