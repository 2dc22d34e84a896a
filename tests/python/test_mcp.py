"""Tests of `sandhost mcp`, through the official client and with raw JSON-RPC."""

import asyncio
import base64
import json
import os
import re
import signal
import socket
import subprocess

import psutil
import pytest
from both_hosts import on_both_hosts
from conftest import SANDHOST, cli, eventually, is_running
from mcp import Client, StdioServerParameters


@pytest.fixture(params=["auto", "legacy"])
def connected(request):
    def run(work, *arguments):
        async def main():
            server = StdioServerParameters(
                command=SANDHOST, args=["mcp", *map(str, arguments)], env=dict(os.environ)
            )
            async with Client(server, mode=request.param) as client:
                assert (client.protocol_version == "2026-07-28") == (request.param == "auto")
                await work(client)

        asyncio.run(main())

    return run


async def text(client, tool, failing=False, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error == failing, result
    return result.content[0].text


@on_both_hosts
def test_every_tool(connected):
    async def work(client):
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert names == ["run_code", "run_command", "read_file", "write_file", "list_files"]
        await text(client, "write_file", path="d/é.txt", content="41")
        await text(client, "run_code", code="n = int(open('d/é.txt').read())")
        assert await text(client, "run_code", code="print('is'); n + 1") == "is\n42"
        assert (
            await text(client, "run_command", failing=True, command="cat d/*; exit 3")
            == "41\nexit code 3"
        )
        assert await text(client, "read_file", path="d/é.txt") == "41"
        assert await text(client, "list_files", recursive=True) == "d/\nd/é.txt (2 bytes)\n"
        await text(client, "write_file", path="a b", content="/w==", encoding="base64")
        assert (await client.call_tool("read_file", {"path": "a b"})).content[
            0
        ].resource.blob == "/w=="
        (plot,) = (
            await client.call_tool(
                "run_code", {"code": "import matplotlib.pyplot as p; p.plot([1]);"}
            )
        ).content
        assert base64.b64decode(plot.data).startswith(b"\x89PNG")

    connected(work)


@on_both_hosts
def test_failures_are_results_that_a_model_can_read(connected):
    async def work(client):
        assert "ZeroDivisionError" in await text(client, "run_code", failing=True, code="1/0")
        assert "timeout" in await text(
            client, "run_code", failing=True, code="while 1: pass", timeout=0.1
        )
        assert "'code' is required" in await text(client, "run_code", failing=True)
        assert "outside" in await text(client, "read_file", failing=True, path="../x")
        await text(client, "run_command", command="truncate -s 8M big")
        assert "7MiB" in await text(client, "read_file", failing=True, path="big")

    connected(work)


@on_both_hosts
def test_progress_and_cancellation(connected):
    async def work(client):
        reported = asyncio.Event()

        async def on_progress(progress, total, message):
            if "up" in message:
                reported.set()

        code = "import os; n = 1; print('up'); os.system('sleep 617')"
        running = asyncio.create_task(
            client.call_tool(
                "run_code", {"code": code, "timeout": 600}, progress_callback=on_progress
            )
        )
        await asyncio.wait_for(reported.wait(), 30)
        assert await text(client, "list_files") == "(empty)"
        running.cancel()
        assert await asyncio.wait_for(text(client, "run_code", code="n"), 30) == "1"
        eventually(lambda: not is_running("sleep 617"))

    connected(work)


def test_a_sandbox_that_is_set_to_expire_is_announced_and_replaced(connected, tmp_path):
    async def work(client):
        assert "new sandbox" in await text(client, "run_command", failing=True, command="sleep 9")
        assert await text(client, "run_code", code="1") == "1"

    (tmp_path / "c").write_text("sessions: {max_lifetime: 1s, when_idle: end}")
    connected(work, "--config", tmp_path / "c")


def test_bad_messages_get_json_rpc_errors():
    future = {"_meta": {"io.modelcontextprotocol/protocolVersion": "2999-01-01"}}
    messages = [
        "{",
        "[" * 9999,
        "[]",
        '{"id": 1}',
        '{"id": 2, "method": "x"}',
        '{"id": 3, "method": "tools/call", "params": 1}',
        json.dumps({"id": 4, "method": "ping", "params": future}),
    ]
    replies = cli("mcp", input="\n".join(messages)).stdout.splitlines()
    assert [json.loads(reply)["error"]["code"] for reply in replies] == [
        -32700,
        -32700,
        -32600,
        -32600,
        -32601,
        -32602,
        -32022,
    ]


def call(number, tool, meta=None, **arguments):
    params = {"name": tool, "arguments": arguments, "_meta": meta or {}}
    return {"id": number, "method": "tools/call", "params": params}


def cancel(number):
    return {"method": "notifications/cancelled", "params": {"requestId": number}}


@pytest.fixture
def serve():
    servers = []

    def start(*arguments):
        command = [SANDHOST, "mcp", *arguments]
        servers.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        return servers[-1]

    yield start
    for server in servers:
        with server:
            server.terminate()


def tell(server, message):
    server.stdin.write(json.dumps(message).encode() + b"\n")
    server.stdin.flush()


def ask(server, message):
    tell(server, message)
    return json.loads(server.stdout.readline())


@on_both_hosts
def test_a_batch_is_answered_with_one_array(serve):
    server = serve()
    ask(server, {"id": 0, "method": "initialize", "params": {"protocolVersion": "2025-03-26"}})
    tell(server, [{"method": "notifications/initialized"}])
    slow = call(3, "run_command", command="sleep 618")
    batch = [call(1, "run_code", code="6 * 7"), {"id": 2, "method": "ping"}, slow, cancel(3), []]
    replies = {reply["id"]: reply for reply in ask(server, batch)}
    assert replies.keys() == {1, 2, None}
    assert replies[1]["result"]["content"][0]["text"] == "42"
    assert replies[None]["error"]["code"] == -32600


def test_every_revision_that_is_offered_is_accepted(serve):
    def list_tools(revision):
        meta = {"io.modelcontextprotocol/protocolVersion": revision}
        return ask(server, {"id": 1, "method": "tools/list", "params": {"_meta": meta}})

    server = serve()
    for revision in list_tools("2999-01-01")["error"]["data"]["supported"]:
        tools = list_tools(revision)["result"]["tools"]
        # run_code and run_command must not claim a closed world, because a policy can open the network.
        assert all(tool.get("annotations", {}).get("openWorldHint", True) for tool in tools[:2])


def test_it_answers_while_the_sandbox_opens(serve, tmp_path, monkeypatch):
    # This engine accepts connections and never answers.
    engine = socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/s")
    server = serve("--backend", "docker")
    progress = ask(server, call(1, "list_files", {"progressToken": "t"}))
    assert progress["params"]["message"] == "starting the sandbox"
    tell(server, cancel(1))
    tell(server, {"id": 2, "method": "ping"})
    assert next(reply["id"] for reply in map(json.loads, server.stdout) if "id" in reply) == 2
    engine.close()


def test_a_sandbox_that_cannot_open_fails_each_call(serve):
    server = serve("--backend", "docker")
    for number in (1, 2):
        assert ask(server, call(number, "list_files"))["result"]["isError"]


def test_no_reply_overflows_the_typescript_clients_buffer(serve):
    server = serve("--max-output-chars", "10000000")
    ask(server, call(1, "run_command", command="truncate -s 7M a; yes '' | head -c 7M >b"))
    for path, sign in (("a", b'"blob"'), ("b", b"left out")):
        tell(server, call(2, "read_file", path=path))
        reply = server.stdout.readline()
        assert sign in reply
        assert len(reply) < 10 << 20


def test_a_long_file_is_read_in_exact_pieces(serve):
    server = serve("--max-output-chars", "2000")
    whole = "".join(f"\x1b[1m{n} é\r\n" for n in range(900))
    answer(server, "write_file", path="f", content=whole)
    read, piece = "", answer(server, "read_file", path="f")
    while note := re.search(r"\[\.\.\. \d+ characters left out; .* offset (\d+) \.\.\.\]", piece):
        assert len(piece) <= 2000
        read += piece[: note.start()]
        piece = answer(server, "read_file", path="f", offset=int(note[1]))
    assert read + piece == whole
    assert "past the end" in answer(server, "read_file", path="f", offset=10**6)
    assert "'offset' must be" in answer(server, "read_file", path="f", offset=-1)


def renderer_of(server):
    (found,) = (
        child
        for child in psutil.Process(server.pid).children()
        if child.cmdline()[-1].endswith("sandhost-render.pyz")
    )
    return found


def test_the_renderer_is_replaced_if_it_dies_and_ends_with_the_server(serve):
    server = serve()
    answer(server, "run_code", code="n = 42")
    renderer_of(server).kill()
    assert answer(server, "run_code", code="n") == "42"
    renderer = renderer_of(server)
    server.stdin.close()
    assert server.wait(60) == 0
    assert not renderer.is_running()


@on_both_hosts
def test_it_stops_the_code_when_the_client_has_gone(serve):
    server = serve()
    tell(server, call(1, "run_command", command="sleep 619", timeout=600))
    eventually(lambda: is_running("sleep 619"))
    server.stdin.close()
    server.stdout.close()
    server.wait(30)
    eventually(lambda: not is_running("sleep 619"))


def answer(server, tool, **arguments):
    result = ask(server, call(1, tool, **arguments))["result"]
    return "\n".join(block["text"] for block in result["content"])


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Gives the test a store of its own. Returns a function that lists the sessions there."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return lambda: list(map(json.loads, cli("sessions", "list", "--json").stdout.splitlines()))


@pytest.mark.parametrize("limit", ["idle_timeout", "max_lifetime"])
def test_the_session_outlives_its_limits_and_the_model_hears_what_was_left_out(
    serve, stored, tmp_path, limit
):
    folder = tmp_path / "folder"
    folder.mkdir()
    server = serve("--set", f"sessions.{limit}=2s", "--dir", folder)
    answer(server, "run_code", code="import socket; n = 42; plug = socket.socket()")
    eventually(lambda: stored()[0]["asleep"])
    (folder / "new").write_text("text")
    said = answer(server, "run_code", code="print(n, open('new').read())")
    assert said.startswith("42 text\n")
    assert said.count("plug") == 1


@pytest.mark.parametrize("number", [None, signal.SIGTERM])
def test_the_session_is_deleted_when_the_connection_ends(serve, stored, number):
    server = serve()
    answer(server, "list_files")
    assert [each["name"][:4] for each in stored()] == ["mcp-"]
    server.send_signal(number) if number else server.stdin.close()
    assert server.wait(60) == 0
    assert stored() == []


def test_a_session_that_was_deleted_is_announced_and_replaced(serve, stored):
    server = serve()
    answer(server, "run_code", code="n = 1")
    assert cli("sessions", "delete", stored()[0]["name"]).returncode == 0
    assert "new sandbox" in answer(server, "run_code", code="n")
    assert answer(server, "run_code", code="'n' in globals()") == "False"


def test_it_works_without_a_store(serve, tmp_path):
    (tmp_path / "file").touch()
    server = serve("--set", f"sessions.store={tmp_path}/file")
    answer(server, "run_code", code="n = 42")
    assert answer(server, "run_code", code="n") == "42"
