"""Tells whether an agent's `interrupt_on` wants a person to approve a call."""

from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolCallRequest
from langgraph._internal._constants import CONFIG_KEY_CALL


def _approval_middleware(request: ToolCallRequest) -> list[HumanInTheLoopMiddleware]:
    # That middleware looks only at the model's messages, and LangGraph has no public way from a
    # tool to its graph. If this way ever closes, the call fails, and so the tool does not run.
    loop = (
        request.runtime.config["configurable"][CONFIG_KEY_CALL].keywords["schedule_task"].__self__
    )
    hooks = (node.bound for name, node in loop.nodes.items() if name.endswith(".after_model"))
    owners = ((hook.func or hook.afunc).__self__ for hook in hooks)
    return [each for each in owners if isinstance(each, HumanInTheLoopMiddleware)]


def needs_approval(request: ToolCallRequest) -> bool:
    """Returns whether the agent would stop for approval, had the model made this call itself."""
    name = request.tool_call["name"]
    rules = (each.interrupt_on.get(name) for each in _approval_middleware(request))
    conditions = (rule.get("when") for rule in rules if rule)
    return any(when is None or when(request) for when in conditions)
