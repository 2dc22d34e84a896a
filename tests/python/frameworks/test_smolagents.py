"""Runs smolagents' CodeAgent with a scripted model, and its code in a sandbox."""

import asyncio
import os
import threading

import PIL.Image
import pytest
import records_job
import rigs
import sandhost
from conftest import eventually, python
from sandhost.smolagents import SandhostExecutor
from smolagents import AgentImage, FinalAnswerTool, LocalPythonExecutor, Tool, tool
from smolagents.local_python_executor import InterpreterError
from smolagents_model import scripted_agent


@pytest.fixture(scope="module")
def shared():
    with SandhostExecutor() as opened:
        yield opened


@pytest.fixture
def executor():
    with SandhostExecutor() as opened:
        yield opened


def run(executor, code, *tools):
    executor.send_tools({"final_answer": FinalAnswerTool(), **{each.name: each for each in tools}})
    return executor(code)


@tool
def load_orders(count: int) -> list:
    """Returns the first orders.

    Args:
        count: How many.
    """
    return records_job.load_orders(count)


@tool
def find_region(customer: int) -> str:
    """Returns the region of a customer.

    Args:
        customer: The customer's number.
    """
    return asyncio.run(records_job.find_region(customer))


@tool
def look_up(ids: list[int], table: str = "users") -> str:
    """Looks rows up.

    Args:
        ids: The rows.
        table: The table. (choices: ["users", "orders"])
    """
    if 0 in ids:
        raise ValueError("there is no row 0")
    return f"{table} {ids}"


def do_the_job(executor):
    code = records_job.CODE + "final_answer(plt.gcf())"
    with scripted_agent(executor, code, tools=[load_orders, find_region]) as agent:
        plot = agent.run("Plot the totals.")
        [step] = agent.memory.steps[1:]
        assert records_job.PRINTED in step.observations and "wrote totals.png" in step.observations
        assert isinstance(plot, AgentImage) and len(plot.to_raw().getcolors(1 << 16)) > 2
        assert executor.session.read_file("totals.png").startswith(b"\x89PNG")
        assert executor(records_job.SEARCH).logs == "[]\n"
        with pytest.raises(InterpreterError, match="the figure is blank"):
            executor("final_answer(plt.gcf())")
        return executor.session.backend


def test_an_agent_loads_joins_and_plots_in_one_step(config):
    assert do_the_job(SandhostExecutor(config)) == "local"


@pytest.mark.docker
def test_an_agent_does_the_same_on_docker():
    assert do_the_job(SandhostExecutor(rigs.docker_config())) == "docker"


@pytest.mark.parametrize(
    "code",
    [
        "final_answer(1)",
        "try: final_answer(answer=1)\nexcept Exception: print('after')",
        "try: final_answer(1)\nexcept: print('after')",
        "def f():\n try: final_answer(1)\n except BaseException: print('after')\nf()",
        "for n in range(1, 9): final_answer(n)",
        "import contextlib\nwith contextlib.suppress(BaseException): final_answer(1)",
        "import asyncio\nasync def f(): final_answer(1); print('after')\nasyncio.run(f())",
        "import concurrent.futures as c\nc.ThreadPoolExecutor().submit(final_answer, 1).result()",
        "try: final_answer(1)\nfinally: 1 / 0",
    ],
)
def test_a_final_answer_ends_the_code_at_once(shared, code):
    output = run(shared, f"print('before')\n{code}\nprint('after')")
    assert (output.output, output.logs, output.is_final_answer) == (1, "before\n", True)


@pytest.mark.parametrize(
    "code",
    [
        "print('a', 1)\nx = [1, {'b': None, 'a': 2}]",
        "x = 2\nx += 3",
        "'text'",
        "print(1)",
        "",
        "print('so far')\nfor n in (1, 0):\n    1 / n",
        "raise ValueError('é')",
        "look_up([1, 2], 'orders')",
        "look_up({'ids': [1]})",
        "print('so far')\nlook_up([0])",
        "try:\n    look_up([0])\nexcept ValueError as error:\n    print(error)",
        "final_answer({1: (2, {3})})",
    ],
)
def test_a_step_ends_as_in_the_local_executor(shared, code):
    def outcome(executor):
        try:
            return repr(run(executor, code, look_up))
        except InterpreterError as error:
            return str(error), str(executor.state["_print_outputs"])

    assert outcome(shared) == outcome(LocalPythonExecutor([]))


def test_the_model_sees_an_error_with_the_logs_and_goes_on(shared):
    blocks = "n = 41\nprint('so far')\nn.nope", "x = (", "final_answer = 1", "final_answer(n + 1)"
    agent = scripted_agent(shared, *blocks)
    assert agent.run("Go.") == 42
    seen = "\n".join(agent.model.seen("text"))
    assert "Execution logs:\nso far\n" in seen
    assert "Code execution failed at line 'n.nope' due to: AttributeError: 'int' object" in seen
    assert "Code parsing failed on line 1 due to: SyntaxError: '(' was never closed\nx = (" in seen
    assert "cannot assign to 'final_answer', which is the name of a tool" in seen


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("look_up('1')", r"look_up\(\): ids must be of type array, not str"),
        ("look_up([1, '2'])", r"ids\[1\] must be of type integer, not str"),
        ("look_up([True])", r"ids\[0\] must be of type integer, not bool"),
        ("look_up([1], 'secrets')", r"table must be one of \['users', 'orders'\]"),
        ("look_up()", "needs the argument 'ids'"),
        ("look_up([1], sanitize_inputs_outputs=True)", "no parameter 'sanitize_inputs_outputs'"),
        ("look_up([1], ids=[2])", "multiple values for argument 'ids'"),
        ("look_up([1], 'users', 3)", "takes at most 2 arguments, but got 3"),
        ("look_up(object())", "a object cannot leave the sandbox; convert it"),
    ],
)
def test_a_wrong_argument_never_reaches_the_tool(shared, call, message):
    with pytest.raises(InterpreterError, match=f"due to: TypeError: .*{message}"):
        run(shared, call, look_up)


def test_an_image_parameter_takes_no_path(shared):
    class Measure(Tool):
        name, description, output_type = "measure", "Measures an image.", "any"
        inputs = {"image": {"type": "image", "description": "An image."}}  # noqa: RUF012

        def forward(self, image):
            return image.size

    code = "import PIL.Image\nmeasure(PIL.Image.new('L', (3, 2)))"
    assert run(shared, code, Measure()).output == "(3, 2)"
    with pytest.raises(InterpreterError, match="image must be of type image, not str"):
        run(shared, "measure('photo.png')", Measure())


def test_a_tool_with_no_signature_checks_its_own_types(shared):
    class Relay(Tool):
        """Has the shape of the tools that MCPClient makes."""

        name, description, output_type = "météo", "Forecasts.", "object"
        inputs = {k: {"type": "string", "description": ""} for k in ("in", "days")}  # noqa: RUF012
        skip_forward_signature_validation = True

        def forward(self, **arguments):
            return arguments

    assert run(shared, "[météo('Oslo'), météo(days=3)]", Relay()).output == [
        {"in": "Oslo"},
        {"days": 3},
    ]


def test_a_tool_or_a_variable_may_have_a_built_in_name(executor):
    @tool
    def sum(text: str) -> str:
        """Sums a text up.

        Args:
            text: The text.
        """
        return text[0]

    run(executor, "vars = exec = list = len = display = 0", sum)
    code = "import statistics\nhelp(sum)\n[sum('ab'), statistics.mean([1, 3])]"
    output = run(executor, code, sum)
    assert output.output == ["a", 2] and "Sums a text up." in output.logs


def test_a_custom_final_answer_runs_in_the_host(shared):
    class Signed(FinalAnswerTool):
        inputs = {k: {"type": "string", "description": ""} for k in "ab"}  # noqa: RUF012

        def forward(self, a, b):
            if not a:
                raise ValueError("a is empty")
            return a + b, os.getpid(), threading.Event

    agent = scripted_agent(
        shared, "final_answer('', 'y')", "final_answer('x', b='y')", tools=[Signed()]
    )
    assert agent.run("Go.") == ("xy", os.getpid(), threading.Event)
    assert "ValueError: a is empty" in str(agent.memory.steps[1].error)


def test_a_managed_agent_runs_in_the_host_with_a_sandbox_of_its_own(shared, executor):
    code = "final_answer([sorted(rows), 'private' in globals()])"
    helper = scripted_agent(executor, code, name="helper", description="Helps.")
    manager = scripted_agent(
        shared,
        "private = 1\nhelper('Sort.', max_steps=1000)",
        "final_answer(helper('Sort.', additional_args={'rows': {2, 1}}))",
        managed_agents=[helper],
    )
    assert manager.run("Go.").endswith("[[1, 2], False]")
    assert "no parameter 'max_steps'" in str(manager.memory.steps[1].error)


def test_a_managed_agent_stops_once_nothing_waits_for_it(executor):
    resume = threading.Event()
    helper = scripted_agent(
        executor,
        "1",
        "final_answer(2)",
        name="helper",
        description="Helps.",
        step_callbacks=[lambda _: resume.wait(60)],
    )
    helper.python_executor("0")
    with SandhostExecutor(tool_limits={"timeout": 1}) as outer:
        manager = scripted_agent(outer, "helper('Go.')", "final_answer(1)", managed_agents=[helper])
        manager.run("Go.")
        assert "TimeoutError: helper" in str(manager.memory.steps[1].error)
        resume.set()
        eventually(lambda: "sandhost-tool" not in [each.name for each in threading.enumerate()])
    assert helper.model.blocks[-1:] == ["final_answer(2)"]


def test_unsafe_and_mistaken_set_ups_are_named(executor, shared):
    def manage(helpers_executor, **arguments):
        helper = scripted_agent(helpers_executor, name="helper", description="Helps.")
        scripted_agent(executor, "final_answer(1)", managed_agents=[helper]).run("Go.", **arguments)

    with pytest.warns(RuntimeWarning, match="'helper' runs its code in this process"):
        manage(None)
    with pytest.raises(sandhost.RequestError, match="a SandhostExecutor of its own"):
        manage(executor)
    with pytest.warns(RuntimeWarning, match="the tool 'helper' hides the variable"):
        manage(shared, additional_args={"helper": 1})
    with pytest.raises(sandhost.SandhostError, match="nowhere"):
        scripted_agent(SandhostExecutor(session_options={"backend": "nowhere"})).run("Go.")


def test_the_model_sees_plots_only_through_the_callback(executor):
    blocks = "import PIL.Image\nPIL.Image.new('RGB', (4, 3), 'red')", "2", "final_answer(1)"
    agent = scripted_agent(executor, *blocks)
    agent.run("Go.")
    assert agent.model.seen("image") == []
    assert "1 of 1 images are not shown" in agent.memory.steps[1].observations

    agent = scripted_agent(executor, *blocks, step_callbacks=[executor.image_callback()])
    given = [PIL.Image.new("RGB", (1, 1))]
    agent.run("Go.", images=given)
    [plot] = [each for each in agent.model.seen("image") if each is not given[0]]
    assert (plot.size, plot.getpixel((0, 0)), len(given)) == ((4, 3), (255, 0, 0), 1)


def test_long_output_is_cut_with_a_note(shared):
    output = run(shared, "print('a' * 10**5 + 'z')\n'b' * 10**7 + 'y'")
    for text, end in (output.logs, "z\n"), (output.output, "y"):
        assert len(text) <= 20_001 and "characters left out" in text and text.endswith(end)


def test_a_timeout_passes_a_bare_except_and_keeps_the_variables():
    with SandhostExecutor(timeout=1) as executor:
        with pytest.raises(InterpreterError, match="due to: Timeout"):
            run(
                executor,
                "n = 1\nprint('so far')\nwhile True:\n try:\n  while True: pass\n except: pass",
            )
        assert executor.state["_print_outputs"] == "so far\n"
        assert executor("n").output == 1


def test_a_lost_interpreter_or_session_gets_the_variables_again(executor):
    executor.send_variables({"given": 1})
    assert run(executor, "given += 1").output == 2
    assert executor("given").output == 2
    with pytest.raises(InterpreterError):
        executor("import os; os._exit(3)")
    assert executor("given += 5").output == 6
    assert executor("given").output == 6
    executor.session.close()
    output = executor("given")
    assert output.output == 1 and "the earlier sandbox has ended" in output.logs


def test_a_sandbox_that_has_slept_keeps_its_state(executor):
    lock = threading.Lock()
    executor.send_variables({"lock": lock})
    code = "kept = look_up\ndef finish():\n try: final_answer([lock, kept([1])])\n except: pass"
    run(executor, code, look_up)
    executor.session.sleep()
    output = executor("finish()")
    assert (output.output, output.logs) == ([lock, "users [1]"], "")


def test_cleanup_frees_the_sandbox_and_a_later_run_starts_afresh():
    with sandhost.Host() as host:
        executor = SandhostExecutor(host.for_client(sandhost.Client("ann")))
        blocks = "mine = 1\nfinal_answer(1)", "final_answer('mine' in globals())"
        with scripted_agent(executor, *blocks) as agent:
            agent.run("Go.")
            assert len(host.sessions()) == 1
        assert host.sessions() == []
        assert agent.run("Go.") is False


def test_the_extra_is_named_if_smolagents_is_missing():
    code = """
import sys
sys.modules["smolagents"] = None
try: import sandhost.smolagents
except ImportError as error: print(error)"""
    assert "pip install 'sandhost[smolagents]'" in python(code).stdout
