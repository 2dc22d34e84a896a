"""The session store: crashes, damage, limits, retention, and hosts that share it."""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sandhost
from conftest import ROOT, cli, eventually, python
from rigs import in_own_mounts


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def settings(store, **sessions):
    return {"sessions": {"store": str(store), **sessions}}


def host_on(store, **sessions):
    return sandhost.Host(settings(store, **sessions))


def entries(store):
    return sorted(path for path in store.glob("clients/*/*") if path.is_dir())


def layers(store):
    return {path.name: path.stat().st_size for path in store.rglob("*.layer")}


def save(store, code="n = 1; open('f', 'w').write('kept')", **sessions):
    with host_on(store, **sessions) as host, host.session("a", durable=True) as session:
        assert session.run(code).ok


def start_host(store, code, **sessions):
    """Runs `code` in a new process, in which `session` is the durable session "a"."""
    prefix = (
        f"import sandhost, os, sys, time\nhost = sandhost.Host({settings(store, **sessions)!r})\n"
        "session = host.session('a', durable=True)\n"
    )
    command = [sys.executable, "-u", "-c", prefix + code]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def kill(process):
    process.kill()
    return process.communicate()[0]


# Each cell changes a variable and several files together, so a save that is not whole shows.
COUNT = """
def step():
    global n, blob
    n += 1
    blob = bytes([n % 256]) * 300_000
    for name in "first", "d/second", f"only-{n}":
        open(name, "w").write(f"{n:9}" * 20_000)
    os.remove(f"only-{n - 1}")
def check():
    assert sorted(os.listdir()) == ["d", "first", f"only-{n}"], (n, os.listdir())
    assert {open(name).read() for name in ("first", "d/second", f"only-{n}")} == {f"{n:9}" * 20_000}
    assert blob == bytes([n % 256]) * 300_000
    print(n)
import os
n = 0
os.mkdir("d")
open("only-0", "w").close()
step()
"""
# The host reports each step, and each step that it has seen a save begin after and end.
KEEP_COUNTING = """
print("woke", session.run("check()").stdout.strip() or "broken")
while True:
    n = session.run("step(); print(n)").stdout.strip()
    print("ran", n)
    if int(n) % 5 == 0:
        session.snapshot().delete()
        print("saved", n)
"""


@pytest.mark.parametrize("kills", [15, pytest.param(200, marks=pytest.mark.slow)])
def test_a_killed_host_leaves_a_whole_save(store, kills):
    save(store, COUNT)
    chance, least, most = random.Random(18), 1, 1
    for kill in range(kills + 1):
        # With so short an interval, one save begins as soon as the last has ended.
        process = start_host(store, KEEP_COUNTING, save_interval="5ms")
        first = process.stdout.readline().split()
        said = []
        # On a busy machine, every host might otherwise die before its first save.
        while kill == 0 and (not said or said[-1][0] != "saved"):
            said.append(process.stdout.readline().split())
        time.sleep(chance.uniform(0, 0.25))
        process.kill()
        said += [line.split() for line in process.stdout if line.endswith("\n")]
        process.communicate()
        woke = int(first[1])
        assert least <= woke <= most + 1
        least = max([woke] + [int(n) for what, n in said if what == "saved"])
        most = max([woke] + [int(n) for _, n in said])
    assert least > 1
    with host_on(store) as host:
        host.delete_session("a")
        for snapshot in host.snapshots():
            host.delete_snapshot(snapshot.name)
    cli("gc", "--set", f"sessions.store={store}")
    assert entries(store) == []


def test_changes_are_saved_without_being_asked_and_the_wake_names_its_save(store):
    code = "session.run('n = 41'); session.write_file('f', 'marker-1'); print(); input()"
    process = start_host(store, code, save_interval="100ms")
    process.stdout.readline()
    eventually(lambda: is_committed(store, b"marker-1"))
    kill(process)
    with host_on(store) as host, host.session("a", durable=True) as session:
        result = session.run("print(n + 1)")
        assert result.stdout == "42\n"
        (warning,) = result.warnings
        assert re.search(r"woke from its save of \d{4}-\d\d-\d\d \d\d:\d\d:\d\d", warning)
        assert session.run("pass").warnings == []


def is_committed(store, text):
    """Returns whether a layer that a manifest names holds `text`."""
    try:
        return any(
            text in (manifest.parent / layer["file"]).read_bytes()
            for manifest in store.glob("clients/*/session-*/manifest")
            for layer in json.loads(manifest.read_text().partition("\n")[2])["layers"]
        )
    except FileNotFoundError:
        return False


def test_a_long_cell_does_not_keep_earlier_work_from_being_saved(store):
    code = "session.run('n = \"marker\" + \"-2\"'); print(); session.run('import time; time.sleep(600)', timeout=600)"
    process = start_host(store, code, save_interval="1s")
    process.stdout.readline()
    eventually(lambda: is_committed(store, b"marker-2"))
    kill(process)
    with host_on(store) as host, host.session("a", durable=True) as session:
        result = session.run("print(n)")
    assert result.stdout == "marker-2\n"


def test_a_save_does_not_hold_up_a_cell(store):
    with host_on(store, save_interval="50ms") as host:
        session = host.session("a", durable=True)
        session.run("""
import os, time
class Slow:
    def __reduce__(self):
        open("saving", "w").close()
        while not os.path.exists("go"): time.sleep(0.01)
        return int, ()
slow = Slow()
""")
        eventually(lambda: "saving" in [entry.path for entry in session.list_files()])
        assert session.run("open('go', 'w').close(); del slow").ok


def test_a_forked_worker_does_not_keep_a_dead_hosts_session(store):
    code = "print(os.fork() or time.sleep(600)); input()"
    process = start_host(store, code)
    worker = int(process.stdout.readline())
    try:
        process.kill()
        process.wait()
        with host_on(store) as host:
            assert host.session("a", durable=True).run("pass").ok
    finally:
        os.kill(worker, signal.SIGKILL)
        process.communicate()


def test_only_what_has_changed_is_written_again(store):
    save(store, "import os; open('large', 'wb').write(os.urandom(4 << 20))")
    (large,) = (name for name, size in layers(store).items() if size > 1 << 20)
    with host_on(store) as host, host.session("a", durable=True) as session:
        for number in range(60):
            session.write_file(f"small-{number}", "x")
            session.snapshot().delete()
        assert large in layers(store)
        assert len(layers(store)) < 20
        assert sum(layers(store).values()) < 4.2 * (1 << 20)
        session.remove("large")
    assert sum(layers(store).values()) < 100_000


def test_a_sparse_file_and_its_links_stay_small(store):
    save(
        store,
        "import os; f = open('a', 'wb'); f.seek(1 << 29); f.write(b'x'); f.close(); os.link('a', 'b'); del f",
    )
    assert sum(layers(store).values()) < 200_000
    with host_on(store) as host, host.session("a", durable=True) as session:
        assert session.command("stat -c '%s %h' b; tail -c1 a").stdout == f"{(1 << 29) + 1} 2\nx"


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("harm", [flip_a_byte, os.remove, lambda path: os.truncate(path, 0)])
def test_damage_to_any_file_is_reported(store, tmp_path, harm):
    save(store)
    (entry,) = entries(store)
    shutil.copytree(store, tmp_path / "good")
    for path in [store / "format", entry / "manifest", *entry.glob("*.layer")]:
        harm(path)
        with host_on(store) as host, pytest.raises(sandhost.StoreError, match="damaged"):
            host.session("a", durable=True)
        shutil.copy(tmp_path / "good" / path.relative_to(store), path)
    with host_on(store) as host:
        assert host.run("print(n, open('f').read())", session="a").stdout == "1 kept\n"


def test_a_damaged_session_is_listed_and_can_be_deleted(store):
    save(store)
    flip_a_byte(entries(store)[0] / "manifest")
    with host_on(store) as host:
        assert "damaged" in host.sessions()[0].problem
        host.delete_session("a")
    assert entries(store) == []


def test_a_damaged_snapshot_leaves_the_session_as_it_is(store):
    with host_on(store) as host, host.session() as session:
        session.write_file("f", "old")
        snapshot = session.snapshot()
        session.write_file("f", "new")
        flip_a_byte(next(store.rglob("snapshot-*/*.layer")))
        with pytest.raises(sandhost.StoreError, match="damaged"):
            session.rollback(snapshot)
        assert session.read_file("f") == b"new"


def test_an_awake_session_outlasts_the_removal_of_the_store(store):
    with host_on(store) as host, host.session("a", durable=True) as session:
        session.run("n = 1; open('f', 'w').write('kept')")
        session.snapshot()
        shutil.rmtree(store)
    with host_on(store) as host:
        assert host.run("print(n, open('f').read())", session="a").stdout == "1 kept\n"


def test_an_awake_session_outlasts_the_removal_of_its_lock(store):
    with host_on(store) as host, host.session("a", durable=True) as session:
        session.run("n = 1")
        (entries(store)[0] / "lock").unlink()
    with host_on(store) as host:
        assert host.run("print(n)", session="a").stdout == "1\n"


def test_saves_go_on_while_a_close_waits_for_a_command(store):
    with host_on(store, save_interval="100ms") as host, ThreadPoolExecutor() as pool:
        session = host.session("a", durable=True)
        script = (
            "touch up; sleep 1; echo marker-$((1 + 2)) >f; until [ -e go ]; do sleep 0.05; done"
        )
        command = pool.submit(host.session("a", durable=True).command, script, timeout=120)
        eventually(lambda: session.list_files())
        closing = pool.submit(session.close)
        eventually(lambda: is_committed(store, b"marker-3"))
        host.start_action({"action": "make_dir", "session": "a", "path": "go"}).wait()
        assert command.result().ok
        closing.result()


def test_a_file_that_cannot_be_saved_is_not_deleted_from_the_folder(store, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    (folder / "f").write_text("mine")
    with host_on(store) as host, host.session(dir=folder) as session:
        session.command("chmod 0 f")
        with pytest.warns(RuntimeWarning):
            session.sleep()
        assert session.command("cat f").stdout == "mine"
    assert (folder / "f").read_text() == "mine"


def test_a_save_from_the_middle_of_a_cell_undoes_nothing_in_the_folder(store, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    for name in "changed", "deleted":
        (folder / name).write_text("mine")
    code = f"""
session = host.session("a", durable=True, dir={str(folder)!r})
session.command("rm deleted; echo marker-$((2 + 2)) >changed; sleep 600", timeout=600)
"""
    process = start_host(store, code, save_interval="100ms")
    eventually(lambda: is_committed(store, b"marker-4"))
    kill(process)
    with host_on(store) as host, pytest.warns(RuntimeWarning):
        host.session("a", durable=True, dir=folder).close()
    assert {path.name: path.read_text() for path in folder.iterdir()} == {
        "changed": "mine",
        "changed.sandhost-conflict": "marker-4\n",
        "deleted": "mine",
    }


def test_a_save_past_the_limit_is_refused_and_the_session_stays(store):
    save(store)
    with host_on(store, max_size="1MiB", idle_timeout="100ms") as host:
        session = host.session("b", durable=True)
        session.write_file("large", os.urandom(2 << 20))
        with pytest.raises(sandhost.StoreError, match=r"sessions\.max_size"):
            session.close()

        def has_said_why():
            time.sleep(0.5)
            return any("stays awake" in each for each in session.run("n = 2").warnings)

        eventually(has_said_why)
        assert sum(layers(store).values()) < 1 << 20
        assert session.command("rm large").ok
        session.close()
        assert [host.run("print(n)", session=name).stdout for name in "ab"] == ["1\n", "2\n"]


def test_a_full_disk_keeps_the_last_save_and_the_loss_is_reported(store):
    store.mkdir()
    code = f"""
import os, sandhost
config = {settings(store)!r}
with sandhost.Host(config) as host:
    session = host.session("a", durable=True)
    session.run("n = 1")
    session.sleep()
    session.run("n = 2")
    session.write_file("large", os.urandom(2 << 20))
    try:
        session.sleep()
    except sandhost.StoreError as error:
        print(error)
    print(session.run("print(n)").stdout, end="")
os.system("cat /dev/zero >{store}/filler")
with sandhost.Host(config) as host:
    result = host.run("print(n)", session="a")
    print(result.stdout + result.warnings[0])
"""
    command = in_own_mounts(f"mount -t tmpfs -o size=1m none {store}", sys.executable, "-c", code)
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    refusal, awake, woken, warning = done.stdout.splitlines()
    assert (awake, woken) == ("2", "1")
    assert "No space left" in refusal
    assert "anything later is lost" in warning and "No space left" in warning


def test_variables_too_large_to_copy_stay_awake_and_are_saved_at_the_end(store):
    config = settings(store) | {"limits": {"memory": "512MiB"}}
    with sandhost.Host(config) as host:
        session = host.session("a", durable=True)
        assert session.run("texts = [str(n) * 6 for n in range(2_500_000)]").ok
        with pytest.raises(sandhost.StoreError, match=r"limits\.memory"):
            session.sleep()
        assert session.run("print(len(texts))").stdout == "2500000\n"
        session.detach()
    with sandhost.Host(config) as host:
        assert host.run("print(len(texts))", session="a").stdout == "2500000\n"


def test_lifetime_ends_only_a_session_that_is_not_durable(store):
    with host_on(store, max_lifetime="2s") as host:
        durable, plain = host.session("a", durable=True), host.session("b")
        durable.run("n = 1")
        plain.sleep()
        eventually(lambda: [(each.name, each.asleep) for each in host.sessions()] == [("a", True)])
        assert durable.run("print(n)").stdout == "1\n"
        with pytest.raises(sandhost.SessionError, match="max_lifetime"):
            plain.run("pass")


def test_retention_counts_from_the_last_use(store):
    def age(days):
        for manifest in store.rglob("manifest"):
            os.utime(manifest, (0, time.time() - days * 86400))

    save(store)
    age(6)
    # A host with a shorter retention of its own does not shorten that of others' sessions.
    with host_on(store, retention="1h") as host:
        assert [each.name for each in host.sessions()] == ["a"]
    with host_on(store) as host:
        session = host.session("a", durable=True)
        age(8)
        cli("gc", "--set", f"sessions.store={store}")
        assert len(entries(store)) == 1
        session.close()
        assert [each.name for each in host.sessions()] == ["a"]
    age(8)
    cli("gc", "--set", f"sessions.store={store}")
    assert entries(store) == []


def test_what_a_dead_host_had_asleep_is_removed(store):
    code = "host.session('b').sleep(); session.delete(); s = host.session('b2'); s.sleep(); print(); input()"
    process = start_host(store, code)
    process.stdout.readline()
    with host_on(store) as host:
        assert host.session("b2").run("pass").ok
    cli("gc", "--set", f"sessions.store={store}")
    assert entries(store)
    kill(process)
    cli("gc", "--set", f"sessions.store={store}")
    assert entries(store) == []
    assert list((store / "hosts").iterdir()) == []


def test_hosts_take_a_session_from_each_other_and_lose_no_cell(store):
    def count(host):
        session = host.session("a", durable=True)
        results = [session.run("n = globals().get('n', 0) + 1; print(n)") for _ in range(15)]
        assert [result.warnings for result in results] == [[]] * 15
        return [int(result.stdout) for result in results]

    with (
        host_on(store) as a,
        host_on(store) as b,
        host_on(store) as c,
        ThreadPoolExecutor() as pool,
    ):
        counts = [n for each in pool.map(count, [a, b, c]) for n in each]
    assert sorted(counts) == list(range(1, 46))


def test_a_busy_session_stays_with_its_host(store):
    impatient = settings(store) | {"queue": {"timeout": "300ms"}}
    with host_on(store) as first, sandhost.Host(impatient) as second:
        session = first.session("a", durable=True)
        running = session.start("import os\nprint('up')\nwhile not os.path.exists('go'): pass")
        running.read()
        with pytest.raises(sandhost.CapacityError, match="another host"):
            second.session("a", durable=True)
        session.write_file("go", "")
        assert running.wait().ok


def test_a_durable_session_whose_sandbox_is_lost_wakes_from_its_last_save(store):
    save(store)
    with host_on(store) as host, host.session("a", durable=True) as session:
        marker = f"sleep {random.randrange(10**8, 10**9)}"
        running = session.start(f"n = 2; import os; os.system('echo up; {marker}')")
        running.read()
        found = subprocess.run(["pgrep", "-xf", marker], capture_output=True, text=True).stdout
        pid = int(found)
        while "sandhost-guest" not in open(f"/proc/{pid}/cmdline").read().partition("\0")[0]:  # noqa: SIM115
            pid = int(open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[1])  # noqa: SIM115
        os.kill(pid, signal.SIGKILL)
        assert running.wait().state_lost
        result = session.run("print(n)")
        assert result.stdout == "1\n"
        assert "woke from its save" in result.warnings[0]


def test_a_wake_passes_the_current_routes(store):
    def config(**more):
        backends = {name: {"plugin": "local", "env": {"WHERE": name}} for name in ("x", "y")}
        return settings(store) | {"backends": backends, "default_backend": "x"} | more

    def where(host, **options):
        with host.session("a", durable=True, **options) as session:
            return session.run("import os; print(os.environ['WHERE'])")

    with sandhost.Host(config()) as host:
        assert where(host, labels={"trust": "none"}).stdout == "x\n"
    with sandhost.Host(config(default_backend="y")) as host:
        assert where(host).stdout == "x\n"
    routes = [{"when": {"labels": {"trust": "none"}}, "backend": "y"}]
    with sandhost.Host(config(routes=routes)) as host:
        moved = where(host)
        assert moved.stdout == "y\n" and "has moved" in moved.warnings[0]
        with pytest.raises(sandhost.RequestError, match="a route sends"):
            where(host, backend="x")
        assert where(host, backend="x", labels={"trust": "full"}).stdout == "x\n"


def test_a_session_that_does_not_fit_stays_saved(store):
    save(store, "open('f', 'w').write('x' * (20 << 20))")
    with host_on(store) as host:
        with pytest.raises(sandhost.SandhostError, match="nothing has changed"):
            host.session("a", durable=True, limits={"disk": "8MiB"})
        assert host.session("a", durable=True).stat("f").size == 20 << 20


@pytest.mark.parametrize("is_asleep", [False, True])
def test_a_rollback_that_does_not_fit_changes_nothing(store, is_asleep):
    with host_on(store) as host, host.session() as large:
        large.write_file("f", bytes(20 << 20))
        session = host.session("a", durable=True, limits={"disk": "8MiB"})
        session.run("n = 1")
        if is_asleep:
            session.sleep()
        with pytest.raises(sandhost.SandhostError, match="nothing has changed"):
            session.rollback(large.snapshot())
        result = session.run("print(n)")
        assert (result.stdout, result.warnings) == ("1\n", [])


def test_a_rollback_needs_no_room_in_the_memory_budget(store):
    backends = {"local": {"memory_budget": "1GiB", "limits": {"memory": "1GiB"}}}
    config = settings(store) | {"backends": backends, "queue": {"timeout": "300ms"}}
    with sandhost.Host(config) as host, host.session() as session:
        session.rollback(session.snapshot())
        with pytest.raises(sandhost.CapacityError):
            host.session()


def test_a_script_that_is_imported_again_does_not_undo_later_work(store):
    with host_on(store) as host, host.session() as session:
        session.write_file("job.py", "import os; os.system('echo header >rows; rm -f old')")
        session.run("import job, os; os.system('echo row >>rows; echo kept >old')")
        for _ in range(2):
            session.sleep()
            assert session.command("cat rows old").stdout == "header\nrow\nkept\n"


def test_loggers_and_waiting_output_outlast_a_sleep(store):
    with host_on(store) as host, host.session() as session:
        session.run("""
import logging, logging.handlers
log = logging.getLogger("app"); log.setLevel("INFO"); log.addHandler(logging.FileHandler("log"))
logging.getLogger("odd").addHandler(logging.handlers.BufferingHandler(1))
log.info("one")""")
        session.run(
            "{ until [ -e go ]; do sleep 0.01; done; echo trained; touch done; } &", language="bash"
        )
        session.command("touch go; until [ -e done ]; do sleep 0.01; done")
        session.sleep()
        result = session.run("log.info('two'); print(open('log').read().split())")
    assert result.stdout == "['one', 'two']\n"
    assert "BufferingHandler of 'odd'" in str(result.warnings)
    assert "trained" in str(result.warnings)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_git_settings_that_never_come_back_outlast_a_sleep(store, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    subprocess.run(["git", "init", "-q", folder], check=True)
    before = (folder / ".git/config").read_text()
    with host_on(store) as host, host.session(dir=folder) as session:
        session.command("git config user.name a; git init -q sub; git -C sub config user.name b")
        for _ in range(2):
            session.sleep()
            assert (
                session.command("git config user.name; git -C sub config user.name").stdout
                == "a\nb\n"
            )
    assert (folder / ".git/config").read_text() == before


def test_a_snapshot_writes_nothing_old_to_its_folder(store, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    for name in "edited", "deleted":
        (folder / name).write_text("old")
    with host_on(store) as host:
        with host.session(dir=folder) as session:
            snapshot = session.snapshot()
        (folder / "edited").write_text("new")
        (folder / "deleted").unlink()
        with host.session(snapshot=snapshot, dir=folder) as session:
            assert session.command("cat *").stdout == "new"
    assert os.listdir(folder) == ["edited"]


def test_the_limit_counts_only_what_is_current(store):
    with host_on(store, max_size="3MiB") as host, host.session("a", durable=True) as session:
        for name, size in ("first", 2000 << 10), ("second", 1500 << 10):
            session.command("rm -f *")
            session.write_file(name, os.urandom(size))
            session.sleep()
    assert sum(layers(store).values()) < 1600 << 10


def test_new_labels_do_not_end_a_sessions_processes(store):
    with host_on(store) as host, host.session("a", durable=True) as session:
        running = session.spawn(["cat"])
        with host.session("a", durable=True, labels={"k": "v"}):
            running.write(b"alive")
            assert running.read().data == b"alive"
            assert host.sessions()[0].labels == {"k": "v"}


def test_a_plain_session_cannot_take_a_durable_ones_name(store):
    save(store)
    with host_on(store) as host:
        with pytest.raises(sandhost.RequestError, match="is durable"):
            host.session("a")
        assert host.run("print(n)", session="a", opens_session=True).stdout == "1\n"


def test_the_store_is_private_and_holds_no_secret_of_the_config(store, tmp_path, monkeypatch):
    monkeypatch.setenv("REAL_KEY", "secret-credential")
    config = settings(store) | {
        "env": {"TOKEN": "secret-variable"},
        "credentials": {"KEY": {"env": "REAL_KEY", "endpoints": ["pypi.org"]}},
        "policy": str(ROOT / "config/policies/pypi.yaml"),
    }
    name = "../odd \n name é"
    with sandhost.Host(config) as host, host.session(name, durable=True) as session:
        for language, code in (
            ("python", "import os; env = os.environ"),
            ("bash", "x=1"),
            ("js", "x = 1"),
        ):
            assert session.run(code, language=language).ok
        session.command("(sleep 600 $TOKEN; :) >/dev/null 2>&1 &")
    for path in [store, *store.rglob("*")]:
        assert path.stat().st_mode & 0o077 == 0, path
        assert path.is_dir() or b"secret-" not in path.read_bytes(), path
    with sandhost.Host(config | {"env": {"TOKEN": "renewed"}}) as host:
        assert [each.name for each in host.sessions()] == [name]
        assert host.run("print(env['TOKEN'])", session=name).stdout == "renewed\n"


def test_a_mount_is_not_saved(store, tmp_path):
    (tmp_path / "data").mkdir()
    for name in "data/file", "key":
        (tmp_path / name).write_text("secret-file")
    for path in tmp_path, tmp_path.parent, tmp_path.parent.parent:
        path.chmod(0o755)
    mounts = [
        {"source": str(tmp_path / name), "target": f"/tmp/in/{name}"} for name in ("data", "key")
    ]
    with (
        sandhost.Host(settings(store), options={"mounts": mounts}) as host,
        host.session() as session,
    ):
        session.sleep()
        assert not any(b"secret-" in path.read_bytes() for path in store.rglob("*.layer"))
        result = session.command("cat /tmp/in/key /tmp/in/data/file")
        assert (result.stdout, result.warnings) == ("secret-file" * 2, [])


def test_the_default_store_is_made_only_when_it_is_needed(tmp_path):
    environment = os.environ | {"XDG_STATE_HOME": str(tmp_path)}
    python("import sandhost; sandhost.Host().session().run('1')", env=environment)
    assert list(tmp_path.iterdir()) == []
    python("import sandhost; h = sandhost.Host(); h.session('a', durable=True)", env=environment)
    assert len(entries(tmp_path / "sandhost/sessions")) == 1


def test_sessions_work_where_there_can_be_no_store():
    with host_on("/proc/no/store", idle_timeout="50ms") as host:
        session = host.session()
        session.run("n = 1")
        with pytest.raises(sandhost.StoreError, match="/proc/no"):
            session.sleep()
        assert session.run("print(n)").stdout == "1\n"
