"""Runs code as a notebook cell: in IPython if it is installed, or else in a small imitation."""

import _ast
import _signal  # type: ignore[import-not-found]
import builtins
import os
import posix
import sys

from . import channel, display, errors, event_loop, hooks, script

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

# These are flags of a code object: CO_COROUTINE and CO_FUTURE_ANNOTATIONS.
IS_COROUTINE = 0x80
FUTURE_ANNOTATIONS = 1 << 24


class Notebook:
    """The state that a session's cells share."""

    def __init__(self) -> None:
        self.shell = load_shell()
        self.folder = os.getcwd()
        self.scope = vars(sys.modules["__main__"])
        self.count = 0
        self.sources: dict[str, Any] = {}
        # This holds the Python that ran in place of each cell that has magics.
        self.translations: dict[str, str] = {}
        # A save holds only what differs from these three.
        self.first_environment = dict(posix.environ)
        self.last_first_module = next(reversed(sys.modules))
        self.first_path = sys.path[:]
        # This holds the values that the current cell's own environment hides.
        self.hidden_environment: dict[str, str | None] = {}
        # These undo what that environment has done.
        self.undo_steps: list[Callable[[], object]] = []
        # The shell leaves the traceback of a cell's exception here.
        self.traceback = ""
        self.flags = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self.interruptible = False
        self.values: list[object] = ["", "", ""]
        self.scope.update(_="", __="", ___="")
        sys.argv[:] = [""]
        if self.shell:
            self.shell.attach(self)
        else:
            vars(builtins)["display"] = display.display
        hooks.after_import("asyncio", event_loop.capture)
        hooks.urgent_handler = self.attend
        _signal.signal(_signal.SIGURG, self.attend)
        # Tracebacks and inspect.getsource look for a cell's text in linecache.
        hooks.after_import("linecache", lambda module: module.cache.update(self.sources))
        # Pandas chooses this setting itself when it detects a notebook.
        hooks.after_import("pandas", lambda module: module.set_option("display.max_columns", 20))

    def interrupt(self, *_: object) -> None:
        """Handles SIGINT. It is ignored between cells, and deferred while a message is sent."""
        if not self.interruptible:
            return
        if channel.lock.locked():
            channel.interrupted_while_sending = True
            return
        raise KeyboardInterrupt

    def attend(self, _: int, frame: Any) -> None:
        """Handles SIGURG.

        The guest sends it to have output flushed, to ask for a save while a cell runs, and to end a
        blocking call that an interrupt has missed.
        """
        hooks.end_buffering()
        if not (self.interruptible and channel.is_owner() and channel.lock.acquire(False)):
            return
        # While the lock is held, other threads send nothing and an interrupt is deferred.
        try:
            if channel.has_waiting(b"save") and not obstacle_to_saving():
                from . import state_fork

                state_fork.save_during_cell(self, frame)
        finally:
            channel.lock.release()
        if channel.interrupted_while_sending:
            channel.interrupted_while_sending = False
            raise KeyboardInterrupt

    def remember_source(self, source: str, name: str) -> str:
        """Stores a cell's text for tracebacks, under the file name that they show."""
        self.sources[name] = (len(source), None, (source + "\n").splitlines(True), name)
        getattr(sys.modules.get("linecache"), "cache", {})[name] = self.sources[name]
        return name

    def parse(self, source: str, name: str) -> Any:
        return compile(source, name, "exec", self.flags | _ast.PyCF_ONLY_AST, True)

    def evaluate(self, code: CodeType) -> object:
        """Runs compiled code in the notebook's scope, on an event loop if it uses `await`."""
        self.flags |= code.co_flags & FUTURE_ANNOTATIONS
        value = eval(code, self.scope)
        return event_loop.run(value) if code.co_flags & IS_COROUTINE else value

    def execute(self, source: str) -> None:
        """Runs a cell, and displays the value of its last expression."""
        self.count += 1
        name = self.remember_source(source, f"<cell {self.count}>")
        event_loop.prepare()
        if self.shell:
            self.shell.execute(source, name)
            return
        try:
            tree = self.parse(source, name)
        except SyntaxError:
            tree = None
        if tree is not None:
            self.execute_tree(tree, source, name)
            return
        from . import magics

        with magics.timer_for(source):
            source = magics.translate(source, lambda text: self.parse(text, name))
            self.translations[name] = source
            self.execute_tree(self.parse(source, name), source, name)

    def execute_tree(self, tree: Any, source: str, name: str) -> None:
        last = tree.body.pop() if tree.body and ends_in_value(tree.body[-1], source) else None
        if tree.body:
            self.evaluate(compile(tree, name, "exec", self.flags, True))
        if last:
            expression: Any = _ast.Expression(last.value)
            self.show(self.evaluate(compile(expression, name, "eval", self.flags, True)))

    def show(self, value: object) -> None:
        """Displays a value, and updates `_`, `__` and `___`."""
        if value is None:
            return
        latest = [value, *self.values[:2]]
        for name, old, new in zip(("_", "__", "___"), self.values, latest):
            if self.scope.get(name) is old:  # The code may be using the name itself.
                self.scope[name] = new
        self.values = latest
        display.display(value)

    def try_execute(self, source: str) -> BaseException | None:
        """Runs a cell with interrupts enabled. Returns the exception that it raised, if any."""
        try:
            _signal.signal(_signal.SIGINT, self.interrupt)
            self.interruptible = True
            try:
                channel.send("started")
                self.execute(source)
            finally:
                self.interruptible = False
                _signal.signal(_signal.SIGINT, self.interrupt)
        except BaseException as error:
            return error
        return None

    def enter_environment(self, environment: dict[str, str]) -> None:
        for name, new in environment.items():
            self.hidden_environment[name] = os.environ.get(name)
            os.environ[name] = new
        try:
            from . import cell_environment
        except (ImportError, OSError) as error:
            channel.send("warning", f"the cell's `env` has changed only os.environ: {error}")
        else:
            cell_environment.apply(self.hidden_environment, self.undo_steps)

    def leave_environment(self) -> None:
        for name, value in self.hidden_environment.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
        self.hidden_environment.clear()
        while self.undo_steps:
            try:
                self.undo_steps.pop()()
            except Exception as error:
                channel.send("warning", f"an effect of the cell's `env` has outlasted it: {error}")


def ends_in_value(statement: Any, source: str) -> bool:
    """Returns whether a cell's last statement is an expression that no semicolon silences."""
    if not isinstance(statement, _ast.Expr):
        return False
    if ";" not in source:
        return True
    last: Any = statement
    line = source.encode().splitlines()[last.end_lineno - 1]
    return not line[last.end_col_offset :].lstrip().startswith(b";")


def read_input_from(path: str) -> None:
    """Makes the file at `path` the standard input, for this process and its children."""
    opened = os.open(path, os.O_RDONLY)
    if opened != 0:
        os.dup2(opened, 0)
        os.close(opened)
    sys.stdin = open(0, encoding="utf-8", errors="surrogateescape", closefd=False)  # noqa: SIM115


def reopen_closed_output() -> None:
    """Gives the next cell a standard output and error, if this cell closed them."""
    for fd, name in ((1, "stdout"), (2, "stderr")):
        try:
            if not getattr(getattr(sys, name), "closed", False):
                continue
        except ValueError:  # The stream's buffer was detached.
            pass
        try:
            setattr(sys, name, open(fd, "w", 1, "utf-8", "backslashreplace", closefd=False))  # noqa: SIM115
        except OSError:
            continue


notebook: Notebook | None = None
shell: Any = None


def has_ipython() -> bool:
    return posix.environ.get(b"SANDHOST_IPYTHON") != b"0" and hooks.is_installed("IPython")


def load_shell() -> Any:
    """Returns IPython's shell, or None if there is no IPython. A template may have made it."""
    global shell
    if shell is None and has_ipython():
        try:
            from . import ipython_start

            shell = ipython_start.start()
        except Exception as error:
            display.has_shell = False
            channel.send("warning", f"cells run without IPython, which did not start: {error!r}")
    return shell


def open_notebook() -> Notebook:
    global notebook
    notebook = notebook or Notebook()
    return notebook


def obstacle_to_saving() -> str:
    """Loads what starts a save. Returns why one cannot start, as when no fd is free, or else ""."""
    try:
        from . import state_fork

        state_fork.prepare()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""


def run(input_path: str, environment: dict[str, str], source: str) -> None:
    """Handles a `cell` message. The environment and standard input apply to this cell only."""
    notebook = open_notebook()
    if input_path:
        read_input_from(input_path)
    if environment:
        notebook.enter_environment(environment)

    notebook.traceback = ""
    failure = notebook.try_execute(source)
    if isinstance(failure, SystemExit) and failure.code in (None, 0):
        failure = None
    script.flush()
    reopen_closed_output()
    if not channel.is_owner():
        os._exit(1 if failure is not None else 0)
    if failure is not None:
        errors.send(
            failure, notebook.traceback or errors.format_from_cell(failure, notebook.folder)
        )
    if "matplotlib.pyplot" in sys.modules:
        from . import plots

        plots.show_open_figures()
    display.end_cell()

    notebook.leave_environment()
    if input_path or getattr(sys.stdin, "closed", False):
        read_input_from(os.devnull)
    status = failure.code if isinstance(failure, SystemExit) else None
    if failure is None:
        channel.send("done", "0")
    else:
        channel.send("done", str(status if isinstance(status, int) and 0 < status < 256 else 1))
