"""`sandhost mcp`, with the official client."""

import asyncio
import base64
import json
import os

import pytest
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


def test_failures_are_results_that_a_model_can_read(connected):
    async def work(client):
        assert "ZeroDivisionError" in await text(client, "run_code", failing=True, code="1/0")
        assert "timeout" in await text(
            client, "run_code", failing=True, code="while 1: pass", timeout=0.1
        )
        assert "'code' is required" in await text(client, "run_code", failing=True)
        assert "outside" in await text(client, "read_file", failing=True, path="../x")
        await text(client, "run_command", command="truncate -s 9M big")
        assert "8MiB" in await text(client, "read_file", failing=True, path="big")

    connected(work)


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


def test_an_expired_sandbox_is_announced_and_replaced(connected, tmp_path):
    async def work(client):
        assert "new sandbox" in await text(client, "run_command", failing=True, command="sleep 9")
        assert await text(client, "run_code", code="1") == "1"

    (tmp_path / "c").write_text("sessions: {max_lifetime: 1s}")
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
