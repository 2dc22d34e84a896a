"""Formats a value as a notebook does: a container wraps at 79 columns, one item to a line."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WIDTH = 79
MAX_ITEMS = 1000
BRACKETS: dict[object, tuple[str, str]] = {
    list.__repr__: ("[", "]"),
    tuple.__repr__: ("(", ")"),
    dict.__repr__: ("{", "}"),
    set.__repr__: ("{", "}"),
    frozenset.__repr__: ("frozenset({", "})"),
}


def full_name(named: Any) -> str:
    """Returns the name of a class or function, with its module unless it is built in."""
    module = getattr(named, "__module__", None)
    return str(
        named.__qualname__ if module in (None, "builtins") else f"{module}.{named.__qualname__}"
    )


class Printer(list):  # type: ignore[type-arg]
    """Implements the part of IPython's printer that a simple `_repr_pretty_` uses."""

    text = list.append

    def pretty(self, value: object) -> None:
        self.append(render(value))


def describe(value: Any) -> str:
    """Returns the text of a value that is not laid out as a container."""
    if hasattr(type(value), "_repr_pretty_"):
        try:
            value._repr_pretty_(pieces := Printer(), False)
            return "".join(pieces)
        except Exception:
            pass
    printer: object = type(value).__repr__
    if printer is type.__repr__:
        return full_name(value)
    if printer is object.__repr__:
        return f"<{full_name(type(value))} at 0x{id(value):x}>"
    if type(value) is type(describe):
        import inspect

        return f"<function {full_name(value)}{inspect.signature(value)}>"
    return repr(value)


class Group:
    """A container to lay out. Each item pairs a prefix, such as a key, with a Group or a text."""

    def __init__(self, value: Any, parents: tuple[int, ...]) -> None:
        self.opener, self.closer = BRACKETS[type(value).__repr__]
        self.items: list[tuple[str, Group | str]] = [("", "...")]
        if id(value) not in parents:
            self.fill(value, (*parents, id(value)))
        inside = ", ".join([key + flatten(item) for key, item in self.items])
        self.flat = self.opener + inside + self.closer

    def fill(self, value: Any, parents: tuple[int, ...]) -> None:
        members = value
        if isinstance(value, (set, frozenset)) and len(value) < MAX_ITEMS:
            try:
                members = sorted(value)
            except Exception:
                members = sorted(value, key=str)
        self.items = []
        for _, member in zip(range(MAX_ITEMS), members):
            if isinstance(value, dict):
                key = flatten(build(member, parents)) + ": "
                self.items.append((key, build(value[member], parents)))
            else:
                self.items.append(("", build(member, parents)))
        if len(value) > MAX_ITEMS:
            self.items.append(("", "..."))
        if isinstance(value, tuple) and len(value) == 1:
            self.closer = ",)"


def build(value: Any, parents: tuple[int, ...]) -> Group | str:
    """Returns the Group or text for `value`. `parents` holds the ids of the containers round it."""
    return Group(value, parents) if type(value).__repr__ in BRACKETS and value else describe(value)


def flatten(item: Group | str) -> str:
    return item if isinstance(item, str) else item.flat


def lay_out(item: Group | str, indent: int, taken: int) -> str:
    """Returns the item's text, wrapped if need be. Other text uses `taken` columns of its line."""
    if isinstance(item, str):
        return item.replace("\n", "\n" + " " * indent)
    if taken + len(item.flat) <= WIDTH and "\n" not in item.flat:
        return item.flat
    indent += len(item.opener)
    lines = [key + lay_out(each, indent, indent + len(key) + 1) for key, each in item.items]
    return item.opener + (",\n" + " " * indent).join(lines) + item.closer


def render(value: object) -> str:
    """Returns the text/plain form of `value`."""
    return lay_out(build(value, ()), 0, 0)
