"""Decides how each object is pickled.

cloudpickle is made to send code to another process, so it copies a function's globals, and an open
file. This module handles what a session needs done otherwise, and gives cloudpickle the rest.
"""

import _io
import _pickle
import gc
import marshal
import sys

from . import state_rebuild as rebuild
from . import state_stream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

MODULE = type(sys)
FUNCTION = type(lambda: 0)
# Maps the full name of each type that lives outside the interpreter to what a warning calls it.
UNSAVEABLE = {
    "_socket.socket": "a socket",
    "builtins.generator": "a generator",
    "builtins.coroutine": "a coroutine",
    "_thread.lock": "a lock",
    "_thread.RLock": "a lock",
    "threading.Thread": "a thread",
    "subprocess.Popen": "a process",
    "sqlite3.Connection": "a database connection",
    "sqlite3.Cursor": "a database cursor",
    "numpy.memmap": "a memory-mapped file",
    # A copy of one of these would remove the file when it is collected.
    "weakref.finalize": "a finalizer",
}
FILES = (_io.FileIO, _io.TextIOWrapper, _io.BufferedReader, _io.BufferedWriter, _io.BufferedRandom)
# cloudpickle is slow to import, and has reducers only for the types of these modules.
CLOUDPICKLE_MODULES = {"builtins", "logging", "typing", "abc", "_weakrefset"}
# Pickle itself finds these modules' globals again, whose names and types vary with the version.
SELF_PICKLING_MODULES = {"builtins", "typing", "datetime"}
# Every session has a `display` from one of these, whether or not it has IPython.
DISPLAY_MODULES = ("IPython.core.display_functions", "sandhost.display")
PLAIN_BUILTINS = (type(len), slice, range, complex, object, BaseException)
WORD_BREAKS = dict.fromkeys((code for code in range(128) if not chr(code).isalnum()), " ")
del WORD_BREAKS[ord("_")]


class Unsaveable(Exception):
    """Raised with a description of an object that cannot be saved."""


def module_scopes(after: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the name and the globals of each module that was imported after the module `after`.

    It makes no lazy module load.
    """
    names = []
    for name in reversed(sys.modules):
        if name == after:
            break
        names.append(name)
    for name in reversed(names):
        module = sys.modules.get(name)
        if issubclass(type(module), MODULE) and module is not sys.modules["__main__"]:
            yield name, object.__getattribute__(module, "__dict__")


def is_in_workspace(scope: dict[str, Any], workspace: str) -> bool:
    path = scope.get("__file__")
    return type(path) is str and path.startswith(workspace + "/") and "-packages/" not in path


def is_importable(value: Any) -> bool:
    """Returns whether a module other than `__main__` has `value` under the value's own name."""
    module = getattr(value, "__module__", None)
    found: Any = sys.modules.get(module) if isinstance(module, str) else None
    for part in (getattr(value, "__qualname__", None) or getattr(value, "__name__", "")).split("."):
        found = getattr(found, part, None)
    return found is value and module != "__main__"


def full_name(kind: type) -> str:
    return f"{getattr(kind, '__module__', '')}.{kind.__name__}"


def annotations_of(owner: Any) -> Any:
    """Returns the annotations of a function or a class, which Python 3.14 evaluates only now."""
    try:
        return owner.__annotations__
    except Exception:
        import annotationlib  # type: ignore[import-not-found,unused-ignore]

        return annotationlib.get_annotations(owner, format=annotationlib.Format.STRING)


def reduce_code(code: Any) -> Any:
    return rebuild.make_code, (marshal.dumps(code), code.co_filename, rebuild.code_key(code))


def reduce_cell(cell: Any) -> Any:
    try:
        return rebuild.make_cell, (), (cell.cell_contents,), None, None, rebuild.fill_cell
    except ValueError:
        return rebuild.make_cell, ()


def reduce_file(file: Any) -> Any:
    """`with open(...) as f` leaves a closed file behind, which is no loss to warn of."""
    if not file.closed:
        raise Unsaveable("an open file")
    return rebuild.make_closed_file, (getattr(file, "name", ""), getattr(file, "mode", "r"))


def reduce_cached_function(cached: Any) -> Any:
    if is_importable(cached):
        return NotImplemented
    state = dict(vars(cached))
    is_typed = state.pop("cache_parameters", dict)().get("typed", False)
    return rebuild.make_cached, (cached.__wrapped__, cached.cache_info().maxsize, is_typed), state


def reduce_typing_name(value: Any) -> Any:
    """Reduces one of the objects of `typing` that pickle would look up by name in `__main__`."""
    if is_importable(value):
        return NotImplemented
    held = [getattr(value, name) for name in ("__supertype__", "__value__") if hasattr(value, name)]
    options = {"type_params": value.__type_params__} if hasattr(value, "__value__") else {}
    return rebuild.make_in_main, (type(value), (value.__name__, *held), options)


def reduce_method(method: Any) -> Any:
    function, owner = method.__func__, method.__self__
    name = getattr(function, "__name__", "")
    # A library's method is found by name. A cell's class may still be empty when this is loaded.
    is_library = is_importable(owner if isinstance(owner, type) else type(owner))
    if is_library and getattr(owner, name, None) == method:
        return getattr, (owner, name)
    return type(method), (function, owner)


def reduce_match(match: Any) -> Any:
    """Reduces a regular expression's match to a call that finds it again."""
    for find in match.re.search, match.re.fullmatch:
        for start in match.pos, match.start():
            if getattr(find(match.string, start, match.endpos), "regs", None) == match.regs:
                return find, (match.string, start, match.endpos)
    return NotImplemented


def reduce_weak_dict(value: Any) -> Any:
    return type(value), (), None, None, iter(list(value.items()))


def reduce_log_style(style: Any) -> Any:
    """Makes a log format's style anew, because each version of Python gives it other fields."""
    return type(style), (style._fmt,), vars(style)


# Maps the full name of a type to its reducer.
REDUCERS: dict[str, Callable[[Any], Any]] = {
    "builtins.code": reduce_code,
    "builtins.cell": reduce_cell,
    "builtins.method": reduce_method,
    "builtins.mappingproxy": lambda proxy: (type(proxy), (gc.get_referents(proxy)[0],)),
    "functools._lru_cache_wrapper": reduce_cached_function,
    "functools.cached_property": lambda it: (type(it), (it.func,), {"attrname": it.attrname}),
    "ipykernel.zmqshell.ZMQInteractiveShell": lambda _: (sys.modules["IPython"].get_ipython, ()),
    "logging.PercentStyle": reduce_log_style,
    "logging.StrFormatStyle": reduce_log_style,
    "logging.StringTemplateStyle": reduce_log_style,
    "re.Match": reduce_match,
    "typing.NewType": reduce_typing_name,
    "typing.ParamSpec": reduce_typing_name,
    "typing.TypeVarTuple": reduce_typing_name,
    "typing.TypeAliasType": reduce_typing_name,
    "typing.ForwardRef": lambda reference: (type(reference), (reference.__forward_arg__,)),
    "weakref.WeakKeyDictionary": reduce_weak_dict,
    "weakref.WeakValueDictionary": reduce_weak_dict,
    "_struct.Struct": lambda layout: (type(layout), (layout.format,)),
    "random.SystemRandom": lambda generator: (type(generator), ()),
}


def shared_bases(variables: dict[str, Any]) -> dict[int, Any]:
    """Maps the id of each variable that shares a NumPy array's memory with another to that array.

    Views that are deeper in an object become copies, because pandas tracks its own views by other
    means, and would write through one that it did not know of.
    """
    kind: Any = getattr(sys.modules.get("numpy"), "ndarray", None)
    groups: dict[int, dict[int, Any]] = {}
    for value in variables.values():
        if type(value) is kind:
            base = value.base if type(value.base) is kind else value
            if base.flags.forc:
                groups.setdefault(id(base), {})[id(value)] = base
    shared = (group for group in groups.values() if len(group) > 1)
    return {key: base for group in shared for key, base in group.items() if key != id(base)}


class Reducer:
    """Makes picklers for one save, and reduces the objects that they meet."""

    def __init__(self, variables: dict[str, Any], header: dict[str, Any], workspace: str) -> None:
        self.workspace = workspace
        self.shared_bases = shared_bases(variables)
        self.sources = header["sources"]
        self.words: set[str] = set()
        self.reducers: dict[type, Callable[[Any], Any] | None] = {}
        self.singletons: dict[int, tuple[str, str]] = {}

    def pickler(self, sink: Any, memo: dict[int, Any]) -> Any:
        reducers, singletons, choose = self.reducers, self.singletons, self.choose

        class Pickler(_pickle.Pickler):
            def reducer_override(self, value: Any) -> Any:
                kind = type(value)
                reduce = reducers[kind] if kind in reducers else choose(kind)
                if id(value) in singletons:
                    return rebuild.find_singleton, (*singletons[id(value)], kind)
                return reduce(value) if reduce else NotImplemented

        pickler: Any = Pickler(sink, 5, buffer_callback=sink.take_buffer)
        pickler.memo = memo
        return pickler

    def check(self, value: object) -> None:
        """Raises Unsaveable if a glance shows that. A failure in the pickler costs far more."""
        for kind in type(value).__mro__:
            if full_name(kind) in UNSAVEABLE:
                raise Unsaveable(UNSAVEABLE[full_name(kind)])

    def explain(self, error: BaseException) -> str:
        if isinstance(error, Unsaveable):
            return f"it holds {error}"
        if isinstance(error, RecursionError):
            return "it is nested too deeply"
        if isinstance(error, TypeError) and str(error).startswith("cannot pickle '"):
            return "it holds an object of type " + str(error).split()[2]
        return state_stream.describe(error)

    def choose(self, kind: Any) -> Callable[[Any], Any] | None:
        """Finds and remembers the reducer for a type. None leaves its objects to pickle."""
        names = [full_name(each) for each in kind.__mro__]
        reduce: Any = REDUCERS.get(names[0])
        if issubclass(kind, type):
            reduce = self.reduce_class
        elif kind is FUNCTION:
            reduce = self.reduce_function
        elif issubclass(kind, MODULE):
            reduce = self.reduce_module
        elif kind in FILES:
            reduce = reduce_file
        elif names[0] == "numpy.ndarray":
            reduce = self.reduce_array
        elif any(name in UNSAVEABLE for name in names):
            reduce = self.check
        elif any(name.startswith("pathlib.") and name.endswith(".PurePath") for name in names):
            if kind.__module__.startswith("pathlib"):
                reduce = lambda path: (rebuild.make_path, (kind.__name__, str(path)))  # noqa: E731
        elif not reduce:
            reduce = self.choose_for_instance(kind, names)
        self.reducers[kind] = reduce
        return reduce  # type: ignore[no-any-return]

    def choose_for_instance(self, kind: Any, names: list[str]) -> Any:
        module = getattr(kind, "__module__", None)
        if "enum.Enum" in names:
            return lambda member: (kind, (member._value_,))
        if not is_importable(kind) and module != "builtins":
            from . import state_classes

            return state_classes.instance_reducer(kind)
        self.find_singletons(kind)
        if module in CLOUDPICKLE_MODULES and kind.__mro__[-2:][0] not in PLAIN_BUILTINS:
            from . import cloudpickle  # type: ignore[attr-defined]

            return cloudpickle.Pickler._dispatch_table.get(kind)
        return None

    def find_singletons(self, kind: Any) -> None:
        """Notes the objects of a type that a library keeps as globals, such as its sentinels.

        They are saved by name, because a copy would not be the object that the library uses.
        """
        if kind is object:
            scopes = list(module_scopes())
        elif kind.__module__ not in SELF_PICKLING_MODULES:
            scopes = [(kind.__module__, vars(sys.modules[kind.__module__]))]
        else:
            return
        for module, scope in scopes:
            if kind is object or not is_in_workspace(scope, self.workspace):
                for name, value in scope.copy().items():
                    if type(value) is kind:
                        self.singletons.setdefault(id(value), (module, name))

    def reduce_class(self, kind: Any) -> Any:
        if (kind.__module__, kind.__name__) == ("builtins", "ToolError"):
            return rebuild.driver_object, ("tool_calls", "ToolError")
        if is_importable(kind):
            return NotImplemented
        from . import state_classes

        return state_classes.reduce_class(kind)

    def reduce_function(self, function: Any) -> Any:
        scope = function.__globals__
        if function.__name__ == "display" and scope.get("__name__") in DISPLAY_MODULES:
            return rebuild.module_attribute, ("builtins", "display")
        if scope.get("__name__") == "sandhost.tools" and "sandhost_tool" in vars(function):
            return scope["make_function"], (function.sandhost_tool,)
        if is_importable(function):
            return NotImplemented
        name = scope.get("__name__")
        if function.__code__.co_filename == "<sandhost>":
            part = name.rpartition(".")[2]
            if scope.get(function.__name__) is not function:
                raise Unsaveable("a function of sandhost's own")
            return rebuild.driver_object, (part, function.__name__)
        if name != "__main__" and getattr(sys.modules.get(name), "__dict__", None) is scope:
            scope = sys.modules[name]
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        state = {
            name: getattr(function, name)
            for name in rebuild.FUNCTION_ATTRIBUTES
            if hasattr(function, name)
        }
        state["__annotations__"] = annotations_of(function)
        arguments = (function.__code__, scope, cells)
        return rebuild.make_function, arguments, state, None, None, rebuild.fill_attributes

    def reduce_module(self, module: Any) -> Any:
        scope = object.__getattribute__(module, "__dict__")
        name = scope.get("__name__")
        if sys.modules.get(name) is not module:
            name = next((key for key, each in sys.modules.copy().items() if each is module), None)
        if name is None:
            return MODULE, (module.__name__,), scope
        return rebuild.import_module, (name, self.submodules(name))

    def submodules(self, name: str) -> list[str]:
        """Lists the loaded submodules that a cell mentions, because `import a.b` binds only `a`."""
        if not self.words:
            self.words = set(" ".join(self.sources.values()).translate(WORD_BREAKS).split())
        scope = object.__getattribute__(sys.modules[name], "__dict__")
        found = []
        for word in sorted(self.words & scope.keys()) if "__path__" in scope else ():
            if issubclass(type(sys.modules.get(child := f"{name}.{word}")), MODULE):
                is_alias = object.__getattribute__(sys.modules[child], "__name__") != child
                found += [child] if is_alias else [child, *self.submodules(child)]
        return found

    def reduce_array(self, array: Any) -> Any:
        """Reduces a NumPy array without a copy, and in a way that any version of NumPy can load."""
        if array.dtype.hasobject or not array.nbytes:
            return NotImplemented
        base = self.shared_bases.get(id(array))
        if base is not None:
            start, first = (each.__array_interface__["data"][0] for each in (array, base))
            layout = (array.shape, array.dtype, base, start - first, array.strides)
            return rebuild.make_view, (layout, array.flags.writeable)
        if not array.flags.forc:
            return NotImplemented
        order = "C" if array.flags.c_contiguous else "F"
        memory = _pickle.PickleBuffer(array.reshape(-1, order=order).view("u1"))
        return rebuild.make_array, (type(array), array.shape, array.dtype, memory, order)
