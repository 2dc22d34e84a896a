"""Tests what a Python server needs of a host: clients and their quotas, reloads, load and gc."""

import asyncio
import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import sandhost
from conftest import eventually, python
from sandhost import AccessError, CapacityError, Client, ConfigError, RequestError, SessionError
from serving import serving

ENDLESS = "import time; print(flush=True); time.sleep(600)"
TWO_BACKENDS = {"backends": {"local": {}, "other": {"plugin": "local"}}}
OWNERS_CALLS = {
    "for_client": [Client("b")],
    "update_client": [Client("b")],
    "remove_client": ["b"],
    "stop_waking": [],
    "reload": [],
    "load": [],
    "collect_garbage": [],
}


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    """Keeps other tests' durable sessions out of the owner's list."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))


def names(host):
    return sorted((each.client or "", each.name) for each in host.sessions())


def test_each_client_has_sessions_of_its_own(host):
    ann, bob = host.for_client(Client("ann")), host.for_client(Client("bob"))
    with ann.session("s") as hers, bob.session("s") as his:
        hers.run("n = 'ann'")
        his.run("n = 'bob'")
        assert ann.run("print(n)", session="s").stdout == "ann\n"
        (child,) = hers.fork()
        assert child.run("print(n)").stdout == "ann\n"
        snapshot = hers.snapshot()
        with pytest.raises(RequestError, match="snapshot"):
            his.rollback(snapshot)
        with pytest.raises(SessionError):
            host.run("n", session="s")
        assert names(bob) == [("bob", "s")]
        assert names(host) == sorted([("ann", "s"), ("ann", child.id), ("bob", "s")])
        assert names(host.for_client(Client("ops", admin=True))) == names(host)
    assert (ann.client, host.client) == (Client("ann"), None)


def test_quotas_hold_and_an_update_reaches_every_view(host):
    first, second = (host.for_client(Client("ann", max_sessions=1, concurrency=1)) for _ in "12")
    kept = first.session()
    with pytest.raises(CapacityError, match="may have 1 sessions"):
        second.session()
    running, waiting = first.start(ENDLESS), second.start("print(1)")
    running.read()
    load = host.load()
    assert (load.running, load.queued, load.sessions) == (1, 1, 1)
    assert host.for_client(Client("bob")).run("print(2)").stdout == "2\n"
    running.cancel()
    assert waiting.wait().stdout == "1\n"

    host.update_client(Client("ann", max_sessions=2))
    assert second.client.max_sessions == 2
    assert second.session().id != kept.id


def test_a_client_keeps_to_its_backends():
    with sandhost.Host(TWO_BACKENDS, warm=False) as host:
        ann = host.for_client(Client("ann", backends=["other"]))
        assert (ann.backends(), "docker" in host.backends()) == (["other"], True)
        assert host.for_client(Client("bob")).backends() == ["local", "other"]
        assert [(report.name, report.usable) for report in ann.diagnose()] == [("other", True)]
        for call in (lambda: ann.run("1", backend="local"), lambda: ann.diagnose("local")):
            with pytest.raises(AccessError):
                call()
        session = ann.session()
        running = session.start(ENDLESS)
        running.read()
        host.update_client(Client("ann", backends=["local"]))
        assert running.wait().status == "cancelled"
        with pytest.raises(AccessError):
            session.run("1")
        assert ann.run("1").backend == "local"


def test_a_removed_client_can_do_nothing_but_keeps_its_durable_sessions(host):
    ann = host.for_client(Client("ann"))
    plain, durable = ann.session(), ann.session("kept", durable=True)
    durable.run("n = 1")
    running = plain.start(ENDLESS)
    running.read()
    host.remove_client("ann")
    assert running.wait().status == "cancelled"
    for call in (ann.session, ann.backends, lambda: ann.run("1"), lambda: durable.run("1")):
        with pytest.raises(AccessError, match="has been removed"):
            call()
    ann.close()
    eventually(lambda: host.load().sessions == 0)
    again = host.for_client(Client("ann")).session("kept", durable=True)
    assert again.run("print(n)").stdout == "1\n"
    again.delete()


def test_a_removed_client_cannot_end_what_is_not_its_own(host):
    removed = host.for_client(Client("ops", admin=True))
    host.remove_client("ops")
    with (
        host.for_client(Client("bob")).session() as bobs,
        host.for_client(Client("ops")).session("s") as namesakes,
    ):
        snapshot = bobs.snapshot()
        with pytest.raises(AccessError, match="has been removed"):
            removed.delete_snapshot(snapshot.id, client="bob")
        with pytest.raises(AccessError, match="has been removed"):
            removed.start_action({"action": "close_session", "session": "s"}).wait()
        bobs.rollback(snapshot)
        assert namesakes.run("1").ok


@pytest.mark.parametrize(
    ("call", "argument"),
    [("remove_client", "ann"), ("update_client", Client("ann", backends=["other"]))],
)
def test_an_action_that_is_starting_does_not_miss_a_change_of_rights(call, argument, monkeypatch):
    with sandhost.Host(TWO_BACKENDS, warm=False) as host, ThreadPoolExecutor(1) as thread:
        ann = host.for_client(Client("ann"))
        start, changes = host._connection.start, []

        def start_after_the_change(*arguments):
            changes.append(thread.submit(getattr(host, call), argument))
            wait(changes, timeout=0.2)
            return start(*arguments)

        monkeypatch.setattr(host._connection, "start", start_after_the_change)
        running = ann.start(ENDLESS, backend="local", timeout=20)
        changes[0].result()
        assert running.wait().status == "cancelled"


def test_closing_a_view_closes_only_its_own_sessions(host, tmp_path):
    other = host.for_client(Client("ann")).session("other")
    with host.for_client(Client("ann")) as view:
        own = view.session("own", dir=tmp_path)
        own.run("open('made', 'w').write('1')")
        view.session("detached").detach()
    assert (tmp_path / "made").read_text() == "1"
    assert names(host) == [("ann", "detached"), ("ann", "other")]
    with pytest.raises(RequestError, match="view of the host is closed"):
        view.run("1")
    own.close()
    assert other.run("print(1)").stdout == "1\n"


def test_a_session_in_a_garbage_cycle_is_closed_as_its_clients(host):
    with host.session("s") as owners:
        cycle = [host.for_client(Client("ann")).session("s")]
        cycle.append(cycle)
        del cycle
        gc.collect()
        eventually(lambda: names(host) == [("", "s")])
        assert owners.run("1").ok


def test_views_that_threads_make_at_once_share_their_rights(host):
    with ThreadPoolExecutor(8) as threads:
        views = list(threads.map(lambda _: host.for_client(Client("ann")), range(200)))
    host.update_client(Client("ann", concurrency=3))
    assert {view.client.concurrency for view in views} == {3}


@pytest.mark.parametrize(
    ("client", "message"),
    [
        ("ann", "give a sandhost.Client"),
        (Client(""), "cannot be empty"),
        (Client("a", backends=[]), "`backends` is empty"),
        (Client("a", backends="local"), "backends"),
        (Client("a", concurrency=-1), "concurrency"),
        (Client("a", concurrency=0), "nothing could run"),
        (Client("a", max_sessions="many"), "max_sessions"),
    ],
)
def test_a_bad_client_is_explained(host, client, message):
    with pytest.raises(RequestError, match=message):
        host.for_client(client)


def test_only_a_view_can_be_shared_or_copied(host):
    view = host.for_client(Client("ann"))
    assert copy.deepcopy(view).client == sandhost.AsyncHost(view).client == Client("ann")
    with pytest.raises(ConfigError, match="for_client"):
        sandhost.Host(host)
    with pytest.raises(ConfigError, match="a view takes no"):
        sandhost.Host(view, backend="local")
    for call in (lambda: copy.deepcopy(host), lambda: pickle.dumps(view)):
        with pytest.raises(TypeError, match="cannot be copied"):
            call()


def test_a_view_and_a_remote_host_are_refused_the_owners_calls(host):
    with serving() as served, sandhost.connect(served.address) as remote:
        assert remote.backends() == ["local"]
        for client, cure in (
            (remote, "a server does"),
            (host.for_client(Client("a")), "this view"),
        ):
            for name, arguments in OWNERS_CALLS.items():
                with pytest.raises(AccessError, match=f"`{name}`.*{cure}"):
                    getattr(client, name)(*arguments)


def test_a_closed_host_refuses_the_owners_calls(host):
    host.close()
    for name, arguments in OWNERS_CALLS.items():
        with pytest.raises(RequestError, match="closed"):
            getattr(host, name)(*arguments)


def test_a_reload_takes_a_good_config_and_keeps_sessions(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("env: {N: old}")
    show = "import os; print(os.environ['N'])"
    with sandhost.Host(config) as host, host.session() as session:
        config.write_text("env: {N: new}")
        host.reload()
        config.write_text("timout: 1")
        with pytest.raises(ConfigError, match="did you mean 'timeout'"):
            host.reload()
        assert (host.run(show).stdout, session.run(show).stdout) == ("new\n", "old\n")


def test_asyncio_has_the_same_calls():
    async def main():
        async with sandhost.AsyncHost(TWO_BACKENDS) as host:
            async with host.for_client(Client("ann", max_sessions=1, backends=["other"])) as ann:
                session = await ann.session()
                assert (await session.run("1")).backend == "other"
                with pytest.raises(CapacityError):
                    await ann.session()
                assert await ann.backends() == ["other"]
                load = await host.load()
                assert load.sessions == 1
                assert "local" in [pool.backend for pool in load.pools]
            assert (await host.load()).sessions == 0
            await host.reload()
            sweeps = await host.collect_garbage(dry_run=True)
            assert [(s.backend, s.problem) for s in sweeps[:2]] == [
                ("local", None),
                ("other", None),
            ]
            (sweep,) = await host.collect_garbage("locl")
            assert "did you mean 'local'" in sweep.problem

    asyncio.run(main())


def test_a_host_that_is_stopping_wakes_no_durable_session(host):
    session = host.session(durable=True)
    session.sleep()
    host.stop_waking()
    with pytest.raises(sandhost.UnavailableError, match="stopping"):
        session.run("1")
    session.delete()


def test_a_cell_can_replace_its_session_once_that_has_ended(config):
    options = {"session": "replaced", "opens_session": True}
    with sandhost.Host(config) as host:
        host.run("n = 1", **options, closes_session=True)
        with pytest.raises(SessionError):
            host.run("1", **options)
        with pytest.raises(RequestError, match="needs `opens_session`"):
            host.run("1", session="replaced", replaces_ended_session=True)
        result = host.run("print('n' in dir())", **options, replaces_ended_session=True)
        assert (result.stdout, result.state_lost) == ("False\n", True)


def test_a_view_keeps_its_quota_in_a_forked_child():
    code = """
import os, sandhost
view = sandhost.Host().for_client(sandhost.Client("ann", max_sessions=1))
if not os.fork():
    first = view.session()
    try:
        view.session()
    except sandhost.CapacityError as error:
        print(error.name)
else:
    os.wait()
"""
    assert python(code).stdout == "TooManySessions\n"
