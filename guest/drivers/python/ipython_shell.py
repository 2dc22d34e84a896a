"""The IPython shell that runs cells, and that libraries take for a Jupyter kernel's."""

import contextlib
import fnmatch
import functools
import os
import sys
import traceback

from IPython.core import compilerop, interactiveshell
from IPython.core.error import UsageError
from IPython.core.profiledir import ProfileDir
from traitlets import Type
from traitlets.config import Config

from . import (
    channel,
    errors,
    event_loop,
    ipython_command,
    ipython_display,
    ipython_kernel,
    ipython_state,
    script,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

IS_BEFORE_9 = sys.modules["IPython"].version_info[0] < 9
CONFIG = Config(
    HistoryManager={"hist_file": ":memory:"},
    InteractiveShell={"colors": "NoColor" if IS_BEFORE_9 else "nocolor"},
    # tqdm and others look for this section to detect a notebook.
    IPKernelApp={"name": "ipython-kernel"},
)
FUTURE_ANNOTATIONS = 1 << 24
OWN_FILES = ("<sandhost>", interactiveshell.__file__)
real_warn = interactiveshell.warn


def warn(message: Any, *arguments: Any, stacklevel: int = 1, **options: Any) -> None:
    """Drops IPython's advice on how to exit, since `sys.exit` is an ordinary way to end a cell."""
    if not str(message).startswith("To exit: "):
        real_warn(message, *arguments, stacklevel=stacklevel + 1, **options)


class Database(dict):  # type: ignore[type-arg]
    """Holds in memory what `%store` and `%bookmark` would keep in a profile's folder."""

    def keys(self, pattern: str = "*") -> Any:
        return fnmatch.filter(self, pattern)


class Compiler(compilerop.CachingCompiler):  # type: ignore[misc]
    """Names each cell as the notebook does, and keeps its lines' numbers."""

    notebook: Any = None
    # This is the name of the cell that has just begun. `%%capture` runs a cell within it.
    next_name = ""
    padding = ("", "")

    def cache(self, code: str, number: int = 0, raw_code: str = "") -> Any:
        if not self.notebook:
            return "<warm-up>"
        name = self.next_name or f"<cell {self.notebook.count}.{len(self.notebook.sources)}>"
        raw_code = raw_code or ""
        # IPython drops the empty lines at the start of a cell.
        blanks = "\n" * raw_code[: len(raw_code) - len(raw_code.lstrip())].count("\n")
        self.next_name, self.padding = "", (name, blanks)
        self._filename_map[name] = number
        return self.notebook.remember_source(blanks + code, name)

    def ast_parse(self, source: str, filename: str = "<unknown>", symbol: str = "exec") -> Any:
        blanks = self.padding[1] if filename == self.padding[0] else ""
        return super().ast_parse(blanks + source, filename, symbol)


class ZMQInteractiveShell(interactiveshell.InteractiveShell):  # type: ignore[misc]
    """Libraries detect a notebook by this class's name, its module's name or its `kernel`."""

    __module__ = "ipykernel.zmqshell"
    compiler_class = Type(Compiler)
    displayhook_class = Type(ipython_display.ResultHook)
    display_pub_class = Type(ipython_display.Publisher)
    db: Any = None

    def __init__(self, **options: Any) -> None:
        self.kernel = ipython_kernel.Kernel(self)
        self.settings = ipython_state.Settings(self)
        # This pairs each exception that IPython has shown during the cell with its traceback.
        self.shown_errors: list[tuple[BaseException, str]] | None = None
        self.has_xmode = False
        interactiveshell.warn = warn
        interactiveshell.PickleShareDB = lambda _: None
        super().__init__(**options)
        self.db = Database()
        self.loop_runner = event_loop.run
        self.loop_runner_map["asyncio"] = event_loop.run, True
        self.set_hook("show_in_pager", ipython_display.page, 99)
        self.extension_manager.load_extension("storemagic")
        ipython_kernel.add_magics(self)
        ipython_display.capture(self)
        ipython_kernel.add_modules(self)
        self.user_ns_hidden.update(self.user_ns)
        self.settings.note_start()

    def init_ipython_dir(self, _: object) -> None:
        pass

    def init_profile_dir(self, _: object) -> None:
        self.profile_dir = ProfileDir()

    def init_virtualenv(self) -> None:
        pass

    def init_completer(self) -> None:
        """Does nothing, because the completer is slow to import and is seldom used."""

    @functools.cached_property
    def Completer(self) -> Any:
        super().init_completer()
        return vars(self).get("Completer")

    def init_user_ns(self) -> None:
        """Keeps Python's own `exit`, which takes a status, and `open`, which takes fd 0."""
        super().init_user_ns()
        self.user_ns.pop("open", None)
        for scope in self.user_ns, self.user_ns_hidden:
            scope.update(exit=sys.exit, quit=sys.exit)

    def _tee(self, channel: str) -> Any:
        """Stops IPython 9 from keeping all output in memory."""
        return contextlib.nullcontext()

    def _format_exception_for_storage(self, error: BaseException) -> dict[str, Any]:
        """Stops IPython 9 from formatting a traceback that nobody will read, which is slow."""
        return {"ename": type(error).__name__, "evalue": "", "traceback": []}

    def ask_exit(self) -> None:
        raise SystemExit

    def set_next_input(self, text: str, replace: bool = False) -> None:
        """Prints what `%load` and `%recall` would put in a new cell."""
        print(text)

    def system(self, command: str) -> None:
        status = ipython_command.run(self.var_expand(command, depth=1))
        self.user_ns["_exit_code"] = status
        if status and getattr(self, "system_raise_on_error", False):
            raise sys.modules["subprocess"].CalledProcessError(status, command)

    def enable_gui(self, gui: str | None = None) -> None:
        if gui not in (None, "inline", "asyncio"):
            raise UsageError(f"a sandbox has no screen for '{gui}'; use %matplotlib inline")

    def enable_matplotlib(self, gui: str | None = None) -> Any:
        if gui in ("notebook", "nbagg", "widget", "ipympl"):
            channel.send("warning", f"%matplotlib {gui} needs a browser, so figures are inline")
            gui = None
        return super().enable_matplotlib("inline" if gui in (None, "auto") else gui)

    def run_line_magic(self, magic_name: str, line: str, _stack_depth: int = 1) -> Any:
        # A magic looks for local variables in the frame that is this far up.
        with self.settings.recording(magic_name, line):
            result = super().run_line_magic(magic_name, line, _stack_depth + 1)
        self.has_xmode |= magic_name == "xmode"
        return result

    def format_error(self, error: BaseException) -> str:
        """Returns Python's own traceback, or IPython's if `%xmode` has asked for that."""
        if self.has_xmode:
            with contextlib.suppress(Exception):
                errors.keep_frames(error, lambda name: name not in OWN_FILES)
                printer = self.InteractiveTB
                parts = printer.structured_traceback(type(error), error, error.__traceback__)
                return f"{printer.stb2text(parts)}\n"
        return errors.format_from_cell(error, self.compile.notebook.folder)

    def showtraceback(self, exc_tuple: Any = None, *_: object, **__: object) -> None:
        """Notes an exception. It is printed only if it turns out not to have ended the cell."""
        try:
            _kind, error, frames = self._get_exc_info(exc_tuple)
        except ValueError:
            return print("No traceback available to show.", file=sys.stderr)
        # Before IPython 9, a cell would succeed although the code under `%time` had failed.
        if IS_BEFORE_9 and sys._getframe(1).f_code.co_name == "time":
            raise error
        if isinstance(error, MemoryError):
            traceback.clear_frames(frames)  # IPython keeps the last exception, for %debug.
        if ipython_display.note_failure(self, error, frames):
            return None
        if self.shown_errors is None:
            return print(end=self.format_error(error), file=sys.stderr)
        self.shown_errors.append((error, self.format_error(error)))
        if self.call_pdb:
            self.debugger(force=True)
        return None

    def showsyntaxerror(self, *_: object, **__: object) -> None:
        self.showtraceback()

    def warm_up(self) -> None:
        """Does what a first cell would, and leaves no trace of it."""
        self.run_cell("pass")
        self.display_formatter.format([1])

    def attach(self, notebook: Any) -> None:
        """Joins the shell to a session. It may have been made in a template, in other folders."""
        self.compile.notebook = notebook
        self.history_manager.dir_hist[:] = [type(self.history_manager.dir_hist[0])(os.getcwd())]

    def execute(self, source: str, name: str) -> None:
        """Runs a cell, and raises its exception."""
        notebook, hook = self.compile.notebook, self.displayhook
        self.compile.flags |= notebook.flags & FUTURE_ANNOTATIONS
        self.compile.next_name = name
        shown = self.shown_errors = []
        error = hook.failure = None
        try:
            result = self.run_cell(source, store_history=True)
            causes = result.error_before_exec, result.error_in_exec, hook.failure
            error = next((each for each in causes if each is not None), None)
        finally:
            self.shown_errors = hook.failure = None
            notebook.flags |= self.compile.flags & FUTURE_ANNOTATIONS
            notebook.values = [hook._, hook.__, hook.___]
            ipython_command.end_script_thread(self)
        for each, text in shown:
            if each is error:
                notebook.traceback = text
            elif not isinstance(error, KeyboardInterrupt):  # That cancels a cell which awaits.
                script.flush()
                print(end=text, file=sys.stderr)
        if error is not None:
            raise error
