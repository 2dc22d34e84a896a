"""The same cells give the same results in a session as in a real ipykernel."""

import json
import re

import pytest
from jupyter_client.manager import start_new_kernel

CELLS = [
    "x = 41",
    "x + 1",
    "_ + 1",
    "x;",
    "x;  # quiet",
    "'a;b'",
    "None",
    "",
    "print('out'); import sys; print('err', file=sys.stderr); 1.5",
    "if x:\n    x",
    "  y = 1\n  y",
    "1 / 0",
    "def (",
    "raise SystemExit(2)",
    "x, __name__, '__file__' in dir()",
    "import asyncio\nawait asyncio.sleep(0, 'slept')",
    "def f(a, b=1):\n    return a\nf",
    "import inspect; inspect.getsource(f)",
    "class A: pass\nA, int, type(None)",
    "import pickle; type(pickle.loads(pickle.dumps(A())))",
    "list(range(40))",
    "{'key %d' % n: [n] * 8 for n in range(5)}",
    "{3, 1, 2}, frozenset({1}), set(), (1,), b'\\xff'",
    "z = [1]; z.append(z); z",
    "from __future__ import annotations",
    "def g(a: undefined): pass\ng.__annotations__",
    "display(1, 'two')",
    "from IPython.display import Markdown, display as show; show(Markdown('# a'))",
    "class R:\n    __repr__ = lambda s: 'R'\n    _repr_html_ = lambda s: '<b>R</b>'\nR()",
    "import numpy; numpy.eye(2)",
    "import pandas; pandas.DataFrame([range(25)])",
    "from PIL import Image; Image.new('RGB', (2, 2))",
    "%matplotlib inline\nimport matplotlib.pyplot as plt; plt.plot([1, 2])",
    "plt.plot([1]); plt.show(); print(0)",
    "print(0)",
    "!echo {x}",
    "%%bash\necho cell",
    "%env NAME=value",
    "async def later(): return 1\ntask = asyncio.create_task(later())",
    "task.result(), asyncio.get_running_loop() is asyncio.get_event_loop()",
]
# Only IPython can run these.
IPYTHON_CELLS = [
    "In[1], Out[2], _2, __doc__, get_ipython().execution_count",
    "type(get_ipython()), hasattr(get_ipython(), 'kernel'), 'IPKernelApp' in get_ipython().config",
    "import ipykernel.zmqshell as z; isinstance(get_ipython(), z.ZMQInteractiveShell)",
    "import ipykernel; from ipykernel.comm import Comm; ipykernel.version_info",
    "%who function",
    "%timeit -q -n 1 -r 1 x",
    "def local(a):\n    lines = !echo {a}\n    !echo $a\n    return lines\nlocal(1)",
    "!mkdir folder; touch folder/a folder/b; ls folder; echo failed >&2; exit 2",
    "_exit_code",
    "%%capture kept\nprint(1); display(2)",
    "kept.show()",
    "%%writefile job.py\nprint(__name__)",
    "%run job.py",
    "%%bash\nexit 3",
    "%%html\n<b>a</b>",
    "%nope",
    ">>> 1 + 1",
    "from IPython.display import JSON, Math; display(JSON({'a': 1})); Math('x')",
    "import collections; collections.OrderedDict(a=1), collections.Counter('aab'), Exception",
    "plt.get_backend(), plt.isinteractive()",
    "plt.figure();",
    "figure = plt.figure(); plt.plot([1]); display(figure); plt.title('changed');",
    "figure",
    "%config InlineBackend.figure_format = 'svg'\nplt.plot([1]);",
    "import warnings\nwith warnings.catch_warnings(record=True) as seen:\n"
    "    warnings.warn('w', DeprecationWarning)\nlen(seen)",
    "import plotly.graph_objects as go; go.Figure(go.Bar(y=[1])).show()",
    "import tqdm.auto; tqdm.auto.tqdm.__mro__[1]",
    "import rich; rich.print('[bold]a')",
    "%config InteractiveShell.ast_node_interactivity = 'all'",
    "1\n2",
]


def comparable(out, err, error, displays):
    def plain(bundle):
        text = re.sub(r"0x[0-9a-f]+", "0x", bundle.get("text/plain", ""))
        return sorted(bundle), text, bundle.get("text/html")

    return out.replace("\r", ""), err, error, [plain(bundle) for bundle in displays]


def in_kernel(kernel, code):
    streams, displays = {"stdout": "", "stderr": ""}, []

    def take(message):
        content = message["content"]
        if message["msg_type"] == "stream":
            streams[content["name"]] += content["text"]
        elif message["msg_type"] in ("execute_result", "display_data"):
            displays.append(content["data"])

    reply = kernel.execute_interactive(code, output_hook=take, stop_on_error=False, timeout=60)
    error = reply["content"].get("ename")
    # After an error, standard error is not compared, because IPython adds advice on how to exit.
    return comparable(streams["stdout"], "" if error else streams["stderr"], error, displays)


@pytest.mark.parametrize(
    ("cells", "env"),
    [(CELLS + IPYTHON_CELLS, {}), (CELLS, {"SANDHOST_IPYTHON": "0"})],
    ids=["IPython", "plain"],
)
def test_cells_give_what_ipykernel_gives(host, tmp_path, monkeypatch, cells, env):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    manager, kernel = start_new_kernel(cwd=tmp_path)
    try:
        theirs = {number: in_kernel(kernel, code) for number, code in enumerate(cells)}
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    with host.session(env=env) as session:
        for number, code in enumerate(cells):
            result = session.run(code)
            error = result.error and result.error.name
            assert (
                comparable(result.stdout, result.stderr, error, result.displays) == theirs[number]
            ), code


def test_a_plotly_figure_is_shown_in_a_script_and_in_any_cell(host):
    code = "import sys; sys.modules['nbformat'] = None\n"
    code += "import plotly.graph_objects as go; go.Figure(go.Bar(y=[41])).show()"
    with host.session() as full, host.session(env={"SANDHOST_IPYTHON": "0"}) as plain:
        for runner in host, full, plain:
            (display,) = runner.run(code).displays
            figure = display["application/vnd.plotly.v1+json"]
            assert (json.loads(figure) if isinstance(figure, str) else figure)["data"][0]["y"] == [
                41
            ]
