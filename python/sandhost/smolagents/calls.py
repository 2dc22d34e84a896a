"""Carries out, in the host, the calls that one step's code makes to its agent's tools."""

import functools
import threading
from collections.abc import Mapping
from typing import Any

from smolagents import MultiStepAgent

from ..tools import Tool
from ..tools.tool import by_identifier
from .arguments import bind
from .host_values import HostValues


class StepCalls:
    """One step's tools. `answers` has what `final_answer` has returned."""

    def __init__(
        self,
        tools: Mapping[str, Any],
        values: HostValues,
        agent_locks: Mapping[str, threading.Lock],
    ) -> None:
        self._tools, self._values, self._agent_locks = tools, values, agent_locks
        self._running_agents: set[str] = set()
        self._is_over = False
        self.answers: list[Any] = []
        self.host_tools = by_identifier(
            Tool(functools.partial(self._call, name), name=name, description="") for name in tools
        )

    def describe(self) -> list[dict[str, str]]:
        """Returns what the sandbox needs to make a function for each tool."""
        return [
            {"name": tool.name, "identifier": identifier, "help": _help(self._tools[tool.name])}
            for identifier, tool in self.host_tools.items()
        ]

    def _call(self, name: str, given: list[Any], named: list[tuple[str, Any]]) -> Any:
        tool = self._tools[name]
        unpacked = self._values.unpack([given, [value for _, value in named]])
        keywords = dict(zip((key for key, _ in named), unpacked[1], strict=True))
        if not hasattr(tool, "inputs"):
            result = tool(*unpacked[0], **keywords)
        elif isinstance(tool, MultiStepAgent):
            result = self._run_agent(name, bind(name, tool, unpacked[0], keywords))
        else:
            result = tool(**bind(name, tool, unpacked[0], keywords))
        if name != "final_answer":
            return self._values.pack(result)
        self.answers.append(result)
        return None

    def _run_agent(self, name: str, arguments: dict[str, Any]) -> Any:
        # An agent has one memory, so it takes one task at a time.
        with self._agent_locks[name]:
            self._running_agents.add(name)
            try:
                return None if self._is_over else self._tools[name](**arguments)
            finally:
                self._running_agents.discard(name)

    def end(self) -> None:
        """Stops each managed agent for which nothing waits any longer, after its current step."""
        self._is_over = True
        for name in list(self._running_agents):
            self._tools[name].interrupt()


def _help(tool: Any) -> str:
    describe = getattr(tool, "to_code_prompt", None)
    return str(describe() if describe else getattr(tool, "description", None) or tool.__doc__ or "")
