"""Calls Python functions from sandboxes, with a host in this process and through a server."""

import asyncio
import contextvars
import functools
import gc
import json
import os
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sandhost
from conftest import eventually
from secret_search import code_to_find

NOT_JSON = (
    "a value of the type {} cannot go to or from a tool; convert it to JSON's types or to bytes"
)
PRINT_ERROR = """
try: {}
except ToolError as error: print(error.name, error)
"""


@pytest.fixture(scope="module")
def host(config):
    with sandhost.Host(config=config) as opened:
        yield opened


def printed(runner, code, *tools, **options):
    result = runner.run(code, tools=tools, **options)
    assert (result.status, result.stderr) == ("ok", "")
    return result.stdout


def add(a: int, b: int = 1) -> int:
    """Adds two numbers."""
    return a + b


def echo(value):
    return value


async def double(number: int) -> int:
    await asyncio.sleep(0)
    return number * 2


def test_a_tool_runs_in_the_callers_process(host):
    result = host.run("print(pid(), add(2, b=3))", tools={"pid": os.getpid, "add": add})
    assert result.stdout == f"{os.getpid()} 5\n"


def test_help_shows_the_signature_and_the_docstring(host):
    shown = printed(host, "help(add)", add)
    assert "add(a: int, b: int = 1) -> int\n    Adds two numbers." in shown
    assert "(key=...)" in printed(host, "help(f)", sandhost.Tool(lambda key="a": 1, name="f"))


def test_values_cross_whole(host):
    values = "[None, True, -2**70, 0.1, float('inf'), 'é\\0\\ud800😀', b'\\0\\xff', {'': [{}]}]"
    code = f"for v in {values}: assert echo(v) == v and type(echo(v)) is type(v), v"
    assert printed(host, code + "\nv = bytes(9 << 20); print(echo(v) == v)", echo) == "True\n"


def test_an_object_is_never_pickled(host):
    code = "class Sly: pass\ntry: echo(Sly())\nexcept TypeError as error: print(error)"
    assert printed(host, code, echo) == f"{NOT_JSON.format('Sly')}\n"


def test_a_wrong_argument_never_reaches_the_function(host):
    seen = []

    def record(ids: list[int]) -> None:
        seen.append(ids)

    shown = printed(host, PRINT_ERROR.format("record([1, '2'])") + "record([3])", record)
    assert (shown, seen) == ("TypeError record(): ids[1] must be int, not str\n", [[3]])


def test_a_failure_has_its_message_and_nothing_of_the_hosts_traceback(host):
    def find(name: str) -> None:
        raise LookupError(f"no such user: {name}")

    result = host.run(
        "try: find('a')\nexcept LookupError: print('caught')\nfind('b')", tools=[find]
    )
    assert (result.stdout, result.error.name) == ("caught\n", "ToolError")
    assert result.error.message == "no such user: b"
    assert __file__ not in result.stderr and "tool_calls" not in result.stderr


@pytest.mark.parametrize("failure", [SystemExit(3), KeyboardInterrupt(), asyncio.CancelledError()])
@pytest.mark.parametrize("is_async", [False, True])
def test_no_failure_leaves_the_code_waiting(host, failure, is_async):
    def plain() -> None:
        raise failure

    async def awaited() -> None:
        raise failure

    tool = sandhost.Tool(awaited if is_async else plain, name="fail")
    assert printed(host, PRINT_ERROR.format("fail()"), tool).startswith(type(failure).__name__)


def test_a_result_that_is_not_json_is_an_error(host):
    tool = sandhost.Tool(lambda: object(), name="odd")
    assert (
        printed(host, PRINT_ERROR.format("odd()"), tool)
        == f"TypeError {NOT_JSON.format('object')}\n"
    )


def test_plain_tools_are_called_from_threads_at_once(host):
    meet = sandhost.Tool(functools.partial(threading.Barrier(8).wait, timeout=60), name="meet")
    code = """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(8) as pool: print(sorted(pool.map(lambda _: meet(), range(8))))"""
    assert printed(host, code, meet) == f"{list(range(8))}\n"


def test_forked_processes_each_get_their_own_answers(host):
    code = """
import multiprocessing
add(0)
def job(n): return add(n, n)
with multiprocessing.get_context("fork").Pool(3) as pool:
    print(pool.map(job, range(60)) == list(range(0, 120, 2)), add(1))"""
    assert printed(host, code, add) == "True 2\n"


@pytest.mark.parametrize(
    "code",
    [
        "print(double(2) + double(3))",
        "first = await double(2)\nprint(first + await double(3))",
        "import asyncio\nprint(asyncio.run(double(5)))",
        "import asyncio\nasync def main(): print(sum(await asyncio.gather(double(2), double(3))))\n"
        "asyncio.run(main())",
    ],
)
def test_an_async_tool_works_however_a_model_calls_it(host, code):
    assert printed(host, code, double) == "10\n"
    with host.session() as session:
        assert printed(session, code, double) == "10\n"


def test_a_cell_awaits_tools_at_its_top_level(host):
    with host.session(tools=[double]) as session:
        code = "import asyncio\nprint(await double(1), await asyncio.gather(*map(double, [2, 3])))"
        assert printed(session, code) == "2 [4, 6]\n"
        assert printed(session, "print(double(4))") == "8\n"


def test_a_cell_has_its_sessions_tools_and_its_own(host):
    with host.session(tools=[add]) as session:
        assert printed(session, "print(add(echo(1)))", echo) == "2\n"
        assert session.run("echo(1)").error.name == "NameError"
        assert (
            session.run("add(1)", tools={"add": lambda a: "own"}).displays[-1]["text/plain"]
            == "'own'"
        )
        [child] = session.fork()
        with child:
            assert printed(child, "print(add(5))") == "6\n"


def test_a_thread_that_outlives_its_cell_reaches_no_tool(host):
    with host.session() as session:
        start = """
import threading
go, failures, kept = threading.Event(), [], add
def later():
    go.wait()
    try: kept(1)
    except ToolError as error: failures.append(str(error))
thread = threading.Thread(target=later); thread.start()"""
        printed(session, start, add)
        assert "not given" in printed(session, "go.set(); thread.join(); print(failures)")


def test_runs_side_by_side_each_reach_their_own_tool(host):
    def run(number):
        return host.run("print({mine() for _ in range(20)})", tools={"mine": lambda: number}).stdout

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(run, range(24))) == [f"{{{n}}}\n" for n in range(24)]


def test_a_tool_may_use_the_host(host):
    def ask_another(code: str) -> str:
        return host.run(code, tools=[add]).stdout

    assert printed(host, "print(ask_another('print(add(1))'), end='')", ask_another) == "2\n"


def test_a_tool_sees_the_callers_context(host):
    user = contextvars.ContextVar("user")

    async def awaited() -> str:
        return user.get()

    user.set("ann")
    result = host.run("print(plain(), awaited())", tools={"plain": user.get, "awaited": awaited})
    assert result.stdout == "ann ann\n"


def test_a_tool_may_take_longer_than_the_runs_timeout(host):
    with host.session() as session:
        session.run("1")
        result = session.run("ask(); print('yes')", timeout=3, tools={"ask": lambda: time.sleep(4)})
        assert (result.status, result.stdout) == ("ok", "yes\n")


def test_an_async_tool_is_cancelled_at_its_own_deadline(host):
    cancelled = threading.Event()

    async def wait() -> None:
        try:
            await asyncio.sleep(3600)
        finally:
            cancelled.set()

    shown = printed(host, PRINT_ERROR.format("wait()"), sandhost.Tool(wait, timeout=1))
    assert shown == "TimeoutError wait() did not answer within its timeout of 1s\n"
    assert cancelled.wait(60)


def test_the_count_of_calls_is_limited(host):
    code = PRINT_ERROR.format("[print(add(n)) for n in range(9)]")
    assert printed(host, code, add, tool_limits={"calls": 2}) == (
        "1\n2\nToolError a run may make at most 2 calls to tools (tool_limits.calls)\n"
    )


def test_async_tools_run_on_the_callers_loop_and_are_cancelled_with_the_run(config):
    async def main():
        began, ended = asyncio.Event(), asyncio.Event()

        async def wait() -> None:
            began.set()
            try:
                await asyncio.sleep(3600)
            finally:
                ended.set()

        async with sandhost.AsyncHost(config=config) as host:
            run = asyncio.create_task(host.run("wait()", tools=[wait]))
            await asyncio.wait_for(began.wait(), 60)
            run.cancel()
            await asyncio.wait_for(ended.wait(), 60)
            async with host.session(tools=[double, add]) as session:
                assert (await session.run("print(add(double(2)))")).stdout == "5\n"

    asyncio.run(main())


def test_calls_pass_streamed_input_that_the_code_has_not_read(host):
    code = "import sys\nprint(add(1), flush=True)\nprint(add(len(sys.stdin.buffer.read())))"
    with host.start(code, tools=[add], stream_input=True) as run:
        for _ in range(8):
            run.write(bytes(1 << 20))
        run.close_input()
        assert run.wait().stdout == f"2\n{(8 << 20) + 1}\n"


def test_bash_and_javascript_get_checked_arguments(host):
    def label(text: str, times: int = 1, is_loud: bool = False) -> list[str]:
        return [text.upper() if is_loud else text] * times

    bash = "label 007; label '$(id) é' --times 2 --is-loud; label a --is-loud false; label a b 2>&1 || echo $?"
    assert printed(host, bash, label, language="bash") == (
        '["007"]\n["$(ID) É","$(ID) É"]\n["a"]\nlabel: label(): times must be int, not str\n1\n'
    )
    script = "console.log(await label('a', {times: 2}), await label({text: 'b', is_loud: true}))"
    with host.session() as session:
        assert printed(session, script, label, language="javascript") == "[ 'a', 'a' ] [ 'B' ]\n"


def test_javascript_loses_no_number(host):
    script = """
const sent = [2n ** 63n + 1n, -(2n ** 63n), 2 ** 53 - 1, 0.1234567890123456, 1e300, NaN, -Infinity,
              'NaN 12345678901234567890 \\" Infinity'];
(await import('assert')).deepStrictEqual(await echo(sent), sent);
console.log(await echo(new Float32Array([1.5])), await kind(sent[0]))"""
    kind = sandhost.Tool(lambda value: type(value).__name__, name="kind")
    assert printed(host, script, echo, kind, language="javascript") == "[ 1.5 ] int\n"


def test_code_sends_its_tables_and_its_own_types(host):
    code = """
import enum, pandas
Size = enum.Enum("Size", {"BIG": "big"})
frame = pandas.DataFrame({"k": ["a", "a"], "n": [1, 2]})
print(echo([Size.BIG, frame.groupby("k").sum(), (n for n in frame.n.values)]))"""
    assert printed(host, code, echo) == "['big', [{'k': 'a', 'n': 3}], [1, 2]]\n"


def test_a_tool_cannot_wait_for_the_session_that_waits_for_it(host):
    with host.session() as session:
        tools = {"again": lambda: session.run("1"), "read": lambda: session.read_file("f")}
        result = session.run("open('f', 'w').write('a'); print(read()); again()", tools=tools)
        assert result.stdout == "b'a'\n"
        assert "whose cell is waiting for it" in result.error.message
        assert session.run("1").ok


def test_a_name_becomes_an_identifier(host):
    tools = {"get-weather": lambda: 1, "class": lambda: 2, "sum": lambda: 3}
    code = "import statistics\nprint(get_weather(), class_(), sum(), statistics.mean([1, 3]))"
    assert host.run(code, tools=tools).stdout == "1 2 3 2\n"


def test_a_first_cell_has_a_tool_with_a_built_in_name():
    with sandhost.Host(warm=False) as host, host.session() as session:
        assert session.run("print(sum('ab'))", tools={"sum": str.upper}).stdout == "AB\n"


@pytest.mark.filterwarnings("error")
def test_an_operation_may_be_freed_in_a_garbage_cycle(host):
    cycle = [host.start("print(add(1))", tools=[add])]
    assert cycle[0].wait().stdout == "2\n"
    cycle.append(cycle)
    eventually(lambda: all(each.name != "sandhost-tool" for each in threading.enumerate()))
    del cycle
    gc.collect()


def test_a_tools_secret_is_nowhere_in_the_sandbox(host):
    secret, control = secrets.token_hex(16), secrets.token_hex(16)

    def fetch(key: str = secret, *, token: str) -> int:
        return len(key + token)

    tools = {"fetch": functools.partial(fetch, token=secret), "tell": lambda: control}
    with host.session(tools=tools) as session:
        assert printed(session, "told = tell(); print(fetch())") == "64\n"
        assert printed(session, code_to_find(secret)) == "[]\n"
        assert "memory" in printed(session, code_to_find(control))
        assert "no parameter 'token'" in printed(session, PRINT_ERROR.format("fetch(token='')"))


def test_no_thread_or_fd_outlives_its_run(host):
    def held():
        names = [thread.name for thread in threading.enumerate()]
        return names.count("sandhost-tool"), len(os.listdir("/proc/self/fd"))

    printed(host, "add(double(1))", add, double)
    eventually(lambda: held()[0] == 0)
    before = held()[1]
    for _ in range(40):
        printed(host, "add(double(1))", add, double)
    eventually(lambda: held()[0] == 0 and held()[1] < before + 20)


def test_the_audit_log_has_each_name_and_no_argument(tmp_path):
    log = tmp_path / "audit"
    with sandhost.Host(config={"audit_log": str(log)}) as host:
        result = host.run("echo('pass' + 'word'); add(1)", tools=[echo, add])
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(line["event"], line.get("name"), line["id"]) for line in lines] == [
        ("start", None, result.id),
        ("tool", "echo", result.id),
        ("tool", "add", result.id),
        ("run", None, result.id),
    ]
    assert "password" not in log.read_text()


def test_tools_work_under_a_policy_that_allows_no_writing(tmp_path):
    policy = tmp_path / "policy.json"
    files = {"include_workdir": False, "read_only": ["/usr", "/lib", "/etc", "/proc"]}
    policy.write_text(json.dumps({"version": 1, "filesystem_policy": files}))
    with sandhost.Host(policy=policy) as host:
        assert printed(host, "print(add(1))", add) == "2\n"
        assert printed(host, "add 1", add, language="bash") == "2\n"
        assert printed(host, "add(1).then(console.log)", add, language="javascript") == "2\n"


def test_tools_leave_nothing_in_a_folder_or_a_save(tmp_path):
    (tmp_path / "project").mkdir()
    config = {"sessions": {"store": str(tmp_path / "store")}}
    with sandhost.Host(config=config) as host:
        with host.session("a", dir=tmp_path / "project", durable=True, tools=[add]) as session:
            assert session.run("def twice(n): return add(n, n)\nkept = add; twice(1)").files == []
        with host.session("a", durable=True, tools=[add]) as session:
            result = session.run("print(twice(2), kept(2))")
    assert (result.stdout, list(result.warnings)) == ("4 3\n", [])
    assert list((tmp_path / "project").iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": [lambda: 1]}, "a lambda has no name"),
        ({"tools": [add, add]}, "two tools named 'add'"),
        ({"tools": {"a": 1}}, "a tool must be a function, not int"),
        ({"tools": add}, "must map each name to a function"),
        ({"tools": [add], "tool_limits": {"size": "1GiB"}}, "tool_limits.size"),
        ({"tools": [add], "tool_limits": {"call": 1}}, "calls"),
    ],
)
def test_bad_tools_are_refused_with_the_cause(host, options, message):
    with pytest.raises(sandhost.SandhostError, match=message):
        host.run("", **options)
