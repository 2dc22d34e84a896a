"""What IPython's state keeps through a fork or a save, under each version of it and under none."""

import sys

import pytest
import sandhost
from driver_harness import Driver

# Debian's Python has IPython 8, and the tests' own has IPython 9.
PYTHONS = {"8": ("/usr/bin/python3", {}), "9": (sys.executable, {})}
WITHOUT = (sys.executable, {"SANDHOST_IPYTHON": "0"})

SET_UP = """
%load_ext autoreload
%autoreload 2
%alias greet echo hello
%precision 2
%config InteractiveShell.ast_node_interactivity = 'last_expr_or_assign'
from IPython.core.magic import Magics, line_magic, magics_class, register_line_magic
import edited
shell, begun, kept = get_ipython(), [], 7
%store kept
@register_line_magic
def shout(line): print(line.upper())
@magics_class
class Counter(Magics):
    count = 0
    @line_magic
    def tally(self, _): self.count += 1; print(self.count)
shell.register_magics(Counter)
%tally
class Point: pass
shell.display_formatter.formatters['text/html'].for_type(Point, lambda _: '<point>')
shell.events.register('pre_run_cell', lambda info: begun.append(info.raw_cell))
"""
CHECK = """
%greet
%shout quiet
%tally
del kept
%store -r kept
show = lambda value: get_ipython().display_formatter.format(value)[0]
print(kept, edited.f(), show(Point())['text/html'], show(1.2345)['text/plain'], len(begun))
print(shell is get_ipython(), shell.ast_node_interactivity, In[2], Out[2] is _2 is pair[0], len(In))
%who list
"""


def moved(tmp_path, first, cells, *others):
    """Runs cells under one Python, and passes the state on. Returns the last one and the warnings."""
    with Driver("python", tmp_path, *first) as driver:
        for cell in cells:
            driver.run(cell)
        state, warnings = driver.save()
    for python in others[:-1]:
        with Driver("python", tmp_path, *python) as driver:
            warnings += driver.restore(state)
            state, more = driver.save()
            warnings += more
    driver = Driver("python", tmp_path, *others[-1])
    return driver, warnings + driver.restore(state)


@pytest.mark.parametrize("version", PYTHONS)
def test_sessions_fork_from_a_template_that_has_ipython_and_share_no_random_state(version):
    code = """import random, tempfile, numpy
print(hash('a'), bool(get_ipython()), len(In))
print(random.random(), numpy.random.rand(), tempfile.mktemp())"""
    options = {"python": PYTHONS[version][0], "preload": ["numpy.random"]}
    with sandhost.Host(options=options) as host:
        first, second = (host.session().run(code).stdout.split() for _ in range(2))
    # Only forks of one template have the same hash seed.
    assert first[:3] == second[:3] and first[1:3] == ["True", "2"]
    assert not set(first[3:]) & set(second[3:])


@pytest.mark.parametrize("route", ["888", "999", "898", "989"])
def test_history_settings_and_hooks_are_carried(route, tmp_path):
    (tmp_path / "edited.py").write_text("def f(): return 1")
    first, *others = (PYTHONS[version] for version in route)
    driver, warnings = moved(tmp_path, first, [SET_UP, "[1]", "pair = _, 1"], *others)
    with driver:
        assert warnings == []
        driver.run(
            "import os, pathlib, time; pathlib.Path('edited.py').write_text('def f(): return 22')\n"
            "os.utime('edited.py', (time.time() + 2,) * 2)"
        )
        assert driver.run(CHECK).splitlines() == [
            "hello",
            "QUIET",
            "2",
            "7 22 <point> 1.23 4",
            "True last_expr_or_assign [1] True 6",
            "begun\t ",
        ]


def test_a_python_without_ipython_names_what_it_cannot_take(tmp_path):
    cells = ["%load_ext autoreload\nx = 41", "[x]", "def f():\n    %time print(Out[2])"]
    driver, warnings = moved(tmp_path, PYTHONS["9"], cells, WITHOUT)
    with driver:
        assert warnings == [
            "this Python has no IPython, so these were not restored: %load_ext autoreload, Out, "
            "get_ipython"
        ]
        assert driver.run("print(x + 1, _, _2, 'In' in globals())") == "42 [41] [41] False\n"


def test_a_state_from_without_ipython_gains_a_history(tmp_path):
    cells = ["def f():\n    !echo old", "[1]"]
    driver, warnings = moved(tmp_path, WITHOUT, cells, PYTHONS["9"])
    with driver:
        assert warnings == []
        assert driver.run("f(); print(In[2], _); 2") == "old\n[1] [1]\n"
        assert driver.run("print(_, __, Out)") == "2 [1] {3: 2}\n"


def test_what_cannot_be_carried_is_named(tmp_path):
    (tmp_path / "gone.py").write_text("def load_ipython_extension(shell): pass")
    cells = [
        "%load_ext gone\n!rm -r gone.py __pycache__",
        "(n for n in ())",
        "import asyncio; asyncio.get_event_loop().call_later(600, print);",
        "get_ipython().register_magic_function(lambda _, held=_: 1, magic_name='mine')",
    ]
    driver, warnings = moved(tmp_path, PYTHONS["9"], cells, PYTHONS["9"])
    with driver:
        for name in "'_2'", "line magic mine", "`%load_ext gone`", "an asyncio timer":
            assert name in "\n".join(warnings)


def test_a_save_during_a_cell_keeps_no_effect_of_its_environment(tmp_path):
    with Driver("python", tmp_path, *PYTHONS["9"]) as driver:
        driver.start(
            "import time; time.sleep(600)", env=["PYTHONPATH=/own", "PYTHONWARNINGS=error"]
        )
        driver.receive_until("started")
        state, _ = driver.save(during_cell=True)
    with Driver("python", tmp_path, *PYTHONS["9"]) as driver:
        driver.restore(state)
        code = "import sys, warnings; warnings.warn('w'); print('/own' in sys.path)"
        assert driver.run(code).endswith("False\n")


def test_a_broken_ipython_is_reported_and_cells_still_run(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/IPython.py").write_text("raise ImportError('no traitlets')")
    with Driver("python", tmp_path, env={"PYTHONPATH": str(tmp_path / "site")}) as driver:
        driver.start("41 + 1")
        messages = dict(driver.receive_until("done"))
    assert b"no traitlets" in messages["warning"] and messages["display"] == b"text/plain\x0042"
