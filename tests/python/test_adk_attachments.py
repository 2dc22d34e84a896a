"""The files that a user attaches to an ADK message, driven by the real Runner."""

import asyncio
import hashlib

import pytest
from google.adk.agents import LlmAgent, RunConfig
from google.adk.artifacts import FileArtifactService, InMemoryArtifactService
from google.adk.artifacts.artifact_util import get_artifact_uri
from google.adk.environment import EnvironmentScope
from google.adk.plugins.save_files_as_artifacts_plugin import SaveFilesAsArtifactsPlugin
from google.adk.runners import InMemoryRunner
from google.adk.sessions.base_session_service import GetSessionConfig
from google.genai import types
from sandhost.adk import SandhostCodeExecutor
from scripted_adk import ScriptedModel, Worker, block, outcomes, turn

XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
LISTING = (
    "import os; print({n: open(n, 'rb').read() for n in os.listdir() if not n.endswith('.py')})"
)


def attached(name, content, mime_type="application/octet-stream"):
    return types.Part(inline_data=types.Blob(display_name=name, data=content, mime_type=mime_type))


class Chat:
    """An agent with an executor, whose runner keeps attachments in one of ADK's three ways."""

    def __init__(self, way="inline", artifacts=None, **options):
        self.model = ScriptedModel(script=[])
        agent = LlmAgent(
            name="agent", model=self.model, code_executor=SandhostCodeExecutor(**options)
        )
        plugins = [SaveFilesAsArtifactsPlugin()] if way == "plugin" else []
        self.runner = InMemoryRunner(agent, plugins=plugins)
        self.runner.artifact_service = artifacts or self.runner.artifact_service
        self.config = RunConfig(save_input_blobs_as_artifacts=way == "option")

    def say(self, *parts, code=None, user="ann"):
        self.model.script = [block(code)] if code else []
        shown = outcomes(asyncio.run(turn(self.runner, user, *parts, run_config=self.config)))
        return shown[-1][1].removeprefix("Code execution result:\n") if code else None

    def files(self, *parts, user="ann"):
        return eval(self.say(*parts, code=LISTING, user=user).split("\n")[0])

    @property
    def told(self):
        return "\n".join(part.text for part in self.model.seen if part.text)


WAYS = pytest.mark.parametrize("way", ["inline", "plugin", "option"])
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(save_input_blobs_as_artifacts|`plugins` argument)"
)


@WAYS
@pytest.mark.parametrize("stateful", [False, True])
def test_any_file_is_there_under_its_name_on_this_turn_and_later(way, stateful):
    chat = Chat(way, stateful=stateful)
    files = {"Q3 sales é.xlsx": b"PK\x00\xff", "empty": b"", "like-base64.txt": b"abcd"}
    chat.say(*(attached(name, content, XLSX) for name, content in files.items()))
    # The model knows the names before it has run any code, and gets no part that it would refuse.
    assert 'working folder: "Q3 sales é.xlsx", "empty", "like-base64.txt"' in chat.told
    assert not any(part.inline_data for part in chat.model.seen)
    assert chat.files(attached("more.csv", b"1", "text/csv")) == {**files, "more.csv": b"1"}
    assert chat.files(user="bob") == {}


def test_an_attachment_goes_through_a_server_and_is_not_a_new_file(config):
    chat = Chat(config=config)
    picture = attached("a.png", b"\x89PNG", "image/png")
    assert chat.say(picture, code="print(open('a.png', 'rb').read())") == "b'\\x89PNG'\n\n"
    assert picture in chat.model.seen
    scan = attached("b.tif", b"II*", "image/tiff")
    assert chat.files(scan)["b.tif"] == b"II*"
    assert scan not in chat.model.seen


@pytest.mark.parametrize("stateful", [False, True])
def test_odd_missing_and_repeated_names(stateful):
    unnamed = f"attachment-{hashlib.sha256(b'x').hexdigest()[:8]}"
    names = [
        ("../../etc/passwd", "passwd"),
        ("/tmp/abs.txt", "abs.txt"),
        ("C:\\Users\\ann\\win.txt", "win.txt"),
        ("a\nb\0c", "a_b_c"),
        ("$(touch x); 'q\".txt", "$(touch x); 'q\".txt"),
        ("-rf", "-rf"),
        (".sandhost-x", "_.sandhost-x"),
        ("é" * 300 + ".csv", "é" * 118 + ".csv"),
        ("twice.txt", "twice.txt"),
        ("other/twice.txt", "twice-2.txt"),
        (None, f"{unnamed}.pdf"),
        ("..", f"{unnamed}-2.pdf"),
    ]
    chat = Chat(stateful=stateful)
    parts = [attached(given, b"x", "application/pdf") for given, _ in names]
    assert chat.files(*parts) == {wanted: b"x" for _, wanted in names}
    assert (
        chat.say(attached("main.py", b"mine"), code="print(open('main.py').read())") == "mine\n\n"
    )


@WAYS
@pytest.mark.parametrize("store", [InMemoryArtifactService, FileArtifactService])
def test_edits_stay_until_the_user_attaches_the_file_again(way, store, tmp_path):
    artifacts = store(tmp_path) if store is FileArtifactService else store()
    chat = Chat(way, artifacts, stateful=True)
    edit = "import os; open('a', 'w').write('edited'); os.remove('b')"
    chat.say(attached("a", b"1"), attached("b", b"2"), attached("b", b"3"), code=edit)
    assert chat.files() == {"a": b"edited", "b-2": b"3"}
    assert chat.files(attached("a", b"1")) == {"a": b"1", "b-2": b"3"}
    chat.say(attached("a", b"second"))
    assert chat.files(attached("a", b"third"))["a"] == b"third"


def test_a_fresh_sandbox_gets_the_users_version_of_an_artifact():
    chat = Chat("plugin")
    chat.say(attached("a", b"1"), code="open('a', 'w').write('edited')")
    assert chat.files() == {"a": b"1"}


def test_edits_outlive_a_restart_and_a_lost_sandbox_gets_the_files_again(tmp_path):
    worker = Worker(tmp_path)
    worker.run("open('a', 'a').write('+')", attached("a", b"1"))
    assert worker.execute("printf - >>a; cat a") == "1-"
    worker.executor.close()
    asyncio.run(worker.environment._host.close())

    worker = Worker(tmp_path)
    read = "print(open('a').read(), open('b').read())"
    assert worker.run(read, attached("b", b"2")) == "1+ 2"
    assert worker.execute("cat a b") == "1-2"
    recent = RunConfig(get_session_config=GetSessionConfig(num_recent_events=1))
    assert worker.run(read, run_config=recent) == "1+ 2"
    worker.executor.delete(worker.session())
    assert worker.run(read).startswith("1 2\nNote: the earlier sandbox has ended")


def test_a_shared_environment_gets_no_users_files(tmp_path):
    worker = Worker(tmp_path, environment={"scope": EnvironmentScope.SHARED})
    worker.run("1", attached("secret", b"1"))
    assert worker.execute("ls") == ""


def test_only_links_to_the_conversations_own_artifacts_are_followed():
    chat = Chat(stateful=True)
    links = []
    for user in ("ann", "bob"):
        where = {"app_name": chat.runner.app_name, "user_id": user, "session_id": "same"}
        saving = chat.runner.artifact_service.save_artifact(
            **where, filename=f"{user}.txt", artifact=types.Part(text=user)
        )
        uri = get_artifact_uri(**where, filename=f"{user}.txt", version=asyncio.run(saving))
        links.append(types.Part.from_uri(file_uri=uri, mime_type="text/plain"))
    links.append(types.Part.from_uri(file_uri=f"file://{__file__}", mime_type="text/plain"))
    links.append(types.Part(text='[Uploaded Artifact: "bob.txt"]'))
    assert chat.files(*links) == {"ann.txt": b"ann"}
    assert chat.told.count("not in the sandbox") == 2


def test_a_file_that_cannot_go_in_is_named_and_the_code_runs():
    chat = Chat(stateful=True)
    chat.say(code="import os; os.makedirs('data/x')")
    shown = chat.say(attached("data", b"1"), attached("b", b"2"), code="print(open('b').read())")
    assert shown.startswith('2\nNote: the attached file "data" could not be put in')


def test_a_huge_text_is_in_the_folder_and_not_in_the_request():
    chat = Chat()
    table = attached("big.csv", b"1,2\n" * 2_000_000, "text/csv")
    assert chat.say(table, code="print(len(open('big.csv').read()))") == "8000000\n\n"
    assert len(chat.told) < 30_000
    assert not any(part.inline_data for part in chat.model.seen)


def test_a_rewound_message_leaves_no_file():
    chat = Chat()
    chat.say(attached("a", b"1"))
    chat.say(attached("b", b"2"))
    where = {"user_id": "ann", "session_id": "same"}
    getting = chat.runner.session_service.get_session(app_name=chat.runner.app_name, **where)
    last = asyncio.run(getting).events[-1].invocation_id
    asyncio.run(chat.runner.rewind_async(**where, rewind_before_invocation_id=last))
    assert chat.files() == {"a": b"1"}


def test_an_agent_without_sandhost_is_left_alone():
    model = ScriptedModel(script=[])
    file = attached("a.xlsx", b"1", XLSX)
    asyncio.run(turn(InMemoryRunner(LlmAgent(name="agent", model=model)), "ann", file))
    assert model.seen == [types.Part(text="Go."), file]
