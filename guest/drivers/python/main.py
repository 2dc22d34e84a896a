"""The driver's main loop, which acts on the guest's messages."""

import os
import posix
import sys

from . import channel, hooks, quick_exit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def begin_run(body: bytes) -> tuple[str, dict[str, str], bytes]:
    """Parses a `script` or `cell` message, and applies its output limit.

    Returns the path, the environment and the code.
    """
    output_limit, path, count, rest = body.split(b"\0", 3)
    hooks.begin_output(int(output_limit))
    *entries, code = rest.split(b"\0", int(count))
    return os.fsdecode(path), dict(os.fsdecode(entry).split("=", 1) for entry in entries), code


def serve(package: Any) -> None:
    """Serves the guest until a script has run or the guest hangs up."""
    # The command line that started the driver left these two names in `__main__`.
    del sys.modules["__main__"].f, sys.modules["__main__"].p
    hooks.after_import("matplotlib.pyplot", lambda module: package.plots.capture(module))
    hooks.after_import(
        "plotly.io._renderers", lambda module: package.display.capture_plotly(module)
    )
    hooks.after_import("PIL.Image", lambda module: package.display.capture_pil(module))
    hooks.after_import(
        "IPython.core.display_functions", lambda module: package.display.capture_ipython(module)
    )
    mode = sys.argv[1:2]
    forked = is_warm = bool(mode)
    if mode == ["--template"]:
        package.template.serve_forks(package, sys.argv[2:])
    channel.attach()
    if mode == ["--snapshot"]:
        package.template.prepare_snapshot(package, sys.argv[2:])

    is_notebook = False
    tool_folder = ""
    while True:
        if is_notebook:
            package.event_loop.run_until_message()
        kind, body = channel.receive()
        if kind in (b"script", b"cell"):
            path, environment, code = begin_run(body)
            if is_warm and not package.preload.can_serve(
                environment if kind == b"script" else None
            ):
                channel.send("declined")
            elif kind == b"cell":
                is_warm, is_notebook = False, True
                # posix.environ is the dict behind os.environ, in which a miss costs two exceptions.
                if b"HTTPS_PROXY" in posix.environ:
                    package.threads.begin_cell()
                if tool_folder:
                    # The shell replaces `__main__` when it starts, and some tools are put there.
                    package.cell.open_notebook()
                    package.tools.install(tool_folder)
                package.cell.run(path, environment, code.decode("utf-8", "replace"))
                if tool_folder:
                    package.tools.remove()
                    tool_folder = ""
            else:
                compiler = None if is_warm or package.has_compiled() else package.quick_compile
                if tool_folder:
                    package.tools.install(tool_folder)
                    compiler = package.tools
                status = package.script.run(path, environment, code, compiler)
                if forked:
                    package.template.finish(status)
                quick_exit.exit_if_unobserved(status)
                raise SystemExit(status)
        elif kind == b"tools":
            tool_folder = os.fsdecode(body)
        elif kind == b"save":
            if obstacle := package.cell.obstacle_to_saving():
                channel.send("failed", obstacle)
                continue
            with channel.lock:
                package.state_fork.save_in_background(package.cell.open_notebook(), body)
        elif kind == b"restore":
            if is_warm and not package.preload.can_serve(None):
                channel.send("declined")
            else:
                is_warm, is_notebook = False, True
                package.state_restore.restore(package.cell.open_notebook(), body)
        elif kind == b"preload":
            is_warm = True
            package.preload.prepare(package, forked, body.decode().replace("\0", " ").split())
        elif kind == b"reseed":
            package.template.reseed_copy()
        elif kind == b"find":
            package.preload.find(body.decode().split("\0"))
        else:
            os._exit(0)
