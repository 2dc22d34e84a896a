"""The sandbox client for the OpenAI Agents SDK."""

import asyncio
import io
import json
import shutil
import tarfile
from pathlib import Path
from unittest import mock

import pytest
import sandhost
import scripted_openai
from agents.sandbox import Manifest, errors
from agents.sandbox.entries import Dir, File, LocalFile
from agents.sandbox.manifest import Environment
from agents.sandbox.snapshot import LocalSnapshotSpec
from agents.sandbox.types import User
from agents.sandbox.workspace_paths import SandboxPathGrant
from conftest import ROOT, python
from folders import damage_saves
from sandhost.openai_agents import (
    SandhostSandboxClient,
    SandhostSandboxClientOptions,
    SandhostSandboxSessionState,
)

FALLBACK = {"isolation": "landlock", "python": "/usr/bin/python3"}
# Users have stored files in this format, so the samples must never be regenerated.
VERSION_1 = ROOT / "tests/formats/openai-agents-1"


def in_session(work, config=None, **arguments):
    async def main():
        client = SandhostSandboxClient(config)
        async with await client.create(**arguments) as session:
            await work(session)
        assert not await session.running()
        await client.aclose()

    asyncio.run(main())


def client_for(store):
    return SandhostSandboxClient({"sessions": {"store": store}})


def stored(store):
    with sandhost.Host({"sessions": {"store": store}}, warm=False) as host:
        return host.sessions()


async def resumed(client, state):
    """Resumes from the serialised form of a state, as another process would."""
    text = json.dumps(client.serialize_session_state(state))
    return await client.resume(client.deserialize_session_state(json.loads(text)))


@pytest.mark.parametrize("has_snapshot", [True, False])
def test_an_agent_edits_runs_stops_and_resumes_in_a_new_process(tmp_path, has_snapshot):
    assert asyncio.run(scripted_openai.edit_run_and_stop(tmp_path, has_snapshot)).endswith("42\n")
    # The store keeps the session only if it has the one copy of the files.
    assert [each.asleep for each in stored(tmp_path / "store")] == ([] if has_snapshot else [True])
    code = f"import asyncio, pathlib, sys, scripted_openai as s; print(asyncio.run(s.resume(pathlib.Path(sys.argv[1]), {has_snapshot})), end='')"
    assert python(code, tmp_path).stdout.endswith("42\n42\n")


def test_resume_needs_no_snapshot_and_delete_empties_the_store(config):
    async def main():
        manifest = Manifest(entries={"f": File(content=b"old\n")})
        client, host = SandhostSandboxClient(config), sandhost.AsyncHost(config)
        async with await client.create(manifest=manifest) as first:
            await first.exec("echo new >f; echo home >$HOME/h")
        await client.aclose()
        client = SandhostSandboxClient(config)
        async with await resumed(client, first.state) as second:
            assert (await second.exec("cat f $HOME/h")).stdout == b"new\nhome\n"
        assert str(first.state.session_id) in str(await host.sessions())
        await client.delete(second)
        assert str(first.state.session_id) not in str(await host.sessions())
        async with await resumed(client, first.state) as third:
            shown = (await third.pty_exec_start("cat f", yield_time_s=30)).output
            assert shown.startswith(b"Note: the earlier sandbox has ended")
            assert shown.endswith(b"\nold\n")

    asyncio.run(main())


def test_the_newer_of_the_save_and_the_snapshot_wins(tmp_path):
    async def main():
        client = client_for(tmp_path / "a")
        session = await client.create(snapshot=LocalSnapshotSpec(base_path=tmp_path))
        await session.start()
        await session.stop()
        for store in ("a", "b", "a"):
            if store == "a":
                await session.exec("echo after the snapshot >>log")
            else:
                await session.stop()
            await client.aclose()
            client = client_for(tmp_path / store)
            session = await resumed(client, session.state)
            await session.start()
            if store == "b":
                await session.exec("echo on b >>log")
                await session.stop()
        assert (await session.exec("cat log")).stdout == b"after the snapshot\non b\n"

    asyncio.run(main())


def test_ephemeral_files_stay_out_of_the_last_save(tmp_path):
    async def main():
        client = client_for(tmp_path / "store")
        manifest = Manifest(entries={"key": File(content=b"k", ephemeral=True)})
        async with await client.create(manifest=manifest) as session:
            await session.exec("touch f")
        with sandhost.Host({"sessions": {"store": tmp_path / "store"}}) as host:
            assert host.run("ls", language="bash", session=host.sessions()[0].name).stdout == "f\n"
        async with await resumed(client, session.state) as session:
            assert (await session.exec("cat key")).stdout == b"k"

    asyncio.run(main())


def test_an_unusable_store_is_announced_and_the_agent_works(tmp_path, caplog):
    (tmp_path / "store").write_text("not a folder")
    shown = asyncio.run(scripted_openai.edit_run_and_stop(tmp_path, has_snapshot=True))
    assert shown.endswith("will not outlast a restart.\n42\n")
    assert str(tmp_path / "store") in caplog.text
    assert asyncio.run(scripted_openai.resume(tmp_path, has_snapshot=True)).endswith("42\n42\n")


def test_a_damaged_save_is_reported_until_it_is_deleted(tmp_path):
    async def main():
        client = client_for(tmp_path / "store")
        async with await client.create() as session:
            await session.exec("echo 1 >f")
        damage_saves(tmp_path / "store")
        for _ in range(2):
            session = await resumed(client, session.state)
            with pytest.raises(sandhost.StoreError):
                await session.start()
        await client.delete(session)
        assert stored(tmp_path / "store") == []

    asyncio.run(main())


@pytest.mark.parametrize("options", [None, FALLBACK])
def test_writes_survive_every_resume(tmp_path, options):
    async def main():
        client = SandhostSandboxClient(options=options)
        session = await client.create(snapshot=LocalSnapshotSpec(base_path=tmp_path))
        for _ in range(3):
            async with session:
                await session.exec(
                    "[ -e log ] || { touch log; ln log hard; mkfifo fifo; python3 -m venv --without-pip v; }"
                )
                shown = await session.exec(
                    "test -p fifo && v/bin/python -c 'print(1)' >>log; cat hard"
                )
            await session.aclose()
            stored = json.dumps(client.serialize_session_state(session.state))
            client = SandhostSandboxClient(options=options)
            session = await client.resume(client.deserialize_session_state(json.loads(stored)))
        assert shown.stdout == b"1\n1\n1\n"

    asyncio.run(main())


def test_resume_reattaches_to_a_live_sandbox(tmp_path):
    async def main():
        client = SandhostSandboxClient()
        first = await client.create(snapshot=LocalSnapshotSpec(base_path=tmp_path))
        await first.start()
        await first.stop()
        await first.exec("echo newer >file")
        second = await client.resume(first.state.model_copy())
        await second.start()
        assert (await second.read(Path("file"))).read() == b"newer\n"
        await client.delete(second)
        assert not await first.running()

    asyncio.run(main())


def test_a_manifest_is_applied_and_ephemeral_files_are_not_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("local").write_text("2")
    entries = {
        "d": Dir(children={"a": File(content=b"1")}),
        "b": LocalFile(src=Path("local")),
        "key": File(content=b"3", ephemeral=True),
    }

    async def work(session):
        assert (await session.exec("cat d/a b key; echo $V")).stdout == b"123v\n"
        assert [Path(entry.path).name for entry in await session.ls("d")] == ["a"]
        with tarfile.open(fileobj=await session.persist_workspace()) as archive:
            assert archive.getnames() == ["b", "d", "d/a"]

    in_session(work, manifest=Manifest(entries=entries, environment=Environment(value={"V": "v"})))


def test_failures_raise_the_sdks_errors(config):
    async def work(session):
        await session.exec("ln -s /etc out; mkdir folder")
        for error, attempt in [
            (errors.WorkspaceReadNotFoundError, lambda: session.read(Path("nope"))),
            (errors.WorkspaceArchiveReadError, lambda: session.read(Path("folder"))),
            (errors.InvalidManifestPathError, lambda: session.read(Path("../x"))),
            (errors.InvalidManifestPathError, lambda: session.read(Path("out/passwd"))),
            (errors.WorkspaceWriteTypeError, lambda: session.write(Path("a"), io.StringIO("text"))),
            (
                errors.WorkspaceArchiveWriteError,
                lambda: session.hydrate_workspace(io.BytesIO(b"x" * 999)),
            ),
            (errors.ExecTimeoutError, lambda: session.exec("sleep 9", timeout=0.1)),
            (
                errors.PtySessionNotFoundError,
                lambda: session.pty_write_stdin(session_id=1, chars=""),
            ),
            (errors.ExposedPortUnavailableError, lambda: session.resolve_exposed_port(1)),
        ]:
            with pytest.raises(error):
                await attempt()
        assert (await session.exec("nope", shell=False)).exit_code == 127

    in_session(work, config)


def test_a_granted_path_can_be_used():
    async def work(session):
        await session.write(Path("/tmp/a/b"), io.BytesIO(b"1"))
        assert (await session.read(Path("/tmp/a/b"))).read() == b"1"
        await session.exec("truncate -s 65M /tmp/big")
        assert (await session.read(Path("/tmp/big"))).seek(0, io.SEEK_END) == 65 << 20
        assert await session.read_bounded(Path("/tmp/big"), max_bytes=2) == bytes(2)
        with pytest.raises(errors.WorkspaceArchiveReadError):
            await session.read(Path("/tmp/a"))

    in_session(work, manifest=Manifest(extra_path_grants=(SandboxPathGrant(path="/tmp"),)))


@pytest.mark.parametrize(
    "manifest", [Manifest(root="/elsewhere"), Manifest(users=[User(name="ann")])]
)
def test_what_cannot_be_honoured_is_refused(manifest):
    with pytest.raises(sandhost.RequestError, match="sandhost cannot"):
        asyncio.run(SandhostSandboxClient().create(manifest=manifest))


def test_a_terminal_and_an_exposed_port(config):
    async def work(session):
        started = await session.pty_exec_start(
            "test -t 0 && read a && echo got $a; exit 3", tty=True, yield_time_s=0.25
        )
        ended = await session.pty_write_stdin(
            session_id=started.process_id, chars="x\n", yield_time_s=30
        )
        assert (ended.process_id, ended.exit_code, ended.output) == (None, 3, b"x\r\ngot x\r\n")

        update = await session.pty_exec_start("python3 -um http.server 8000", yield_time_s=0.25)
        while b"Serving" not in update.output:
            update = await session.pty_write_stdin(session_id=update.process_id, chars="")
        endpoint = await session.resolve_exposed_port(8000)
        reader, writer = await asyncio.open_connection(endpoint.host, endpoint.port)
        writer.write(b"GET / HTTP/1.0\r\n\r\n")
        assert b"200 OK" in await reader.read()
        writer.close()

    in_session(work, config, options=SandhostSandboxClientOptions(exposed_ports=(8000,)))


def test_a_bounded_read_does_not_fetch_the_whole_file(config):
    async def work(session):
        assert (await session.exec("echo abc >big; truncate -s 900M big")).ok()
        assert await session.read_bounded(Path("big"), max_bytes=2) == b"ab"
        with pytest.raises(errors.WorkspaceReadNotFoundError):
            await session.read_bounded(Path("nope"), max_bytes=2)

    # A large download would spill into a temporary file, so making one fails the test.
    with mock.patch("tempfile.TemporaryFile", side_effect=AssertionError):
        in_session(work, config)


def test_a_state_and_a_snapshot_of_version_1_are_resumed(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(VERSION_1, tmp_path / "copy"))

    async def main():
        client = SandhostSandboxClient()
        state = client.deserialize_session_state(json.loads(Path("state.json").read_text()))
        assert (state.backend, state.exposed_ports) == ("local", (8000,))
        assert (state.limits, state.labels) == ({"memory": "512MiB"}, {"team": "a"})
        async with await client.resume(state) as session:
            assert (await session.exec("./link; cat key; echo $V")).stdout == b"42\nkv\n"

    asyncio.run(main())


@pytest.mark.parametrize("entries", [{}, {"key": File(content=b"k", ephemeral=True)}])
def test_an_empty_workspace_is_a_tar_that_python_opens(entries):
    async def work(session):
        await session.exec("rm -f key")
        saved = await session.persist_workspace()
        with tarfile.open(fileobj=saved) as archive:
            assert archive.getnames() == ["."]
        saved.seek(0)
        await session.hydrate_workspace(saved)
        assert (await session.exec("touch a; ls")).stdout == b"a\n"

    in_session(work, manifest=Manifest(entries=entries))


def test_a_newer_state_is_refused():
    newer = json.loads((VERSION_1 / "state.json").read_text()) | {"format_version": 2}
    with pytest.raises(sandhost.RequestError, match=r"newer sandhost.*upgrade"):
        SandhostSandboxClient().deserialize_session_state(newer)
    with pytest.raises(ValueError, match=r"newer sandhost.*upgrade"):
        SandhostSandboxSessionState.model_validate_json(json.dumps(newer))


def test_a_snapshot_keeps_its_version_and_a_newer_one_is_refused():
    async def work(session):
        with tarfile.open(fileobj=await session.persist_workspace()) as saved:
            name, version = saved.pax_headers["comment"].rsplit(" ", 1)
        newer = io.BytesIO()
        headers = {"comment": f"{name} {int(version) + 1}"}
        tarfile.open(fileobj=newer, mode="w", pax_headers=headers).close()
        newer.seek(0)
        with pytest.raises(errors.WorkspaceArchiveWriteError, match=r"newer sandhost.*upgrade"):
            await session.hydrate_workspace(newer)

    # An ephemeral file makes the adapter rewrite the archive.
    in_session(work, manifest=Manifest(entries={"key": File(content=b"k", ephemeral=True)}))


def test_a_client_on_a_view_saves_only_its_own_sessions(tmp_path):
    async def main():
        async with sandhost.AsyncHost({"sessions": {"store": tmp_path / "store"}}) as host:
            view = host.for_client(sandhost.Client("ann"))
            other = await view.session("other")
            client = SandhostSandboxClient(view)
            session = await client.create()
            await session.start()
            assert (await session.exec("echo 1")).stdout == b"1\n"
            await client.aclose()
            found = {(each.client, each.asleep) for each in await host.sessions() if each.durable}
            assert found == {("ann", True)}
            assert (await other.run("print(2)")).stdout == "2\n"

    asyncio.run(main())
