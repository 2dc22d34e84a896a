"""SandhostExecutor, which runs a CodeAgent's code in a sandbox and its tools in this process."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import importlib.resources
import io
import json
import threading
import types
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import PIL.Image
from smolagents import ActionStep, LocalPythonExecutor
from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor

from .._actions import bad_request
from .._adapter import LazySandbox
from .._base import Config
from .._schema import PathLike, Time
from ..host import Host, Session
from ..rendering import MAX_CHARS, MAX_IMAGES, Image, render, render_text
from ..rendering.report import check_max_chars
from ..results import Result
from .calls import StepCalls
from .host_values import HostValues
from .sandbox_step import OUTPUT_TYPE

if TYPE_CHECKING:
    from typing_extensions import Self

# The sandbox loads these modules in this order.
_SANDBOX_MODULES = ("libraries", "values", "sandbox_values", "sandbox_step")


@functools.cache
def _source_of(module: str) -> str:
    return (importlib.resources.files(__package__) / f"{module}.py").read_text("utf-8")


def _cell() -> str:
    # The code may have given any built-in function's name to a variable.
    source = _source_of("sandbox_start") + "\nstart()"
    return f"__import__('builtins').exec({source!r}, {{}})"


class SandhostExecutor(PythonExecutor):  # type: ignore[misc]
    """Runs one agent's code in a session of its own. Its tools and managed agents stay here."""

    def __init__(
        self,
        config: Config = None,
        *,
        backend: str | None = None,
        options: Mapping[str, Any] | None = None,
        policy: PathLike | None = None,
        session_options: Mapping[str, Any] | None = None,
        timeout: Time | None = None,
        tool_limits: Mapping[str, float | str] | None = None,
        max_output_chars: int = MAX_CHARS,
    ) -> None:
        """`config`, `backend`, `options` and `policy` are as for `sandhost.Host`.

        `session_options` are those of `host.session`. `timeout` and `tool_limits` apply to each
        step, and `max_output_chars` limits what the model is shown of it.
        """
        self._max_chars = check_max_chars(max_output_chars)
        self._max_images = 0
        self._timeout, self._tool_limits = timeout, tool_limits
        self._open_sandbox: Callable[[], LazySandbox] = lambda: LazySandbox(
            Host(config, backend=backend, options=options, policy=policy, warm=False),
            session_options,
        )
        self._sandbox: LazySandbox | None = self._open_sandbox()
        self._step_lock = threading.Lock()
        self._tools: dict[str, Any] = {}
        self._agent_locks: dict[str, threading.Lock] = collections.defaultdict(threading.Lock)
        self._forget()

    def _forget(self) -> None:
        self._values = HostValues()
        # The variables are kept packed, so that a sandbox which has lost them can get them again.
        self._variables: dict[str, Any] = {}
        self._unsent: set[str] = set()
        # This is the session that is known to have had every variable that is not in `_unsent`.
        self._supplied: Session | None = None
        self._logs = ""
        self._images: list[Image] = []

    def _lazy_sandbox(self) -> LazySandbox:
        self._sandbox = self._sandbox or self._open_sandbox()
        return self._sandbox

    @property
    def session(self) -> Session:
        """The session in which the code runs, for calls such as `read_file` and `write_file`."""

        def if_open(session: Session) -> Session:
            session.stat(".")
            return session

        return self._lazy_sandbox().call(if_open)

    @property
    def state(self) -> Mapping[str, str]:
        """Where a CodeAgent looks for the logs of a step that has failed. It has no variables."""
        return types.MappingProxyType({"_print_outputs": self._logs})

    def send_variables(self, variables: dict[str, Any]) -> None:
        """Gives the next step's code a copy of each variable."""
        for name, value in variables.items():
            try:
                self._variables[str(name)] = self._values.pack(value)
            except RecursionError:
                raise bad_request(
                    f"the variable {name!r} contains itself, or is too deep"
                ) from None
            self._unsent.add(str(name))

    def send_tools(self, tools: dict[str, Any]) -> None:
        """Sets the tools and managed agents that the code can call, and opens the sandbox."""
        for name, tool in tools.items():
            if name in self._variables:
                # An error would never clear, because an agent keeps its variables for good.
                message = f"the tool {name!r} hides the variable of that name; rename one"
                warnings.warn(message, RuntimeWarning, stacklevel=3)
            executor = getattr(tool, "python_executor", None)
            if executor is self:
                raise bad_request(f"give the managed agent {name!r} a SandhostExecutor of its own")
            if isinstance(executor, LocalPythonExecutor):
                message = (
                    f"the managed agent {name!r} runs its code in this process, with no sandbox; "
                    "give it a SandhostExecutor of its own"
                )
                warnings.warn(message, RuntimeWarning, stacklevel=3)
        self._tools = dict(tools)
        # An agent hands every exception of a step to its model, which cannot mend a backend.
        self._lazy_sandbox().call(lambda _: None)

    def __call__(self, code_action: str) -> CodeOutput:
        """Runs one step's code. Raises InterpreterError if it fails without a final answer."""
        if not self._step_lock.acquire(blocking=False):
            raise bad_request("this executor is running another step; give each agent its own")
        try:
            self._logs, self._images = "", []
            sandbox = self._lazy_sandbox()
            calls = StepCalls(self._tools, self._values, self._agent_locks)
            try:
                result = sandbox.call(lambda session: self._run(session, code_action, calls))
            finally:
                calls.end()
            return self._report(result, calls.answers, sandbox.take_notes())
        finally:
            self._step_lock.release()

    def _run(self, session: Session, code: str, calls: StepCalls) -> Result:
        new = set(self._unsent)
        names = new if session is self._supplied else self._variables
        request = {
            "modules": {name: _source_of(name) for name in _SANDBOX_MODULES},
            "code": code,
            "tools": calls.describe(),
            "variables": {name: self._variables[name] for name in names},
            "new": list(new),
            "max_chars": self._max_chars,
        }
        self._supplied = None
        result = session.run(
            _cell(),
            language="python",
            stdin=json.dumps(request),
            timeout=self._timeout,
            tools=calls.host_tools,
            tool_limits=self._tool_limits,
        )
        self._unsent -= new
        if (result.ok or _is_codes_failure(result)) and not result.state_lost:
            self._supplied = session
        return result

    def _report(self, result: Result, answers: list[Any], notes: list[str]) -> CodeOutput:
        displays = [each for each in result.displays if OUTPUT_TYPE not in each]
        shown = render(
            dataclasses.replace(result, displays=displays, error=None),
            notes=notes,
            max_chars=self._max_chars,
            max_images=self._max_images,
            exit_line="",
        )
        self._images = shown.images
        # The agent puts its next heading straight after the logs.
        self._logs = shown.text + ("\n" if shown.text and not shown.text.endswith("\n") else "")
        if answers:
            return CodeOutput(answers[0], self._logs, is_final_answer=True)
        if not result.ok:
            raise InterpreterError(render_text(_failure_of(result), self._max_chars))
        return CodeOutput(_output_of(result, self._max_chars), self._logs, is_final_answer=False)

    def image_callback(self, max_images: int = MAX_IMAGES) -> Callable[..., None]:
        """Returns a callback for `step_callbacks`, which shows each step's plots to the model."""
        if max_images < 0:
            raise bad_request(f"max_images is {max_images}; make it 0 or more")
        self._max_images = max_images

        def add_images(step: ActionStep, **_: object) -> None:
            images, self._images = self._images, []
            for image in images:
                try:
                    # The step's list is the task's own, which every step shares.
                    step.observations_images = [*(step.observations_images or ()), _decode(image)]
                except Exception:
                    note = "\nNote: an image is damaged, and is not shown"
                    step.observations = (step.observations or "") + note

        return add_images

    def cleanup(self) -> None:
        """Ends the sandbox, with its variables and files. A later run starts afresh."""
        sandbox, self._sandbox = self._sandbox, None
        self._forget()
        if sandbox:
            with sandbox.host:
                sandbox.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup()


def _is_codes_failure(result: Result) -> bool:
    return result.status == "error" and getattr(result.error, "name", "") == "InterpreterError"


def _failure_of(result: Result) -> str:
    if not result.error:
        return f"Code execution failed: the interpreter exited with status {result.exit_code}"
    if _is_codes_failure(result):
        return result.error.message
    return f"Code execution failed due to: {result.error.name}: {result.error.message}"


def _output_of(result: Result, max_chars: int) -> Any:
    """Returns the value of the code's last statement. The code could have forged its display."""
    for display in reversed(result.displays):
        with contextlib.suppress(LookupError, TypeError, ValueError, RecursionError):
            value = json.loads(display[OUTPUT_TYPE])
            is_text = isinstance(value, str) or len(str(value)) > max_chars
            return render_text(str(value), max_chars) if is_text else value
    return None


def _decode(image: Image) -> PIL.Image.Image:
    kind = image.mime_type.removeprefix("image/").upper()
    picture = PIL.Image.open(io.BytesIO(image.content), formats=[kind])
    # A model's client writes each image as a PNG, which cannot hold every mode.
    return picture.convert("RGB" if picture.mode in ("RGB", "CMYK") else "RGBA")
