"""What a session's interpreters keep when it sleeps, forks or rolls back."""

import random
import re

import pytest
import sandhost
from saved_state_cases import CASES

# The Python API also raises a warning for what a sleep leaves out. These tests read the results.
pytestmark = pytest.mark.filterwarnings("ignore")


def run(session, code, language="python", **options):
    result = session.run(code, language=language, **options)
    assert result.status == "ok", (result.error, result.exit_code, result.stderr, result.warnings)
    return result


def named(result):
    """Returns the variables that a result's warnings say were left out."""
    lists = re.findall(r"the variables? (.*?) (?:was|were) not", "\n".join(result.warnings))
    return set(re.findall(r"'(\w+)'", " ".join(lists)))


@pytest.mark.parametrize(
    ("case", "env"),
    [(case, {}) for case in CASES]
    + [(case, {"SANDHOST_IPYTHON": "0"}) for case in CASES if CASES[case][0] == "python"],
)
def test_state_survives_two_sleeps(host, case, env):
    language, before, after, left_out = CASES[case]
    with host.session(env=env) as session:
        run(session, before, language)
        session.sleep()
        woken = run(session, "", language)
        assert (woken.stdout, woken.stderr, woken.state_lost) == ("", "", False)
        assert [name for name in left_out if name not in "\n".join(woken.warnings)] == []
        assert named(woken) <= set(left_out) and bool(woken.warnings) == bool(left_out)
        session.sleep()
        assert run(session, after, language).warnings == []


@pytest.mark.parametrize("case", CASES)
def test_a_save_leaves_the_session_as_it_was(host, case):
    language, before, _, _ = CASES[case]
    describe = {
        "python": "import sys; print([name for name in globals() if not name.startswith('_i')], "
        "'cloudpickle' in sys.modules)",
        "bash": "echo $- $SHELLOPTS $BASHOPTS $PWD $# $(compgen -v | grep -v __sandhost); trap -p",
        "javascript": "console.log(Object.getOwnPropertyNames(globalThis).join())",
    }[language]
    with host.session() as session:
        run(session, before, language)
        first = run(session, describe, language)
        session.snapshot()
        second = run(session, describe, language)
        assert (second.stdout, second.stderr) == (first.stdout, first.stderr)


@pytest.mark.parametrize("language", ["python", "bash", "javascript"])
def test_state_is_saved_where_proc_cannot_be_read(language):
    before, after = {
        "python": (
            "import os; x = os.getcwd(); os.environ['X'] = x\n"
            "class Crashes:\n def __reduce__(self): os.abort()\nbad = Crashes()",
            "print(os.environ['X'] == os.getcwd(), 'bad' in globals())",
        ),
        "bash": ("export X=$PWD; exec 7>bad", '[[ $X == "$PWD" ]] && echo True False'),
        "javascript": (
            "process.env.X = process.cwd(); let bad = new WeakMap()",
            "if (process.env.X === process.cwd()) console.log('True False')",
        ),
    }[language]
    with sandhost.Host(options={"isolation": "landlock"}) as host, host.session() as session:
        run(session, before, language)
        session.sleep()
        result = run(session, after, language)
        assert result.stdout == "True False\n"
        assert any("not saved" in each for each in result.warnings)


def test_the_code_does_not_notice_the_fork_that_saves_it(host):
    with host.session() as session:
        run(
            session,
            """
import os, random, signal, tempfile
events = []
os.register_at_fork(before=lambda: events.append('fork'), after_in_child=lambda: open('hook', 'w'))
signal.signal(signal.SIGCHLD, lambda *_: events.append('child'))
buffered = open('buffered', 'w'); buffered.write('once'); folder = tempfile.TemporaryDirectory()
open('data', 'w').write('abcdef'); reading = os.open('data', os.O_RDONLY)
class Noisy:
    def __reduce__(self):
        print('noise', flush=True); display('noise')
        return bytes, (os.read(reading, 3),)
noisy = Noisy(); random.seed(1)""",
        )
        snapshot = session.snapshot()
        result = run(
            session,
            """
buffered.close()
print(events, open('buffered').read(), os.read(reading, 2), os.path.exists('hook'))
assert os.path.isdir(folder.name) and random.random() == random.Random(1).random()
try: os.wait()
except ChildProcessError: print('no child')""",
        )
        assert (result.stdout, result.displays) == ("[] once b'ab' False\nno child\n", [])
        session.rollback(snapshot)
        assert run(session, "print(noisy)").stdout == "b'abc'\n"


GENERATORS = """
import random, numpy as np
from random import random as draw
class Mine(random.Random): pass
random.seed(1); np.random.seed(1)
held = {'a': [random.Random(1), Mine(1), np.random.default_rng(1)]}; legacy = np.random.RandomState(1)
legacy.normal()
"""
DRAW = "print(draw(), np.random.rand(), legacy.normal(), *[each.random() for each in held['a']])"


def test_random_numbers_go_on_after_a_rollback_and_differ_in_forks(host):
    with host.session() as session:
        run(session, GENERATORS)
        run(session, "RANDOM=1", "bash")
        snapshot = session.snapshot()
        everyone = [session, *session.fork(2)]
        draws = [run(each, DRAW).stdout.split() for each in everyone]
        assert [len(set(column)) for column in zip(*draws, strict=True)] == [3] * 6
        assert (
            len({run(each, "echo $RANDOM$RANDOM$RANDOM", "bash").stdout for each in everyone}) == 3
        )
        session.rollback(snapshot)
        assert run(session, DRAW).stdout.split() == draws[0]


GRAPH = """
import threading
class Node: pass
class FailsToLoad:
    def __reduce__(self): return int, ('not a number',)
class FailsToFill:
    def __getstate__(self): return 1
    def __setstate__(self, state): raise ValueError
def closure():
    held = []
    return lambda: held
def parts(node):
    if callable(node): return node()
    return node if type(node) is list else node[0] if type(node) is tuple else (
        node.setdefault('k', []) if type(node) is dict else vars(node).setdefault('k', []))
def describe(names):
    numbers, pending, seen = {}, [globals()[name] for name in names], []
    for node in pending:
        if id(node) not in numbers:
            numbers[id(node)] = len(numbers)
            pending += parts(node)
        seen.append((numbers[id(node)], type(node).__name__, len(parts(node))))
    return seen
"""


@pytest.mark.parametrize("seed", range(4))
def test_a_failure_costs_only_the_variables_that_reach_it(host, seed):
    """Builds random graphs of objects, a few of which cannot be saved or cannot be loaded."""
    choice = random.Random(seed)
    good, bad = ["[]", "{}", "([],)", "Node()", "closure()"], ["FailsToLoad()", "FailsToFill()"]
    count = 400
    kinds = [choice.choice(good) for _ in range(count)]
    flawed = choice.sample(range(count), 30)
    for at in flawed:
        kinds[at] = choice.choice([*bad, "threading.Lock()"])
    # The graph has many small parts, so that a flaw does not reach everything.
    edges = [
        (at, at // 10 * 10 + choice.randrange(10))
        for at in choice.choices(range(count), k=520)
        if at not in flawed
    ]
    variables = {f"v{n}": at for n, at in enumerate(choice.choices(range(count), k=250))}
    spoilt = set(flawed)
    while more := {holder for holder, held in edges if held in spoilt} - spoilt:
        spoilt |= more
    kept = [name for name, at in variables.items() if at not in spoilt]
    assert 50 < len(kept) < 220

    with host.session() as session:
        run(session, GRAPH + f"nodes = [{', '.join(kinds)}]")
        run(session, f"for a, b in {edges}: parts(nodes[a]).append(nodes[b])")
        run(session, f"globals().update((name, nodes[at]) for name, at in {variables}.items())")
        before = run(session, f"del nodes; print(describe({kept}))").stdout
        session.sleep()
        after = run(session, f"print(describe({kept}))")
        assert after.stdout == before
        assert named(after) == variables.keys() - set(kept)
        present = run(session, f"print([name for name in {list(variables)} if name in globals()])")
        assert present.stdout == f"{kept}\n"


def test_a_traceback_shows_the_source_of_a_cell_from_before_the_sleep(host):
    with host.session() as session:
        run(session, "def fail():\n    return 1 / 0  # here")
        session.sleep()
        traceback = session.run("fail()").error.traceback
        assert '"<cell 1>", line 2, in fail\n    return 1 / 0  # here' in traceback
        assert '"<cell 2>", line 1' in traceback


def test_the_code_may_have_its_own_cloudpickle(host):
    with host.session() as session:
        session.write_file("cloudpickle.py", "mine = True")
        run(session, "import cloudpickle; keys = {1: 2}.keys()")
        session.sleep()
        assert run(session, "print(cloudpickle.mine, keys)").stdout == "True dict_keys([1])\n"


def test_python_is_saved_at_the_process_limit(host):
    with host.session() as session:
        run(session, "import resource; x = [1]; resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))")
        assert session.run("import os; os.fork() or os._exit(0)").error.name == "BlockingIOError"
        session.sleep()
        assert run(session, "print(x)").stdout == "[1]\n"


def test_a_save_at_the_process_limit_does_not_end_bash(host):
    with host.session(limits={"processes": 12}) as session:
        run(session, "x=5", "bash")
        fill = "try:\n while True: all.append(subprocess.Popen(['sleep', '100']))\nexcept OSError: pass"
        run(session, "import subprocess; all = []\n" + fill)
        with pytest.raises(sandhost.SandhostError, match="limit of processes"):
            session.snapshot()
        run(session, "for each in all: each.kill(); each.wait()")
        session.sleep()
        assert run(session, "echo $x", "bash").stdout == "5\n"


def test_a_save_with_no_free_descriptor_fails_and_costs_nothing(host):
    with host.session() as session:
        leak = "import os, resource; resource.setrlimit(resource.RLIMIT_NOFILE, (300, 300))\n"
        run(
            session,
            leak + "fds = []\ntry:\n while True: fds.append(os.dup(0))\nexcept OSError: pass",
        )
        with pytest.raises(sandhost.SandhostError, match="Too many open files"):
            session.sleep()
        run(session, "for fd in fds: os.close(fd)")
        session.sleep()
        assert run(session, "print(len(fds) > 100)").stdout == "True\n"


@pytest.mark.slow
@pytest.mark.parametrize("make", ["np.ones(600_000_000, 'u1')", "b'\\1' * 600_000_000"])
def test_a_variable_may_take_most_of_the_memory_limit(make):
    with sandhost.Host() as host, host.session(limits={"memory": "1GiB"}) as session:
        run(session, f"import numpy as np; big = {make}")
        session.sleep()
        result = run(session, "print(len(big), big[-1])")
        assert (result.stdout, result.warnings) == ("600000000 1\n", [])


@pytest.mark.slow
def test_an_object_that_hangs_costs_only_its_variable(host):
    with host.session() as session:
        run(
            session,
            """
import time
class HangsSaving:
    def __reduce__(self): sum(range(1 << 62))
class HangsLoading:
    def __reduce__(self): return time.sleep, (1e6,)
shared = [1]; saving = [shared, HangsSaving()]; loading = [HangsLoading(), [2]]; kept = [shared, loading[1]]""",
        )
        session.sleep()
        result = run(session, "print(kept, kept[0] is shared)", timeout=120)
        assert (result.stdout, named(result)) == ("[[1], [2]] True\n", {"saving", "loading"})
