"""Runs code as `python3 main.py` would."""

import _signal  # type: ignore[import-not-found]
import os
import sys

from . import channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def flush(streams: Any = ()) -> None:
    """Flushes `streams`, or by default the standard ones, and ignores any failure."""
    streams = streams or (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    for stream in streams:
        try:
            stream.flush()
        except Exception:
            continue


def flush_and_die(*_: object) -> None:
    """Handles the signal that the guest sends to stop a script, so that no output is lost."""
    flush()
    os.kill(os.getpid(), _signal.SIGKILL)


def fill_small_gaps() -> object:
    """Returns objects that take up the lone free blocks in Python's pools of numbers.

    Python allocates from the pool in which it last freed a block. If that is the pool's only one, a
    loop's every number makes the pool full and then free again, which slows the loop by a tenth.
    """
    return list(range(1 << 20, (1 << 20) + 48)), list(range(1 << 62, (1 << 62) + 48))


def become_main(name: str) -> dict[str, Any]:
    """Makes the process look as if it had been started on the file `name`. Returns its globals."""
    folder = sys.path[0] = os.getcwd()
    path = folder + "/" + name
    sys.argv[:] = [name]
    vars(sys)["orig_argv"] = [sys.executable, name]
    loader = sys.modules["_frozen_importlib_external"].SourceFileLoader("__main__", path)
    scope = vars(sys.modules["__main__"])
    scope.update(__file__=path, __cached__=None, __loader__=loader)
    return scope


def run(name: str, environment: dict[str, str], code: bytes, compiler: Any = None) -> object:
    """Runs `code` as the file `name` in `__main__`. Returns the argument for `sys.exit`."""
    if environment:
        os.environ.update(environment)
    scope = become_main(name)
    folder, path = sys.path[0], scope["__file__"]
    _signal.signal(_signal.SIGPWR, flush_and_die)
    channel.send("started")
    status: object = 0
    failure = None
    try:
        program = compiler and compiler.compile_script(code, path)
        program = program or compile(code, path, "exec", dont_inherit=True)
        _filler = fill_small_gaps()
        # Only a script that awaits at its top level, as one with async tools may, has a value.
        if coroutine := eval(program, scope):
            __import__("asyncio").run(coroutine)
    except SystemExit as leaving:
        status = leaving.code
    except BaseException as error:
        failure = error
    flush()
    if failure is not None:
        from . import errors

        errors.report_uncaught(failure, folder)
        status = 130 if isinstance(failure, KeyboardInterrupt) else 1
    if "matplotlib.pyplot" in sys.modules:
        from . import plots

        plots.show_open_figures()
    return status
