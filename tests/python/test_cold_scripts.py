"""A script in a Python that was started for it compiles and exits as under `python3 main.py`."""

import re
import subprocess
import sys

import pytest
import sandhost
from conftest import cli

NOISY = "class Noisy:\n __slots__ = ()\n def __del__(self, say=print): say('del')\n"
SCRIPTS = {
    "names": "'Doc.'\ndef f(a: int): return lambda: 1\n"
    "print(__doc__, f.__annotations__, f(1).__code__.co_filename == __file__, f.__code__.co_flags)",
    "future": "from __future__ import annotations\nx: nothing = 1\nprint(__annotations__)",
    "once": "import sys\nprint(sys.getprofile(), len(sys.modules['_warnings'].filters))",
    "syntax warning": "print(1 is 1)",
    "quiet warning": r"print('\d')",
    "syntax error": "print(1)\nx = = 2",
    "coding": "# coding: cp1252\nprint(ascii('\\N{DEGREE SIGN}'))",
    "traceback": "def f(): raise ValueError('no')\nf()",
    "partial line": "import sys\nprint(end='a')\nsys.stderr.write('b')\nsys.exit(259)",
    "message": "raise SystemExit('why')",
    "finalizer": NOISY + "last = Noisy()",
    "finalizer in a module": NOISY + "import os\nos.last = Noisy()",
    "file": "kept = open(1, 'w', closefd=False)\nkept.write('late')",
    "generator": "def f():\n try: yield\n finally: print('late')\ng = f()\nnext(g)",
    "atexit": "import atexit\natexit.register(print, 'late')",
    "thread": "import threading\nthreading.Timer(0.01, print, ['late']).start()",
    "weakref": "import weakref\nclass A: pass\na = A()\nweakref.finalize(a, print, 'late')",
    "C's buffer": "import ctypes\nctypes.CDLL(None).printf(b'late')",
    "closed stream": "import sys\nprint(1)\nsys.stdout.close()",
}


@pytest.fixture(scope="module")
def cold_host():
    with sandhost.Host(warm=False) as host:
        yield host


@pytest.mark.parametrize("code", SCRIPTS.values(), ids=SCRIPTS)
def test_it_matches_plain_python(cold_host, tmp_path, code):
    (tmp_path / "main.py").write_text(code)
    plain = subprocess.run(
        [sys.executable, "main.py"],
        cwd=tmp_path,
        env={"LANG": "C.UTF-8"},
        capture_output=True,
        text=True,
    )
    result = cold_host.run(code)
    errors = re.sub(r"/\w+/main\.py", str(tmp_path / "main.py"), result.stderr)
    assert (result.stdout, errors) == (plain.stdout, plain.stderr)
    assert result.exit_code == plain.returncode


def test_a_short_script_skips_the_ast_classes_and_finalization():
    # An audit hook is the one thing that can tell how Python exits.
    code = """
import sys
print([kind for kind in object.__subclasses__() if kind.__name__ == "AST"])
sys.addaudithook(lambda event, _, write=sys.modules["posix"].write: write(2, event.encode()))
"""
    done = cli("run", "-c", code)
    assert done.stdout == "[]\n"
    assert ("PyInterpreterState_Clear" in done.stderr) == (sys.version_info < (3, 11))


def test_python_accepts_the_site_hooks_bytecode(cold_host):
    # A cache that Python had written again would name the hook by its whole path.
    code = """
import glob, marshal
[cache] = glob.glob("/tmp/.sandhost-python/__pycache__/*")
print(marshal.loads(open(cache, "rb").read()[16:]).co_filename)
"""
    assert cold_host.run(code).stdout == "sitecustomize.py\n"
