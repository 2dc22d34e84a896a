"""The Python API, through both an embedded host and a server."""

import asyncio
import datetime
import os
import signal
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
import sandhost
from conftest import eventually, is_running, python


@pytest.fixture
def host(config):
    with sandhost.Host(config) as opened:
        yield opened


def test_a_result_has_text_bytes_and_files(host):
    code = (
        "import os; os.write(1, b'a\\xfeb'); open('o.txt', 'w').write(open('i').read() + input())"
    )
    result = host.run(code, files={"i": b"1"}, stdin="2", timeout=datetime.timedelta(seconds=20))
    assert (result.ok, result.stdout, result.stdout_bytes) == (True, "a\ufffdb", b"a\xfeb")
    assert result.files == [sandhost.File("o.txt", b"12", "text/plain")]
    assert host.run("print(open('o.txt').read())", files=result.files).stdout == "12\n"


def test_the_sandbox_has_this_pythons_packages(host):
    assert host.run("import pytest, sys; print(sys.prefix)").stdout == sys.prefix + "\n"


def test_failing_code_is_a_result(host):
    assert host.run("1/0").error.name == "ZeroDivisionError"
    assert host.run("while 1: pass", timeout=0.1).status == "timeout"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"timout": 1}, "did you mean 'timeout'"),
        ({"timeout": "soon"}, "not a duration"),
        ({"timeout": float("nan")}, "bad argument"),
        ({"backend": "locl"}, "did you mean 'local'"),
        ({"limits": {"memory": "1TiB"}}, "only lower"),
        ({"stdin": 1}, "str or bytes"),
        ({"files": ["a"]}, "map each path"),
        ({"files": {"../a": ""}}, "outside"),
        ({"env": {"A": "\udcff"}}, "surrogates"),
        ({"env": object()}, "bad argument"),
    ],
)
def test_a_wrong_argument_raises(host, arguments, cause):
    with pytest.raises(sandhost.RequestError, match=cause):
        host.run("1", **arguments)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"config": "/no/such.yaml"}, "No such file"),
        ({"config": {"timout": 1}}, "did you mean 'timeout'"),
        ({"config": 5}, "bad config"),
        ({"backend": "nope"}, "no backend 'nope'"),
        ({"options": {"prelod": []}}, "did you mean 'preload'"),
        ({"options": {"preload": ["nope"]}}, "cannot preload 'nope'"),
        ({"policy": "p.yaml"}, "p.yaml: No such file"),
    ],
)
def test_a_wrong_config_raises(arguments, cause):
    with pytest.raises(sandhost.ConfigError, match=cause):
        sandhost.Host(**arguments).run("1")


def test_session_operations(host):
    with host.session() as session:
        session.write_file("site/index.html", "hi")
        assert [entry.path for entry in session.list_files(recursive=True)] == [
            "site",
            "site/index.html",
        ]
        with pytest.raises(FileNotFoundError):
            session.read_file("nope")
        with pytest.raises(sandhost.PathError):
            list(session.start_read("../x"))
        server = session.spawn("python3 -um http.server 8000", folder="site")
        assert server.read().data.startswith(b"Serving")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert opener.open(f"http://127.0.0.1:{session.forward_port(8000)}").read() == b"hi"
        with pytest.raises(TimeoutError):
            server.wait(0.01)
        with host.session() as other:
            other.restore_workspace(session.save_workspace())
            assert other.command(["cat", "site/index.html"]).stdout == "hi"
    with pytest.raises(sandhost.SessionError, match="was closed"):
        session.run("1")


def test_a_taken_name_does_not_close_its_session(host):
    with host.session("name") as session:
        with pytest.raises(sandhost.RequestError, match="already open"):
            host.session("name")
        assert session.run("1").ok


def test_a_stale_handle_closes_nothing_and_a_detached_one_still_can(host):
    session = host.session("name")
    host.run("1", session="name", closes_session=True)
    session = host.session("name")
    session.detach()
    assert session.run("1").ok
    session.close()
    with pytest.raises(sandhost.SessionError):
        session.run("1")


def test_a_with_block_completes_an_upload_unless_it_raises(host):
    with host.session() as session:
        with session.start_write("f") as writing:
            writing.write(bytes(3 << 20))
        with pytest.raises(KeyError), session.start_write("f") as writing:
            writing.write("half")
            raise KeyError
        assert session.read_file("f") == bytes(3 << 20)


def test_a_signal_waits_for_the_process(host):
    running = host.start("sleep 20", language="bash", files={"f": bytes(8 << 20)})
    running.signal(signal.SIGKILL)
    assert running.wait().exit_code == 137


def test_output_is_live(host):
    with host.start("print(1); print(input())", stream_input=True) as running:
        assert running.read().data.startswith(b"1")
        running.write("2\n")
        assert running.wait().stdout == "1\n2\n"


def test_results_show_safely_in_a_notebook(host):
    with host.session() as session:
        result = session.run(
            "import matplotlib.pyplot as p; p.plot([1]); print('<b>')\n"
            "class A:\n  _repr_html_ = lambda s: '<script>'\nA()"
        )
    page = result._repr_html_()
    assert '<img src="data:image/png' in page
    assert "<iframe sandbox" in page
    assert "<b>" not in page
    assert "<script>" not in page
    assert len(repr(result)) < 500


def test_threads_wait_together_and_keep_their_output(host):
    # Each thread waits for all the others, which it could not do if waiting held the GIL.
    with host.session() as session, ThreadPoolExecutor(32) as threads:
        meet = "touch {0}; until [ $(ls | wc -l) = 32 ]; do sleep 0.1; done; echo {0}"
        met = threads.map(lambda n: session.command(meet.format(n)).stdout, range(32))
        fresh = threads.map(lambda n: host.run(f"print({n})").stdout, range(32))
        assert list(met) == list(fresh) == [f"{n}\n" for n in range(32)]


def test_tasks_share_a_host_and_can_be_cancelled(config):
    async def main():
        async with sandhost.AsyncHost(config) as host:
            results = await asyncio.gather(*(host.run(f"print({n})") for n in range(32)))
            assert [result.stdout for result in results] == [f"{n}\n" for n in range(32)]
            async with host.session() as session:
                await session.run("n = 1")
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(session.run("while 1: pass", timeout="10m"), 0.2)
                assert b"".join([chunk.data async for chunk in session.start("print(n)")]) == b"1\n"
            task = asyncio.create_task(host.run("sleep 614", language="bash", timeout="10m"))
            await asyncio.to_thread(eventually, lambda: is_running("sleep 614"))
            task.cancel()
            await asyncio.to_thread(eventually, lambda: not is_running("sleep 614"))

    asyncio.run(main())


def test_ctrl_c_stops_the_run(config):
    code = """
import sandhost, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores SIGINT.
host = sandhost.connect(sys.argv[1]) if sys.argv[1] else sandhost.Host()
try: host.run("sleep 615", language="bash", timeout="2m")
except KeyboardInterrupt: input(); print(host.run("print(1)").stdout, end="")
"""
    with subprocess.Popen(
        [sys.executable, "-c", code, config.address if config else ""],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        eventually(lambda: is_running("sleep 615"))
        process.send_signal(signal.SIGINT)
        eventually(lambda: not is_running("sleep 615"))
        assert process.communicate(b"\n", 30)[0] == b"1\n"


def test_it_survives_a_pre_forking_server():
    code = """
import os, sys, sandhost
host = sandhost.Host()
session = host.session()
session.run("n = 41")
for _ in range(3):
    if os.fork() == 0:
        try: session.run("n = 0")
        except sandhost.SessionError: sys.exit(host.run("print(1)").stdout != "1\\n")
        sys.exit(2)
print([os.wait()[1] for _ in range(3)], session.run("print(n + 1)").stdout, end="")
"""
    assert python(code).stdout == "[0, 0, 0] 42\n"


def test_it_exits_cleanly_without_close():
    code = """
import sandhost, threading
host = sandhost.Host({"log_level": "debug"})
session = host.session()
session.spawn("echo up; sleep 616").read()
threading.Thread(target=host.start("import time; time.sleep(99)").wait, daemon=True).start()
print(sandhost.Host().run("print(1)").stdout, end="")
"""
    done = python(code)
    assert (done.stdout, done.stderr) == ("1\n", "")
    assert not is_running("sleep 616")


@pytest.mark.parametrize("ending", ["cycle.host.close()", "pass"])
def test_finalizers_in_one_garbage_cycle_touch_no_freed_memory(ending):
    code = f"""
import contextlib, gc, sandhost
class Canceller:
    def __init__(self, operation): self.operation = operation
    def __del__(self):
        with contextlib.suppress(AttributeError): self.operation.cancel()
gc.disable()
cycle = type("Cycle", (), {{}})()
cycle.itself, cycle.host = cycle, sandhost.Host()
cycle.session = cycle.host.session()
cycle.canceller = Canceller(cycle.session.spawn("sleep 6171"))
{ending}
del cycle
gc.collect()
"""
    # glibc then overwrites what is freed, so that any use of it crashes.
    perturbed = {"MALLOC_PERTURB_": "85", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    assert python(code, env={**os.environ, **perturbed}).stderr == ""
    eventually(lambda: not is_running("sleep 6171"))


@pytest.mark.parametrize(
    ("adapter", "blocked", "extra"),
    [("adk", "google", "adk"), ("openai_agents", "agents", "openai-agents")],
)
def test_an_adapter_names_its_extra(adapter, blocked, extra):
    code = f"import sys; sys.modules['{blocked}'] = None\ntry: import sandhost.{adapter}\nexcept ImportError as e: print(e)"
    assert f"sandhost[{extra}]" in python(code).stdout
