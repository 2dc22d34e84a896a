"""Writes the session's state, one variable at a time, so that a failure costs only its variable."""

import _pickle
import _signal  # type: ignore[import-not-found]
import gc
import os
import sys

from . import (
    state_fork,
    state_process,
    state_random,
    state_rebuild,
    state_reduce,
    state_settings,
    state_stream,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Every `__main__` has these names already.
OWN_NAMES = {"__name__", "__builtins__", "__loader__", "__spec__", "__package__"}
OWN_NAMES |= {"__warningregistry__", "__annotate__", "__conditional_annotations__"}
# The pickler hands over bytes and strings of this size without copying them.
LARGE = 1 << 16
# Maps each opcode that precedes such an object to the size of its length, and its record's tag.
LARGE_OPCODES = {b"B": (4, b"B"), b"\x8e": (8, b"B"), b"\x96": (8, b"A")}
LARGE_OPCODES.update({b"X": (4, b"S"), b"\x8d": (8, b"S")})
NEXT_BUFFER = b"\x97"
DEEP_RECURSION = 20_000


class PickleSink:
    """Takes a pickler's output, and gives each large object a record of its own.

    A restore can then read that object into its final place, and never holds it twice.
    """

    def __init__(self, writer: Any, watch: Callable[[bool], object]) -> None:
        self.writer, self.watch = writer, watch
        # Each write is held back, because it may end in the opcode of a large object.
        self.held = b""
        self.is_first = True

    def record(self, tag: bytes, data: Any = b"") -> None:
        self.watch(False)
        self.writer.record(tag, data)
        self.watch(True)

    def large_object_opcode(self) -> bytes:
        """Returns the opcode and length that follow the held frame, if there are any."""
        held = self.held[2:] if self.is_first else self.held
        if held[:1] == b"\x95":
            return held[9 + int.from_bytes(held[1:9], "little") :]
        # Fewer than four bytes get no frame.
        for start in range(4):
            size = LARGE_OPCODES.get(held[start : start + 1], (0,))[0]
            if size and len(held) == start + 1 + size:
                return held[start:]
        return b""

    def write(self, data: Any) -> None:
        opcode = self.large_object_opcode()
        if opcode and int.from_bytes(opcode[1:], "little") == memoryview(data).nbytes >= LARGE:
            self.record(b"P", self.held[: -len(opcode)] + NEXT_BUFFER)
            self.record(LARGE_OPCODES[opcode[:1]][1], data)
            self.held, self.is_first = b"", False
            return
        if self.held:
            self.record(b"P", self.held)
            self.is_first = False
        self.held = data

    def take_buffer(self, buffer: Any) -> bool:
        """Writes the memory of a large array. Returns True to have the pickler write a small one."""
        view = buffer.raw()
        if len(view) >= LARGE:
            self.record(b"A", view)
        return len(view) < LARGE

    def end(self, name: str | None) -> None:
        """Ends the variable `name`, or with None takes back what was written of it."""
        if name is None:
            self.record(b"X")
        else:
            self.record(b"P", self.held)
            self.record(b"V", name.encode("utf-8", "surrogatepass"))
        self.held, self.is_first = b"", True


def loading_order(value: object) -> int:
    """Ranks a variable, so that the globals which an object's own code needs are loaded before it."""
    kind = type(value)
    if kind in (int, float, str, bool, type(None)) or issubclass(kind, type(sys)):
        return 0
    return 1 if kind is type(loading_order) else 2 if issubclass(kind, type) else 3


class Save:
    """One save of a notebook."""

    def __init__(self, fd: int, notebook: Any, workspace: str, random_state: object) -> None:
        self.writer = state_stream.Writer(fd)
        self.notebook, self.workspace = notebook, workspace
        self.variables = {
            name: value
            for name, value in notebook.scope.copy().items()
            if type(name) is str and name not in OWN_NAMES
        }
        self.left_out: dict[str, str] = {}
        ipython, hooks = self.take_ipython_state()
        names = list(self.variables)
        for library, settings in {**state_settings.capture(), **hooks}.items():
            self.variables[state_stream.SETTINGS_PREFIX + library] = settings
        self.order = sorted(self.variables, key=lambda name: loading_order(self.variables[name]))
        self.header = {
            **state_process.capture(notebook, workspace),
            "python": state_rebuild.PYTHON,
            "sources": {name: "".join(entry[2])[:-1] for name, entry in notebook.sources.items()},
            "translations": notebook.translations,
            "lazy_annotations": bool(notebook.flags & state_rebuild.FUTURE_ANNOTATIONS),
            "ipython": ipython,
            "names": names,
            "results": [
                self.variables.get(name) is value
                for name, value in zip(("_", "__", "___"), notebook.values)
            ],
            "module_globals": self.module_globals(),
            "random": state_random.capture(random_state),
        }

    def take_ipython_state(self) -> Any:
        """Returns IPython's part of the header, and its hooks."""
        try:
            if self.notebook.shell:
                return self.notebook.shell.settings.capture(self.variables)
        except Exception as error:
            self.left_out[state_stream.SETTINGS_PREFIX + "IPython"] = state_stream.describe(error)
        return {}, {}

    def module_globals(self) -> list[tuple[str, str, str]]:
        """Lists the globals of the workspace's modules that are one object with a variable."""
        names = {
            id(value): name
            for name, value in self.variables.items()
            if loading_order(value) == 3 and not isinstance(value, (tuple, bytes, frozenset))
        }
        return [
            (module, attribute, names[id(value)])
            for module, scope in state_reduce.module_scopes(self.notebook.last_first_module)
            if state_reduce.is_in_workspace(scope, self.workspace)
            for attribute, value in scope.items()
            if id(value) in names
        ]

    def write(self, watch: Callable[[bool], object], begin: Callable[[int], object]) -> None:
        """Writes the header and the variables. `begin` is told the index of each variable."""
        given = state_rebuild.given_objects()
        # Two names may hold one object, as sys.stdout and sys.__stdout__ do.
        unique = {id(value): name for name, value in reversed(given.items())}
        self.writer.record(b"H", _pickle.dumps({**self.header, "given": [*unique.values()]}, 4))
        sink = PickleSink(self.writer, watch)
        reducer = state_reduce.Reducer(self.variables, self.header, self.workspace)
        memo = {key: (at, given[name]) for at, (key, name) in enumerate(unique.items())}
        pickler = reducer.pickler(sink, memo)
        last = None
        for at, name in enumerate(self.order):
            if name in self.left_out:
                continue
            begin(at)
            # The tuple is the last object that the variable adds to the memo.
            wrapped, is_begun = (self.variables[name],), False
            try:
                watch(True)
                reducer.check(wrapped[0])
                is_begun = True
                pickler.dump(wrapped)
                sink.end(name)
                last = wrapped
            except state_stream.StreamError:
                raise
            except BaseException as error:
                watch(False)
                self.left_out[name] = reducer.explain(error)
                if is_begun:
                    sink.end(None)
                    # What the variable shares with a later one must be written again.
                    full = pickler.memo.copy()
                    count = full[id(last)][0] + 1 if last else len(memo)
                    kept = {key: entry for key, entry in full.items() if entry[0] < count}
                    pickler = reducer.pickler(sink, kept)
            watch(False)
        begin(-1)
        self.writer.record(b"E")
        self.writer.flush()

    def finish(self, work: list[str]) -> None:
        warnings = state_stream.left_out_warnings(self.left_out, "saved")
        if work:
            warnings.append(f"Python's background work was not saved: {', '.join(work)}"[:4000])
        for warning in warnings:
            self.writer.send("warning", warning.encode("utf-8", "replace"))
        self.writer.send("saved", b"1" if work or self.notebook.interruptible else b"0")

    def try_in_worker(self, work: list[str]) -> bool | None:
        """Saves in a child, and returns whether that is the end of it, or None if there is no child.

        If a variable crashes or stalls the child, the next attempt leaves that variable out.
        """
        progress_in, progress_out = os.pipe()
        worker = state_fork.fork()
        if not worker:
            try:
                # This alarm ends the process even in the middle of native code.
                _signal.signal(_signal.SIGALRM, _signal.SIG_DFL)
                _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGALRM])
                sys.setrecursionlimit(max(sys.getrecursionlimit(), DEEP_RECURSION))
                self.write(
                    lambda is_on: _signal.alarm(state_stream.STALL_SECONDS * is_on),
                    lambda at: os.write(progress_out, b"%8d" % at),
                )
                self.finish(work)
            except BaseException as error:
                os.write(progress_out, b"%8d" % -1)
                self.writer.send("failed", state_stream.describe(error).encode("utf-8", "replace"))
            finally:
                os._exit(0)
        os.close(progress_out)
        at = -1
        while more := os.read(progress_in, 1 << 16):
            at = int(more[-8:])
            if at < 0:  # The variables are done, so this process may exit while the worker does.
                return True
        os.close(progress_in)
        if worker < 0:
            return None
        status = os.waitpid(worker, 0)[1]
        # A kill can come in the middle of a message, so nothing may follow it.
        if at < 0 or status == _signal.SIGKILL:
            return True
        self.writer.send("busy")
        self.left_out[self.order[at]] = (
            state_stream.describe(state_stream.Stalled())
            if status == _signal.SIGALRM
            else "it crashed the process that pickled it"
        )
        return False


def save(
    fd: int, notebook: Any, workspace: str, work: list[str], random_state: object, is_copy: bool
) -> None:
    """Writes the state to the socket `fd`. `work` describes what runs in the background."""
    if is_copy:
        gc.disable()  # A finalizer could remove a file that the session still uses.
    this = Save(fd, notebook, workspace, random_state)
    try:
        this.writer.send_state(state_stream.SIGNATURE)
        is_over: bool | None = False if is_copy else None
        while is_over is False:
            is_over = this.try_in_worker(work)
        if is_over is None:
            if is_copy:
                _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGALRM])
            with state_stream.Watchdog(this.writer.send) as watchdog:
                this.write(watchdog.watch, lambda _: None)
            this.finish(work)
    except state_stream.StreamError:
        return  # The guest has given up the save.
