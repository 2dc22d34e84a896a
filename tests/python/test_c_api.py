"""Calls the C API as a server of one's own would: reloads, load, garbage and clients."""

import ctypes
import json
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

import pytest
from conftest import ROOT, eventually


class ToolCall(ctypes.Structure):
    _fields_ = (
        ("id", c_uint64),
        ("name", c_char_p),
        ("arguments", c_void_p),
        ("length", c_size_t),
        ("is_withdrawn", c_int),
    )


SIGNATURES = {
    "free": (None, c_void_p),
    "host_open": (c_void_p, c_char_p, c_void_p, c_void_p, c_void_p),
    "host_free": (None, c_void_p),
    "host_reload": (c_int, c_void_p, POINTER(c_void_p)),
    "host_load": (c_void_p, c_void_p),
    "host_collect_garbage": (c_void_p, c_void_p, c_char_p, c_int),
    "host_update_client": (None, c_void_p, c_void_p),
    "host_remove_client": (None, c_void_p, c_char_p),
    "host_backends": (c_void_p, c_void_p, c_void_p),
    "host_stop_waking": (None, c_void_p),
    "client_new": (c_void_p, c_char_p, POINTER(c_void_p)),
    "client_free": (None, c_void_p),
    "start_for": (c_void_p, c_void_p, c_void_p, c_char_p, c_void_p, c_size_t, c_uint),
    "result_json": (c_char_p, c_void_p, c_int),
    "operation_free": (None, c_void_p),
    "operation_next_call": (POINTER(ToolCall), c_void_p),
    "operation_answer": (None, c_void_p, c_uint64, c_char_p, c_size_t, c_char_p),
    "tool_call_free": (None, POINTER(ToolCall)),
}
STREAM_TOOL_CALLS = 4


class CHost:
    """A `sandhost_host`, with each function of SIGNATURES as an attribute."""

    def __init__(self, config):
        library = ctypes.CDLL(str(ROOT / "build/lib/libsandhost.so"))
        for name, (returns, *takes) in SIGNATURES.items():
            function = getattr(library, f"sandhost_{name}")
            function.restype, function.argtypes = returns, takes
            setattr(self, name, function)
        self.config = config
        options = json.dumps({"config_file": str(config), "warm": False})
        self.host = self.host_open(options.encode(), None, None, None)

    def take(self, text):
        copied = ctypes.string_at(text).decode()
        self.free(text)
        return copied

    def run(self, client=None, **action):
        operation = self.start_for(self.host, client, json.dumps(action).encode(), None, 0, 0)
        result = json.loads(self.result_json(operation, 1))
        self.operation_free(operation)
        return result

    def sessions(self):
        return json.loads(self.take(self.host_load(self.host)))["sessions"]


@pytest.fixture
def c(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "config.yaml").write_text("max_timeout: 1m")
    opened = CHost(tmp_path / "config.yaml")
    yield opened
    opened.host_free(opened.host)


def test_a_reload_takes_a_good_config_and_reports_a_bad_one(c):
    assert c.run(code="", timeout="2m")["status"] == "rejected"
    c.config.write_text("max_timeout: 3m")
    assert c.host_reload(c.host, None) == 1
    c.config.write_text("timout: 1")
    error = c_void_p()
    assert c.host_reload(c.host, byref(error)) == 0
    assert "did you mean 'timeout'" in c.take(error)
    assert c.run(code="", timeout="2m")["status"] == "ok"


def test_collecting_garbage_reports_on_each_backend(c):
    (sweep,) = json.loads(c.take(c.host_collect_garbage(c.host, b"local", 1)))
    assert (sweep["backend"], sweep["problem"]) == ("local", None)
    (sweep,) = json.loads(c.take(c.host_collect_garbage(c.host, b"locl", 1)))
    assert "did you mean 'local'" in sweep["problem"]


def test_a_client_has_its_own_sessions_and_quota(c):
    one = c.client_new(b'{"name": "a", "max_sessions": 1}', None)
    two = c.client_new(b'{"name": "a", "max_sessions": 2}', None)
    assert c.run(one, action="open_session", session="s")["status"] == "ok"
    assert c.run(code="", session="s")["error"]["name"] == "UnknownSession"
    assert c.run(one, action="open_session")["error"]["name"] == "TooManySessions"
    c.host_update_client(c.host, two)
    assert c.run(two, action="open_session")["status"] == "ok"
    c.client_free(one)
    c.client_free(two)
    assert c.sessions() == 2
    c.host_remove_client(c.host, b"a")
    eventually(lambda: c.sessions() == 0)


def test_the_store_has_its_actions_in_json(c):
    def ok(client=None, **action):
        result = c.run(client, **action)
        assert result["status"] == "ok", result
        return result

    assert ok(action="open_session", session="s", durable=True)["durable"]
    ok(code="n = 1", session="s")
    snapshot = ok(action="take_snapshot", session="s")["snapshot"]
    ok(code="n = 2", session="s")
    children = ok(action="fork_session", session="s", count=2)["sessions"]
    ok(action="rollback", session="s", snapshot=snapshot)
    ok(action="sleep_session", session="s")
    load = json.loads(c.take(c.host_load(c.host)))
    assert (load["sessions"], load["sleeping_sessions"]) == (0, 2)
    copy = ok(action="open_session", snapshot=snapshot)["session"]
    names = ["s", copy, *(child["name"] for child in children)]
    assert [ok(code="print(n, end='')", session=name)["stdout"] for name in names] == list("1122")

    plain = c.client_new(b'{"name": "a"}', None)
    admin = c.client_new(b'{"name": "b", "admin": true}', None)
    assert "sessions" not in ok(plain, action="list_sessions")
    assert {each["name"] for each in ok(admin, action="list_sessions")["sessions"]} == set(names)
    c.client_free(plain)
    c.client_free(admin)
    ok(action="delete_snapshot", snapshot=snapshot)
    assert "sessions" not in ok(action="list_sessions", snapshots=True)
    ok(action="delete_session", session="s")
    assert "s" not in {each["name"] for each in ok(action="list_sessions")["sessions"]}


def test_the_backends_are_listed_for_the_owner_and_for_a_client(c):
    assert {"local", "docker"} <= set(json.loads(c.take(c.host_backends(c.host, None))))
    client = c.client_new(b'{"name": "a", "backends": ["docker"]}', None)
    assert json.loads(c.take(c.host_backends(c.host, client))) == ["docker"]
    c.client_free(client)


def test_a_host_that_is_stopping_wakes_no_durable_session(c):
    c.run(action="open_session", session="s", durable=True)
    c.run(action="sleep_session", session="s")
    c.host_stop_waking(c.host)
    assert c.run(code="", session="s")["error"]["name"] == "Draining"


def test_removing_the_empty_name_leaves_the_owners_sessions(c):
    c.run(action="open_session", session="s")
    c.host_remove_client(c.host, b"")
    assert c.run(code="", session="s")["status"] == "ok"


def test_a_bad_client_is_explained(c):
    error = c_void_p()
    assert c.client_new(b"{}", byref(error)) is None
    assert c.take(error) == "'name' is required"


def test_a_caller_answers_the_calls_to_its_tools(c):
    tools = [{"name": "ask", "parameters": [{"name": "text"}]}]
    action = {"code": "print(ask('a'))\nask(b'b')", "tools": tools}
    assert "SANDHOST_STREAM_TOOL_CALLS" in c.run(**action)["error"]["message"]
    operation = c.start_for(c.host, None, json.dumps(action).encode(), None, 0, STREAM_TOOL_CALLS)
    answers, asked = [(b"[1]", None), (b"not now", b"Busy")], []
    while pointer := c.operation_next_call(operation):
        call, (content, error) = pointer.contents, answers.pop(0)
        asked.append((call.name, json.loads(ctypes.string_at(call.arguments, call.length))))
        c.operation_answer(operation, call.id, content, len(content), error)
        c.tool_call_free(pointer)
    result = json.loads(c.result_json(operation, 1))
    c.operation_free(operation)
    assert asked == [(b"ask", {"text": "a"}), (b"ask", {"text": {"$bytes": "Yg=="}})]
    assert (result["stdout"], result["error"]["message"]) == ("[1]\n", "not now")
