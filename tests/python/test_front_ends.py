"""What a model is shown, with the same cases through ADK, OpenAI Agents and MCP."""

import asyncio
import base64
import io
import os
import re
import shutil
from contextlib import asynccontextmanager

import PIL.Image
import pytest
import scripted_adk
import scripted_openai
from agents import RunConfig, Runner
from agents.sandbox import SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.snapshot import NoopSnapshotSpec
from conftest import SANDHOST
from google.adk.agents import LlmAgent
from google.adk.runners import InMemoryRunner
from google.adk.tools.environment import EnvironmentToolset
from google.genai import types
from mcp import Client, StdioServerParameters
from sandhost.adk import SandhostCodeExecutor, SandhostEnvironment
from sandhost.openai_agents import SandhostCodeInterpreter, SandhostSandboxClient
from sandhost.rendering import MAX_CHARS, MAX_IMAGES

# ADK adds a heading and a list of artifacts.
SLACK = 2200


class Adk:
    """Each front end's `code` and `command` return the text and the images in the model's request."""

    @asynccontextmanager
    async def opened(self, max_chars):
        fences = [(f"```{name}\n", "\n```") for name in ("python", "bash", "js", "c")]
        executor = SandhostCodeExecutor(
            stateful=True, max_output_chars=max_chars, code_block_delimiters=fences
        )
        tools = [EnvironmentToolset(environment=SandhostEnvironment(), max_output_chars=max_chars)]
        self.model = scripted_adk.ScriptedModel(script=[])
        agent = LlmAgent(name="agent", model=self.model, code_executor=executor, tools=tools)
        self.runner = InMemoryRunner(agent)
        yield self
        executor.close()

    async def code(self, code, language="python"):
        self.model.script = [f"```{language}\n{code}\n```"]
        await scripted_adk.turn(self.runner, "ann")
        texts = [part.text for part in self.model.seen if (part.text or "").startswith("```tool_o")]
        return texts[-1], [part.inline_data.data for part in self.model.seen if part.inline_data]

    async def command(self, command):
        call = types.Part.from_function_call(name="Execute", args={"command": command})
        self.model.script = [call]
        await scripted_adk.turn(self.runner, "ann")
        answer = self.model.seen[-1].function_response.response
        return "".join(answer.get(key, "") for key in ("stdout", "stderr", "files")), []


class OpenAi:
    @asynccontextmanager
    async def opened(self, max_chars):
        client = SandhostSandboxClient(max_output_chars=max_chars)
        async with await client.create(snapshot=NoopSnapshotSpec()) as self.session:
            yield self
        await client.aclose()

    async def call(self, tool, **arguments):
        model = scripted_openai.ScriptedModel([scripted_openai.call("1", tool, **arguments)])
        capabilities = [Shell(), SandhostCodeInterpreter()]
        agent = SandboxAgent(name="agent", model=model, capabilities=capabilities)
        config = RunConfig(sandbox=SandboxRunConfig(session=self.session), tracing_disabled=True)
        await Runner.run(agent, "Go.", run_config=config)
        output = model.seen[-1]["output"]
        if isinstance(output, str):
            return output, []
        urls = [each["image_url"] for each in output if each["type"] == "input_image"]
        text = "".join(each.get("text", "") for each in output)
        return text, [base64.b64decode(url.partition(",")[2]) for url in urls]

    async def code(self, code, language="python"):
        return await self.call("run_code", code=code, language=language)

    async def command(self, command):
        return await self.call("exec_command", cmd=command, yield_time_ms=30000)


class Mcp:
    @asynccontextmanager
    async def opened(self, max_chars):
        arguments = ["mcp", "--max-output-chars", str(max_chars)]
        server = StdioServerParameters(command=SANDHOST, args=arguments, env=dict(os.environ))
        async with Client(server) as self.client:
            yield self

    async def call(self, tool, **arguments):
        blocks = (await self.client.call_tool(tool, arguments)).content
        text = "".join(block.text for block in blocks if block.type == "text")
        return text, [base64.b64decode(block.data) for block in blocks if block.type == "image"]

    async def code(self, code, language="python"):
        return await self.call("run_code", code=code, language=language)

    async def command(self, command):
        return await self.call("run_command", command=command)


@pytest.fixture(params=[Adk, OpenAi, Mcp])
def with_front_end(request):
    def run(work, max_chars=MAX_CHARS):
        async def main():
            async with request.param().opened(max_chars) as front_end:
                await work(front_end)

        asyncio.run(main())

    return run


SETUP = """
import base64, io, numpy, pandas, PIL.Image, sys
from IPython.display import *
def png(width, height=1):
    PIL.Image.new("RGB", (width, height)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
"""
PLOTLY = {
    "data": [{"type": "bar", "x": ["Jan", "Feb"], "y": {"dtype": "i1", "bdata": "CiA="}}],
    "layout": {"title": {"text": "Sales"}},
}
VEGA_LITE = {
    "mark": "line",
    "encoding": {"x": {"field": "day"}},
    "data": {"values": [{"day": 3}, {"day": 5}]},
}
RICH_VALUES = {
    "HTML('<h1>Hi</h1><p>a &amp; <b>b</b></p><script>x()</script>')": "# Hi\na & b",
    "HTML('<table><tr><th>k<th>v<tr><td>a<td>1</table>')": "| k | v |\n| a | 1 |",
    "Markdown('**bold** _x_')": "**bold** _x_",
    r"Latex(r'$\frac{a}{b}$')": r"$\frac{a}{b}$",
    "JSON({'é': [1, None]})": '{"é": [1, null]}',
    "SVG('<svg xmlns=\"http://www.w3.org/2000/svg\"><text>label</text></svg>')": ">label<",
    "pandas.DataFrame({'price': [17]})": "   price\n0     17",
    "Audio(numpy.sin(numpy.arange(800)), rate=8000)": "[audio: audio/wav, 1644 bytes]",
    "IFrame('http://example.invalid/a', 1, 1)": "[iframe: http://example.invalid/a]",
    "Javascript('alert(1)')": "JavaScript, which was not run: alert(1)",
    "display({'application/pdf': 'JVBERi0x'}, raw=True)": "[application/pdf, 6 bytes",
    f"display({{'application/vnd.plotly.v1+json': {PLOTLY}}}, raw=True)": (
        '[plotly figure "Sales"]\nbar\n  x: Jan, Feb\n  y: 10, 32'
    ),
    f"display({{'application/vnd.vegalite.v5+json': {VEGA_LITE}}}, raw=True)": (
        "line: x=day\ndata: 2 rows\n  day: 3, 5"
    ),
}


def test_every_rich_value_is_useful_text(with_front_end):
    async def work(front_end):
        await front_end.code(SETUP)
        for code, wanted in RICH_VALUES.items():
            text, images = await front_end.code(code)
            assert wanted in text
            assert "<IPython" not in text
            assert images == []

    with_front_end(work)


def test_images_reach_the_model_in_bounded_number_and_size(with_front_end):
    def widths(images):
        return [PIL.Image.open(io.BytesIO(image)).width for image in images]

    async def work(front_end):
        await front_end.code(SETUP)
        text, images = await front_end.code("import matplotlib.pyplot as p; p.plot([1]); p.show()")
        assert len(widths(images)) == 1
        assert "<Figure" not in text

        page = (
            'f\'<img alt="logo" src="data:image/png;base64,{base64.b64encode(png(7)).decode()}">\''
        )
        text, images = await front_end.code(f"HTML({page})")
        assert widths(images) == [7]
        assert "[image: logo" in text

        text, images = await front_end.code("for n in range(1, 31): display(Image(png(n)))")
        assert widths(images) == [1, 2, 3, 4, 27, 28, 29, 30]
        assert f"{30 - MAX_IMAGES} of 30 images are not shown" in text

        for code, why in (("png(9000)", "9000x1 pixels"), ("png(5)[:-20]", "not a whole PNG")):
            text, images = await front_end.code(f"Image({code})")
            assert images == []
            assert why in text

    with_front_end(work)


@pytest.mark.parametrize("max_chars", [MAX_CHARS, 3000])
def test_long_output_keeps_its_head_its_tail_and_the_rest_of_the_result(with_front_end, max_chars):
    flood = "print('first'); print('é😀 line\\n' * 300_000, end=''); print('last')\n"
    cases = {
        flood: ["first\né😀 line\n", "é😀 line\nlast"],
        flood + "open('out.csv', 'w').write('12'); raise ValueError('cause')": [
            "first",
            "last",
            "ValueError: cause",
            "wrote out.csv (2 bytes)",
        ],
        "for n in range(900): display(Markdown(f'item {n} ' + 'x' * 99))": ["item 0 ", "item 899 "],
        "raise KeyError('start' + 'x' * 50_000 + 'end')": ["KeyError", "xend"],
        "print('before', 'w' * 99_999, 'after', file=sys.stderr)": ["before", "after"],
    }

    async def work(front_end):
        await front_end.code(SETUP)
        for code, wanted in cases.items():
            text, _ = await front_end.code(code)
            assert len(text) <= max_chars + 100
            assert re.search(r"\n\[\.\.\. (about )?\d+ characters left out \.\.\.\]\n", text)
            assert [each for each in wanted if each not in text] == []
            assert "\ufffd" not in text

        text, _ = await front_end.command("seq 1500000; echo broken >&2; exit 3")
        assert max_chars // 3 < len(text) <= max_chars + 200
        assert re.search(r"1\n2\n3\n.*characters left out.*\n1500000\nbroken", text, re.S)

    with_front_end(work, max_chars)


def test_colours_and_progress_bars_leave_only_their_text(with_front_end):
    bar = r"for n in range(20001): print(f'\r\x1b[32m{n}\x1b[0m of 20000', end='')"

    async def work(front_end):
        for text, _ in (await front_end.code(bar), await front_end.command(f'python3 -c "{bar}"')):
            assert re.findall(r"\S+ of 20000", text) == ["20000 of 20000"]

    with_front_end(work)


def test_files_and_lost_state_are_named(with_front_end):
    async def work(front_end):
        text, _ = await front_end.code(
            "import os; open('a\\nb', 'w').close(); os.symlink('x', 'l')"
        )
        assert 'wrote "a\\nb" (0 bytes)' in text
        assert "Note: 'l' was not returned" in text
        assert 'deleted "a\\nb"' in (await front_end.code("os.remove('a\\nb')"))[0]
        text, _ = await front_end.command("echo 1 >made; echo 2 >gone; mkdir .git; touch .git/x")
        assert re.findall(r"wrote .*", text) == ["wrote gone (2 bytes)", "wrote made (2 bytes)"]
        text, _ = await front_end.command("rm gone")
        assert re.findall(r"(?:wrote|deleted) .*", text) == ["deleted gone"]
        text, _ = await front_end.code("for n in range(3000): open(f'f{n:04}', 'w').close()")
        assert "and wrote 2950 more files" in text
        assert len(text) <= MAX_CHARS + SLACK
        assert "Variables are gone" in (await front_end.code("os._exit(0)"))[0]

    with_front_end(work)


def test_other_languages(with_front_end):
    async def work(front_end):
        await front_end.code("n=41", "bash")
        assert "=42=" in (await front_end.code("echo =$((n + 1))=", "bash"))[0]
        if shutil.which("gcc"):
            program = '#include <stdio.h>\nint main() { printf("=%d=", 6 * 7); }'
            assert "=42=" in (await front_end.code(program, "c"))[0]
            text, _ = await front_end.code("int main() { return nope; }", "c")
            assert "CompileError" in text
            assert text.count("undeclared (first use") == 1
        if shutil.which("node"):
            assert "=42=" in (await front_end.code("console.log(`=${6 * 7}=`)", "js"))[0]

    with_front_end(work)
