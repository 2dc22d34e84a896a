"""Tests how a tool's annotations check its arguments, and how they are written for a prompt."""

import ast
import dataclasses
import datetime
import enum
import functools
import json
import random
from collections import deque
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, Optional, TypedDict

import jsonschema
import numpy as np
import pandas as pd
import pydantic
import pytest
import sandhost
from sandhost import Tool, describe_tools
from sandhost.tools.encoding import decode_arguments, encode_result
from sandhost.tools.names import to_identifier


class Colour(enum.Enum):
    RED = "red"


class Row(TypedDict):
    id: int
    note: NotRequired[str]


@dataclasses.dataclass
class Tree:
    name: str
    children: "list[Tree]" = dataclasses.field(default_factory=list)


class Order(pydantic.BaseModel):
    count: int = pydantic.Field(gt=0)


class Upload(pydantic.BaseModel):
    user_id: int = pydantic.Field(alias="userId")
    content: bytes
    key: pydantic.SecretStr


@dataclasses.dataclass
class Login:
    user: str
    token: str = dataclasses.field(default="secret", repr=False)


def checked(annotation, value):
    def tool(value): ...

    tool.__annotations__ = {"value": annotation}
    return Tool(tool).bind("tool", {"value": value})[1]["value"]


@pytest.mark.parametrize(
    ("annotation", "sent", "given"),
    [
        (float, 2, 2.0),
        (int, 2.0, 2),
        (int | float, 2, 2),
        (Optional[str], None, None),  # noqa: UP045
        (tuple[int, str], [1, "a"], (1, "a")),
        (set[int], [1, 1], {1}),
        (dict[int, bytes], {"-1": b"a"}, {-1: b"a"}),
        (Colour, "red", Colour.RED),
        (datetime.date, "2024-02-29", datetime.date(2024, 2, 29)),
        (datetime.date, "2024-02-29T00:00:00", datetime.date(2024, 2, 29)),
        (datetime.timedelta, 90, datetime.timedelta(minutes=1.5)),
        (Decimal, 1.1, Decimal("1.1")),
        (Path, "a/b", Path("a/b")),
        (Row, {"id": 1}, {"id": 1}),
        (Tree, {"name": "a", "children": [{"name": "b"}]}, Tree("a", [Tree("b")])),
        (list[Order], [{"count": 1}], [Order(count=1)]),
        ("list[Row]", [], []),
    ],
)
def test_an_argument_gets_its_annotations_type(annotation, sent, given):
    value = checked(annotation, sent)
    assert (value, type(value)) == (given, type(given))


@pytest.mark.parametrize(
    ("annotation", "sent", "problem"),
    [
        (int, True, " must be int, not bool"),
        (int, 1.5, " must be int, not float"),
        (int, float("nan"), " must be int, not float"),
        (float, 10**400, " must be float, not int"),
        (str, None, " must be str, not None"),
        (bytes, "a", " must be bytes, not str"),
        (Literal[1], True, " must be Literal[1]"),
        (list[str], "ab", " must be list[str], not str"),
        (tuple[int, int], [1], " must have 2 items, not 1"),
        (datetime.date, "soon", " is not a valid date"),
        (datetime.timedelta, 1e300, " is not a valid number of seconds"),
        (Login, {"user": "a", "token": "b"}, " may not have the key 'token'"),
        (Row, {}, " needs the key 'id'"),
        (Row, {"id": 1, "admin": True}, " may not have the key 'admin'"),
        (list[Row] | None, [{"id": "1"}], "[0]['id'] must be int, not str"),
        (Order, {"count": 0}, "['count'] is not valid: Input should be greater than 0"),
        (Annotated[int, pydantic.Field(lt=3)], 3, " is not valid: Input should be less than 3"),
    ],
)
def test_a_wrong_argument_is_named_with_its_problem(annotation, sent, problem):
    with pytest.raises(TypeError) as raised:
        checked(annotation, sent)
    assert str(raised.value) == "tool(): value" + problem


@pytest.mark.parametrize("annotation", [sandhost.Host, "Unknown", Callable[[int], int] | None])
def test_an_annotation_that_cannot_be_checked_is_refused_at_once(annotation):
    with pytest.raises(sandhost.SandhostError, match=r"the tool 'tool': .*(Host|Unknown|Callable)"):
        checked(annotation, 1)


def test_every_kind_of_parameter_is_bound():
    def tool(a: int, /, b: int = 2, *rest: str, c: int, **others: float): ...

    sent = {"a": 1, "b": 5, "rest": ["x"], "c": 3, "z": 1}
    assert Tool(tool).bind("tool", sent) == ([1, 5, "x"], {"c": 3, "z": 1.0})


def test_code_cannot_set_a_bound_or_private_parameter():
    def tool(query: str, user: str, _token: str = "t", **others: str): ...

    for name in ("user", "_token"):
        with pytest.raises(TypeError, match=f"has no parameter '{name}'"):
            Tool(functools.partial(tool, user="ann")).bind("tool", {"query": "", name: "x"})


def test_the_prompt_has_typed_signatures_and_their_records():
    async def search(query: str, colour: Colour = Colour.RED, key: str = "secret") -> list[Row]:
        """Finds rows."""

    schema = {
        "properties": {"days": {"type": "integer", "default": 1}, "from": {"type": "string"}},
        "required": ["from"],
    }
    schema["properties"]["from"]["description"] = "A city."
    weather = Tool(lambda **_: None, name="get-weather", description="Forecasts.", schema=schema)
    assert describe_tools([search, weather]) == (
        "class Row(TypedDict):\n    id: int\n    note: NotRequired[str]\n\n"
        "async def search(query: str, colour: Literal['red'] = 'red', key: str = ...) -> list[Row]:\n"
        '    """Finds rows."""\n\n'
        "def get_weather(from_: str, days: int = 1):\n"
        '    """Forecasts.\n\n    Args:\n        from_: A city.\n    """'
    )
    assert weather.bind("get_weather", {"from_": "Oslo"}) == ([], {"from": "Oslo"})


def random_text(rng):
    return "".join(rng.choices(["a", "-", "1", "é", " ", "\n", '"', "\\", "if", "_", "名"], k=3))


def random_schema(rng, depth=3):
    kind = rng.choice(["string", "integer", "number", "boolean", "null"] + list("AOU") * depth)
    if kind == "A":
        return {"type": "array", "items": random_schema(rng, depth - 1)}
    if kind == "U":
        return {"anyOf": [random_schema(rng, depth - 1) for _ in range(2)]}
    if kind == "O":
        properties = {
            key: random_schema(rng, depth - 1) for key in rng.sample(["a", "b-", "if"], 2)
        }
        required = [key for key in properties if rng.random() < 0.5]
        closed = {"additionalProperties": False} if rng.random() < 0.5 else {}
        return {"type": "object", "properties": properties, "required": required, **closed}
    return {"type": kind}


def random_value(rng, depth=2):
    kind = rng.randrange(8 if depth else 6)
    if kind == 6:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if kind == 7:
        return {key: random_value(rng, depth - 1) for key in rng.sample(["a", "b-", "if"], 2)}
    return [None, True, 3, 2.0, 0.5, random_text(rng)][kind]


def test_a_schemas_types_are_checked_as_a_validator_checks_them():
    rng, accepted = random.Random(22), 0
    for _ in range(300):
        schema = {"type": "object", "properties": {"value": random_schema(rng)}}
        tool, validator = Tool(print, schema=schema), jsonschema.Draft202012Validator(schema)
        for _ in range(30):
            sent = {"value": random_value(rng)}
            try:
                is_accepted = tool.bind("tool", sent) == ([], sent)
            except TypeError:
                is_accepted = False
            assert is_accepted == validator.is_valid(sent), (schema, sent)
            accepted += is_accepted
    assert accepted > 1000


def test_any_names_and_descriptions_give_a_prompt_that_is_python():
    rng = random.Random(22)
    for _ in range(200):
        tools = {}
        for _ in range(4):
            properties = {random_text(rng): random_schema(rng) for _ in range(3)}
            schema = {"properties": properties, "required": list(properties)[1:]}
            tools[random_text(rng)] = Tool(print, description=random_text(rng), schema=schema)
        parsed = ast.parse(describe_tools(tools))
        compile(parsed, "prompt", "exec")
        names = {each.name for each in parsed.body if isinstance(each, ast.FunctionDef)}
        assert len(names) == len(tools)
        assert all(to_identifier(name) == name for name in names)


def test_a_result_of_common_types_becomes_json():
    result: dict[str, Any] = {
        "tree": Tree("a"),
        "order": Order(count=1),
        "day": datetime.date(2024, 2, 29),
        "others": (Colour.RED, {1}, iter([b"\xff"])),
    }
    assert json.loads(encode_result(result)) == {
        "tree": {"name": "a", "children": []},
        "order": {"count": 1},
        "day": "2024-02-29",
        "others": ["red", [1], [{"$bytes": "/w=="}]],
    }


@pytest.mark.parametrize("sent", [b"[]", b"\xff", b"[" * 10**6, b'{"a": {"$bytes": "A"}}'], ids=len)
def test_bytes_that_are_not_a_json_object_are_a_type_error(sent):
    with pytest.raises(TypeError, match="the arguments"):
        decode_arguments(sent)


def test_a_record_that_several_schemas_define_alike_is_written_once():
    def tool(name, kind):
        owner = {"type": "object", "title": "Owner", "properties": {"id": {"type": "string"}}}
        item = {"type": "object", "title": "Item", "properties": {"n": {"type": kind}, "by": owner}}
        return sandhost.Tool(print, name=name, schema={"properties": {"item": item}})

    text = sandhost.describe_tools(
        [tool("a", "integer"), tool("b", "integer"), tool("c", "string")]
    )
    classes = [line.split()[1] for line in text.splitlines() if line.startswith("class")]
    assert sorted(classes) == ["Item(TypedDict):", "Item_(TypedDict):", "Owner(TypedDict):"]


def test_a_field_is_taken_as_an_annotation_and_refused_as_a_default():
    def described(count: Annotated[int, pydantic.Field(description="How many.")] = 5): ...

    def mistaken(count: int = pydantic.Field(5)): ...

    assert "count: How many." in describe_tools([described])
    with pytest.raises(sandhost.SandhostError, match="write 'count' as `Annotated"):
        Tool(mistaken)


@pytest.mark.parametrize(
    ("result", "received"),
    [
        (Login("ann"), {"user": "ann"}),
        (
            Upload(userId=1, content=b"\xff", key="secret"),
            {"userId": 1, "content": b"\xff", "key": "**********"},
        ),
        (pd.Series([1, 2]), [1, 2]),
        (pd.Series([1, 2], index=["a", "b"]), {"a": 1, "b": 2}),
        (pd.Series([7, 7, 9]).value_counts(), {"7": 2, "9": 1}),
        (pd.DataFrame({"n": [1, 2]}).query("n > 1"), [{"n": 2}]),
        (pd.DataFrame({"n": [1]}, index=pd.Index([5], name="id")), [{"id": 5, "n": 1}]),
        (pd.DataFrame({"at": [pd.NaT], "n": [pd.NA]}), [{"at": None, "n": None}]),
        (np.array(["2020-01-01", "NaT"], "datetime64[ns]"), ["2020-01-01T00:00:00", None]),
        ([np.float64(0.5), np.bool_(True), np.str_("a")], [0.5, True, "a"]),
        ({np.int64(1): deque([1]), Colour.RED: pd.Timedelta("90s")}, {"1": [1], "red": 90.0}),
    ],
)
def test_a_result_keeps_its_meaning(result, received):
    assert decode_arguments(encode_result({"value": result})) == {"value": received}


@pytest.mark.parametrize(
    ("result", "problem"),
    [
        ({"$bytes": "text"}, "would be taken for bytes"),
        ({(1, 2): 3}, "no keys of the type tuple"),
        (pd.Series([1, 2], index=["a", "a"]), "repeats a label"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "different names"),
    ],
)
def test_a_result_that_would_lose_its_meaning_is_refused(result, problem):
    with pytest.raises(TypeError, match=problem):
        encode_result(result)
