"""Names the extra to install when a package is missing."""

import importlib


def require(module: str, extra: str) -> None:
    """Imports `module`, or raises an ImportError that says to install sandhost[extra]."""
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs a package that is not installed, or is too old ({error}); "
            f"run: pip install 'sandhost[{extra}]'"
        ) from error
