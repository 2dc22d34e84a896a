"""Handles the `restore` message: loads a saved state into this interpreter."""

import _io
import _pickle
import builtins
import gc
import os
import sys

from . import (
    channel,
    script,
    state_process,
    state_random,
    state_rebuild,
    state_settings,
    state_stream,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

INDENTED = (" ", "\t", "def ")
RESULT_NAMES = ("_", "__", "___")
# This pickle's body takes one persistent object and adds it to the memo.
ADD_TO_MEMO = b"NQ\x940"


class Source:
    """The file that the unpickler reads. Each read shows the watchdog that there is progress."""

    def __init__(self, watchdog: Any) -> None:
        self.watchdog = watchdog
        self.buffers: Any = iter(())

    def start(self, pickled: Any, buffers: list[Any]) -> None:
        pickled.seek(0)
        self.file, self.buffers = pickled, iter(buffers)
        self.watchdog.watch(True)

    def read(self, size: int) -> Any:
        self.watchdog.watch(True)
        return self.file.read(size)

    def readline(self) -> Any:
        return self.file.readline()

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        return next(self.buffers)


class Unpickler(_pickle.Unpickler):
    """Loads one variable after another with one memo, so that they share their objects."""

    def __init__(self, source: Source, given: list[Any]) -> None:
        super().__init__(source, buffers=source)
        self.given = iter(given)
        self.modules: set[str] = set()
        source.start(_io.BytesIO(b"\x80\x05" + ADD_TO_MEMO * len(given) + b"N."), [])
        self.load()

    def persistent_load(self, _: object) -> Any:
        return next(self.given)

    def find_class(self, module: str, name: str) -> Any:
        self.modules.add(module)
        # An import from this module would not search the session's own path.
        state_rebuild.import_module(module)
        return super().find_class(module, name)


class Restore:
    """Loads the variables that follow one header."""

    def __init__(self, scope: dict[str, Any], header: dict[str, Any], watchdog: Any) -> None:
        self.scope, self.source = scope, Source(watchdog)
        objects = state_rebuild.given_objects()
        self.given = [objects[name] for name in header["given"]]
        self.unpickler = Unpickler(self.source, self.given)
        watchdog.watch(False)
        # After the first failure, this slower unpickler takes over.
        self.salvager: Any = None
        self.loaded: dict[str, Any] = {}
        self.last: Any = None
        self.left_out: dict[str, str] = {}

    def load(self, name: str, pickled: Any, buffers: list[Any]) -> None:
        try:
            if not self.salvager:
                try:
                    self.source.start(pickled, buffers)
                    self.last = self.loaded[name] = self.unpickler.load()
                except BaseException:
                    self.begin_salvage()
            if self.salvager:
                self.source.start(pickled, buffers)
                self.loaded[name] = self.salvager.load()
        finally:
            self.source.watchdog.watch(False)
        if reason := self.salvager and self.salvager.flaw_of(self.loaded[name]):
            self.left_out[name] = reason
        else:
            # A later object's own code may need this global as it loads.
            self.scope[name] = self.loaded[name][0]

    def begin_salvage(self) -> None:
        self.source.watchdog.watch(False)
        from . import state_salvage

        memo = self.unpickler.memo.copy()
        ends = (at + 1 for at, each in memo.items() if each is self.last)
        count = next(ends) if self.last else len(self.given)
        kept = {at: each for at, each in memo.items() if at < count}
        self.salvager = state_salvage.Salvager(self.source, kept, self.unpickler.find_class)

    def take_settings(self, header: dict[str, Any]) -> dict[str, Any]:
        """Takes the libraries' settings, which were loaded as variables, out of the scope."""
        names = (self.loaded.keys() - header["names"]) & self.scope.keys()
        return {name[len(state_stream.SETTINGS_PREFIX) :]: self.scope.pop(name) for name in names}

    def reseed(self) -> None:
        if any(each.startswith(state_random.MODULES) for each in self.unpickler.modules):
            memo = (self.salvager or self.unpickler).memo.copy()
            is_flawed = self.salvager.flaw_of if self.salvager else lambda _: False
            state_random.reseed(each for each in memo.values() if not is_flawed(each))


def restore_notebook(notebook: Any, header: dict[str, Any]) -> None:
    for name, source in header["sources"].items():
        notebook.remember_source(source, name)
        notebook.count += "." not in name  # A cell within a cell has a name such as <cell 2.3>.
    notebook.translations.update(header["translations"])
    if header["translations"]:
        from . import magics

        vars(builtins)["__sandhost_magic__"] = magics.run_magic
    notebook.flags |= state_rebuild.FUTURE_ANNOTATIONS * header["lazy_annotations"]


def finish_scope(notebook: Any, header: dict[str, Any], loaded: dict[str, Any]) -> None:
    """Puts the variables back in their order, and joins them to what else held them."""
    scope = notebook.scope
    for name in header["names"]:
        if name in scope:
            scope[name] = scope.pop(name)
    for at, name in enumerate(RESULT_NAMES):
        if header["results"][at]:
            notebook.values[at] = scope[name]
    for module, attribute, name in header["module_globals"]:
        if name in loaded and name in scope and module in sys.modules:
            setattr(sys.modules[module], attribute, scope[name])


def restore_ipython(notebook: Any, header: dict[str, Any], settings: dict[str, Any]) -> list[str]:
    """Takes IPython's hooks out of `settings`, restores its state, and returns any warnings."""
    names = sorted(name for name in settings if name.startswith(state_stream.IPYTHON_PREFIX))
    hooks = [settings.pop(name) for name in names]
    if notebook.shell:
        return list(notebook.shell.settings.restore(header, notebook.values, hooks))
    saved = header.get("ipython") or {"magics": ()}
    lost = [f"%{name} {line}".strip() for name, line in saved["magics"]]
    lost += [f"the {place} {key}" for place, key, _ in hooks]
    text = "\n".join(header["sources"].values()) if "count" in saved else ""
    lost += [name for name in ("In", "Out") if name + "[" in text]
    # A magic becomes such a call, which matters only if it is in a function.
    if any("get_ipython(" in line for line in text.split("\n") if line.startswith(INDENTED)):
        lost.append("get_ipython")
    if not lost:
        return []
    return [f"this Python has no IPython, so these were not restored: {', '.join(lost)}"]


def load(reader: Any, watchdog: Any, notebook: Any, workspace: str, is_fork: bool) -> list[str]:
    """Loads the whole state, and returns the warnings."""
    signature = reader.read(len(state_stream.SIGNATURE))
    if signature != state_stream.SIGNATURE:
        raise state_stream.StreamError("the saved state has an unknown format; upgrade sandhost")
    header: Any = None
    pickled, buffers, warnings = _io.BytesIO(), [], []
    while (record := reader.record())[0] != b"E":
        tag, data = record
        if tag == b"P":
            pickled.write(data)
        elif tag in b"ABS":
            buffers.append(data)
        elif tag == b"H":
            # A second header means that the save began again, without a variable that crashed it.
            is_first = header is None
            header = state_rebuild.header = _pickle.loads(data)
            if is_first:
                warnings += state_process.apply(notebook, workspace, header)
                restore_notebook(notebook, header)
            variables = Restore(notebook.scope, header, watchdog)
        elif tag == b"V":
            variables.load(data, pickled, buffers)
        if tag in b"HVX":
            pickled, buffers = _io.BytesIO(), []
    finish_scope(notebook, header, variables.loaded)
    settings = variables.take_settings(header)
    warnings += restore_ipython(notebook, header, settings)
    warnings += state_settings.apply(settings)
    for name, state in header["random"].items():
        try:
            state_random.apply(name, state, is_fork)
        except Exception as error:
            warnings.append(f"the state of {name} was not restored: {state_stream.describe(error)}")
    if is_fork:
        variables.reseed()
    return warnings + state_stream.left_out_warnings(variables.left_out, "restored")


def send_if_free(kind: str) -> None:
    if not channel.lock.locked():
        channel.send(kind)


def restore(notebook: Any, body: bytes) -> None:
    workspace, is_fork = os.fsdecode(body).split("\0")
    channel.send("started")
    reader = state_stream.Reader()
    # What a module prints as it is imported again is not the output of the next cell.
    null, outputs = os.open(os.devnull, os.O_WRONLY), {fd: os.dup(fd) for fd in (1, 2)}
    for fd in outputs:
        os.dup2(null, fd)
    gc.disable()  # The collector would scan the new objects again and again.
    try:
        with state_stream.Watchdog(send_if_free) as watchdog:
            warnings = load(reader, watchdog, notebook, workspace, is_fork == "1")
        answers = [*(("warning", each) for each in warnings), ("restored", "")]
    except state_stream.StreamError as error:
        answers = [("failed", str(error))]
    except BaseException as error:
        answers = [("failed", state_stream.describe(error))]
    gc.enable()
    state_rebuild.header = {}
    script.flush()
    for fd, kept in outputs.items():
        os.dup2(kept, fd)
        os.close(kept)
    os.close(null)
    reader.skip_rest()
    for answer in answers:
        channel.send(*answer)
