"""Carries the settings that notebooks commonly make in libraries, such as a style for plots.

A module's own state is otherwise not saved, because a restore imports the module again.
"""

import builtins
import sys

from . import state_stream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def pandas_options(pandas: Any) -> Any:
    config = pandas._config.config
    defaults = {key: option.defval for key, option in config._registered_options.items()}
    defaults["display.max_columns"] = 20  # cell.py sets this one.
    changed = {}
    for key, default in defaults.items():
        value = config._global_config
        for part in key.split("."):
            value = value[part]
        if value != default:
            changed[key] = value
    return changed


def plot_style(matplotlib: Any) -> Any:
    first, now = (dict(dict.items(each)) for each in (matplotlib.rcParamsOrig, matplotlib.rcParams))
    return {
        key: value for key, value in now.items() if key != "backend" and value != first.get(key)
    }


def print_options(numpy: Any) -> Any:
    defaults = {"precision": 8, "threshold": 1000, "edgeitems": 3, "linewidth": 75, "sign": "-"}
    defaults.update(suppress=False, floatmode="maxprec")
    now = numpy.get_printoptions()
    return {key: now[key] for key, default in defaults.items() if now[key] != default}


def decimal_context(decimal: Any) -> Any:
    now, first = decimal.getcontext(), decimal.DefaultContext
    parts = ("prec", "rounding", "Emin", "Emax", "traps")
    return None if all(getattr(now, part) == getattr(first, part) for part in parts) else now


def warning_filters(warnings: Any) -> Any:
    """Returns the filters. A library adds those for its own categories when it is imported."""
    return [each for each in warnings.filters if each[2].__module__ == "builtins"]


def set_warning_filters(warnings: Any, filters: Any) -> None:
    warnings.filters[:] = filters + [each for each in warnings.filters if each not in filters]
    warnings._filters_mutated()


def describe_handler(logging: Any, handler: Any) -> Any:
    """Returns a handler's destination, level and format, or None if it is not of a plain kind."""
    if type(handler) is logging.FileHandler:
        # Python 3.10 and later call the default encoding "locale", which earlier ones do not know.
        encoding = None if handler.encoding == "locale" else handler.encoding
        destination = handler.baseFilename, encoding
    elif type(handler) is logging.StreamHandler and handler.stream in (sys.stdout, sys.stderr):
        destination = "stdout" if handler.stream is sys.stdout else "stderr", None
    else:
        return None
    return *destination, handler.level, handler.formatter


def loggers(logging: Any) -> Any:
    """Maps the name of each logger that has been set up to its settings. The root's is empty."""
    named = {"": logging.root, **logging.root.manager.loggerDict}
    found = {}
    for name, logger in named.items():
        if not isinstance(logger, logging.Logger):
            continue
        own = [each for each in logger.handlers if type(each) is not logging.NullHandler]
        level = logging.NOTSET if name else logging.WARNING
        if own or logger.level != level or logger.disabled or not logger.propagate:
            handlers = [describe_handler(logging, each) or type(each).__name__ for each in own]
            found[name] = logger.level, logger.disabled, logger.propagate, handlers
    return found


def set_loggers(logging: Any, found: dict[str, Any]) -> None:
    """Sets the loggers up again. A library that has just been imported may have done so already."""
    from . import state_process

    lacking = []
    for name, (level, disabled, propagate, handlers) in found.items():
        logger = logging.getLogger(name)
        logger.setLevel(level)
        logger.disabled, logger.propagate = disabled, propagate
        present = [
            (describe_handler(logging, each) or [type(each).__name__])[0]
            for each in logger.handlers
        ]
        for described in handlers:
            if isinstance(described, str):
                if described not in present:
                    lacking.append(f"the {described} of '{name or 'root'}'")
                continue
            place, encoding, threshold, formatter = described
            if place in ("stdout", "stderr"):
                handler = logging.StreamHandler(getattr(sys, place))
            else:
                place = state_process.rebase(place)
                handler = logging.FileHandler(place, encoding=encoding, delay=True)
            handler.setLevel(threshold)
            handler.setFormatter(formatter)
            if place not in present:
                logger.addHandler(handler)
    if lacking:
        raise ValueError("only plain streams and files are kept, and not " + ", ".join(lacking))


# Maps a module to a function that returns its changed settings, and one that applies them.
SETTINGS: dict[str, Any] = {
    "pandas": (pandas_options, lambda module, new: [module.set_option(*x) for x in new.items()]),
    "matplotlib": (plot_style, lambda module, new: module.rcParams.update(new)),
    "numpy": (print_options, lambda module, new: module.set_printoptions(**new)),
    "decimal": (decimal_context, lambda module, new: module.setcontext(new)),
    "warnings": (warning_filters, set_warning_filters),
    "logging": (loggers, set_loggers),
}


def capture() -> dict[str, Any]:
    """Returns each loaded library's changed settings. They are saved as variables are."""
    found = {}
    for name, (read, _) in SETTINGS.items():
        try:
            if name in sys.modules and (changed := read(sys.modules[name])):
                found[name] = changed
        except Exception:
            continue  # This is the code's own module of that name, or an unknown version.
    return found


def apply(found: dict[str, Any]) -> list[str]:
    """Applies what `capture` returned, and returns any warnings."""
    warnings = []
    for name, changed in found.items():
        try:
            builtins.__import__(name)
            SETTINGS[name][1](sys.modules[name], changed)
        except Exception as error:
            reason = state_stream.describe(error)
            warnings.append(f"the settings of {name} were not restored: {reason}")
    return warnings
