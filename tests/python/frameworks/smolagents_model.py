"""A scripted model for smolagents, and an agent that uses it."""

from smolagents import ChatMessage, CodeAgent, LogLevel, Model


class ScriptedModel(Model):
    """Answers each request with its next block of code, and keeps the last request."""

    def __init__(self, *blocks):
        super().__init__(model_id="scripted")
        self.blocks, self.request = list(blocks), []

    def generate(self, messages, **_):
        self.request = messages
        return ChatMessage(role="assistant", content=f"<code>\n{self.blocks.pop(0)}\n</code>")

    def seen(self, kind):
        """Returns each "text" or "image" of the last request."""
        return [part[kind] for each in self.request for part in each.content if kind in part]


def scripted_agent(executor, *blocks, tools=(), **options):
    model = ScriptedModel(*blocks)
    return CodeAgent(list(tools), model, executor=executor, verbosity_level=LogLevel.OFF, **options)
