"""Sends values between a smolagents agent and its sandbox, in both directions."""

import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import io
import pathlib
import sys
import threading
import uuid
import zlib
import zoneinfo

import numpy as np
import pandas as pd
import PIL.Image
import pydantic
import pytest
import sandhost
from sandhost.smolagents import SandhostExecutor
from sandhost.smolagents.host_values import HostValues
from smolagents import AgentImage, AgentText, FinalAnswerTool
from smolagents.local_python_executor import InterpreterError


@pytest.fixture(scope="module")
def executor():
    with SandhostExecutor() as opened:
        opened.send_tools({"final_answer": FinalAnswerTool()})
        yield opened


def answer(executor, value, code="final_answer(value)"):
    executor.send_variables({"value": value})
    return executor(code).output


def round_trip(executor, value):
    """Returns the name of the value's class in the sandbox, and the value as it comes back."""
    return answer(executor, value, "final_answer([type(value).__name__, value])")


@pytest.mark.parametrize(
    "value",
    [
        [None, True, -(2**70), float("inf"), "é\0\ud800😀", b"\0\xff", 1j],
        {"$bytes": "AA==", "$set": [[1]], 1: (2, {3}), (4, 5): frozenset([6])},
        {"$bytes": "AA=="},
        datetime.datetime(2026, 3, 1, 2, 3, 4, 5, zoneinfo.ZoneInfo("Europe/Paris")),
        [datetime.date.max, datetime.time(1, 2), datetime.timedelta(-1, 2, 3)],
        [decimal.Decimal("0.10"), fractions.Fraction(1, 3), uuid.UUID(int=1), pathlib.Path("a/b")],
        np.arange(6, dtype=">i2").reshape(2, 3).T,
        np.array(["é", ""]),
        np.array([[1], "a", None], object),
        np.zeros((0, 2)),
        np.datetime64("2026-01-01T00:00:00.000000001"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_crosses_whole(executor, value):
    name, back = round_trip(executor, value)
    expected = value.copy() if isinstance(value, np.ndarray) else value
    assert (name, repr(back)) == (type(value).__name__, repr(expected))


def test_a_subclass_crosses_as_its_plain_value(executor):
    color = enum.Enum("Color", {"RED": "red"}, type=str)
    given = [AgentText("a"), color.RED, np.float32(0.5), np.bool_(True), collections.Counter("aa")]
    assert repr(answer(executor, given)) == "['a', 'red', 0.5, True, {'a': 2}]"
    point = collections.namedtuple("Point", "x y")(1, 2)
    assert answer(executor, point, "final_answer([value.y, value, range(2)])") == [
        2,
        (1, 2),
        [0, 1],
    ]


def test_pandas_values_keep_their_types_and_labels(executor):
    times = pd.date_range("2026-03-28", periods=3, unit="ns")
    frame = pd.DataFrame(
        {
            "number": [1.5, None, 3],
            "text": ["a", None, "é"],
            "nullable": pd.array([1, None, 2**60 + 1], "Int64"),
            "time": times.where([True, False, True]),
            "zoned": times.tz_localize("Europe/Paris"),
            "utc": times.tz_localize("UTC"),
            "month": times.to_period("M"),
            "bin": pd.cut([1, 5, 9], 2),
            7: [[1], {"a": 2}, b""],
        }
    )
    grouped = frame.groupby(["month", "bin"], observed=True)[["number"]].agg(["sum", "max"])
    for each in frame, grouped, frame.set_index("zoned")[["number", "number"]], frame[[]]:
        name, back = round_trip(executor, each)
        assert name == "DataFrame"
        pd.testing.assert_frame_equal(back, each, check_column_type=False)
    name, back = round_trip(executor, frame["bin"].value_counts())
    assert name == "Series"
    pd.testing.assert_series_equal(back, frame["bin"].value_counts())


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "CMYK", "F"])
def test_an_image_keeps_its_pixels(executor, mode):
    image = PIL.Image.radial_gradient("L").resize((9, 5)).convert("RGB").convert(mode)
    assert round_trip(executor, AgentImage(image)) == ["Image", image]


def test_an_object_that_cannot_cross_stays_in_the_host(executor):
    event = threading.Event()
    assert answer(executor, {"a": event})["a"] is event
    assert "<Event that can only be passed to a tool" in executor("value").output
    with pytest.raises(InterpreterError, match="AttributeError: 'set' is out of reach"):
        executor("value['a'].set()")


def test_a_record_shows_its_public_fields_and_comes_back_as_itself(executor):
    class Login(pydantic.BaseModel):
        user: str
        password: pydantic.SecretStr

    @dataclasses.dataclass
    class Order:
        items: list
        login: Login
        token: str = dataclasses.field(repr=False)

    order = Order([1], Login(user="ann", password="hunter2"), "hunter3")
    assert answer(executor, order) is order
    assert executor("[value.items, value.login.user]").output == [[1], "ann"]
    assert "hunter" not in executor("[vars(value), vars(value.login)]").output
    with pytest.raises(InterpreterError, match="this Order is read-only"):
        executor("value.items = []")
    code = "import dataclasses\nfinal_answer(dataclasses.make_dataclass('Own', ['a'])(1))"
    assert executor(code).output == {"a": 1}


def test_a_value_passes_through_a_sandbox_that_lacks_its_library():
    with SandhostExecutor() as executor:
        executor.send_tools({"final_answer": FinalAnswerTool()})
        executor("import sys\nsys.modules['numpy'] = sys.modules['pandas'] = None")
        frame = pd.DataFrame({"a": [1]})
        pd.testing.assert_frame_equal(answer(executor, frame), frame)
        assert "the sandbox cannot load it (import of pandas halted" in executor("value").output


def test_a_library_that_the_host_lacks_is_named(executor, monkeypatch):
    monkeypatch.setitem(sys.modules, "numpy", None)
    with pytest.raises(InterpreterError, match="needs numpy, which is not installed outside"):
        executor("import numpy\nfinal_answer(numpy.ones(1))")


def test_a_variable_that_contains_itself_is_refused(executor):
    cycle = []
    cycle.append(cycle)
    with pytest.raises(sandhost.RequestError, match="'value' contains itself"):
        answer(executor, cycle)


def packed(*parts):
    return HostValues().pack(list(parts))


@pytest.mark.parametrize(
    "forged",
    [
        {"$pickle": ["AA=="]},
        {"$handle": [f"0-{id(sys)}"]},
        {"$ndarray": packed("O", [1], bytes(8))},
        {"$Image": packed("RGB", 10**5, 10**5, zlib.compress(b""), None, {})},
        {"$Image": packed("RGB", 2, 2, zlib.compress(b"short"), None, {})},
        {"$fraction": ["1e999999999", 1]},
        {"$datetime": ["2026-01-01T00:00:00+00:00", "../zone"]},
        {"$ExtensionArray": packed("zoned", np.zeros(1, "M8[ns]"), "dateutil/zone")},
        {"$set": 1, "other": 2},
    ],
    ids=lambda forged: next(iter(forged)),
)
def test_a_malformed_value_is_refused(forged):
    with pytest.raises(TypeError, match="cannot be read outside the sandbox"):
        HostValues().unpack(forged)


@pytest.mark.parametrize(
    "forge",
    [
        lambda handle: {"$tuple": [handle, []]},
        lambda handle: {"$dict": [[handle]]},
        lambda handle: {"$Index": [[["plain", handle]], [None]]},
        lambda handle: {"$ndarray": ["O", [1], [handle]]},
    ],
)
def test_unpacking_never_reads_the_object_of_a_handle(forge):
    values, file = HostValues(), io.StringIO("one\ntwo\n")
    handle = {"$handle": values.pack(file)["$handle"][:1]}
    assert values.unpack({"$tuple": [[handle], []]}) == (file,)
    with pytest.raises(TypeError, match="cannot be read outside the sandbox"):
        values.unpack(forge(handle))
    assert file.tell() == 0


def test_values_cross_to_other_versions_of_the_libraries():
    with SandhostExecutor(options={"python": "/usr/bin/python3"}) as executor:
        executor.send_tools({"final_answer": FinalAnswerTool()})
        test_pandas_values_keep_their_types_and_labels(executor)
        test_an_image_keeps_its_pixels(executor, "P")
