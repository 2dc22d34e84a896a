"""Checks that the docs' examples run, their links resolve, and they mention every config key."""

import contextlib
import json
import re
import shlex
import shutil
import subprocess

import jsonschema
import pytest
import yaml
from conftest import ROOT, cli, python
from serving import serving, token_of

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    """Returns a test parameter for each fenced code block in this language, on every page."""
    return [
        pytest.param(code, id=f"{page.name}:{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
        )
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_a_python_example_prints_what_its_comments_say(code, tmp_path, monkeypatch):
    promised = re.findall(r"print\(.*\)  # (.*)", code)
    assert promised or "print(" not in code
    monkeypatch.setenv("MODEL", "never-called")
    with contextlib.ExitStack() as stack:
        if "sandhost.connect" in code:
            (tmp_path / "sandhost.sock").symlink_to(
                stack.enter_context(serving()).folder / "socket"
            )
            monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
        assert list(filter(None, python(code, cwd=tmp_path).stdout.splitlines())) == promised


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_names_a_model_that_will_retire(page):
    assert re.findall(r"""model=["'].*|gemini-\d\S*""", page.read_text()) == []


COMMANDS = [
    line
    for block in blocks("sh")
    for line in block.values[0].splitlines()
    if line.startswith("sandhost ")
]


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_runs_or_at_least_has_those_flags(line, tmp_path):
    words = shlex.split(line, comments=True)[1:]
    # Only the flags of these commands are checked. Each one needs an engine, a server or the internet,
    # never exits, or is run by test_plugin_kit.py.
    if re.search(r"--backend|--server|pip install| (image|serve|mcp|gc|plugin) ", line):
        subcommand = words[: 2 if words[0] in ("image", "plugin") else 1]
        usage = cli(*subcommand, "--help").stdout
        assert usage and [word for word in words if word[:2] == "--" and word not in usage] == []
        return
    (policy,) = (each.values[0] for each in blocks("yml") if each.id == "policy.md:0")
    files = {"report.py": "open('sales.csv')", "sales.csv": "", "sandhost.yaml": "{}"}
    files |= {"requests.jsonl": '{"code": ""}', "policy.yaml": policy}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    done = subprocess.run(line, shell=True, cwd=tmp_path, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_readmes_figures_are_the_benchmarks():
    rows = re.findall(r"\| ([\d.]+ ms) \| ([\d.]+x (?:quicker|slower))", PAGES[0].read_text())
    measured = (ROOT / "docs/performance.md").read_text()
    assert rows
    for time, ratio in rows:
        assert re.search(rf"\| {time} \|.*\| {ratio} \|", measured)


@pytest.mark.parametrize("code", blocks("c") + blocks("cpp"))
def test_a_native_example_is_one_that_is_built(code):
    built = [*ROOT.glob("examples/*"), *ROOT.glob("plugin-api/example/*")]
    sources = ["".join(path.read_text().split()) for path in built]
    assert any("".join(code.split()) in source for source in sources)


@pytest.mark.parametrize(
    "text",
    [*blocks("yaml"), pytest.param((ROOT / "config/example.yaml").read_text(), id="example")],
)
def test_a_config_example_is_valid(text, tmp_path):
    jsonschema.validate(
        yaml.safe_load(text), json.loads((ROOT / "config/sandhost.schema.json").read_text())
    )
    shutil.copytree(ROOT / "config/policies", tmp_path, dirs_exist_ok=True)
    (tmp_path / "base.yaml").touch()
    for name in re.findall(r"\w+\.token", text):
        (tmp_path / name).write_text(token_of(name))
    if "server.pem" in text:
        request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout server.key"
        subprocess.run([*request.split(), "-out", "server.pem"], cwd=tmp_path, check=True)
        shutil.copy(tmp_path / "server.pem", tmp_path / "clients-ca.pem")
    (tmp_path / "c.yaml").write_text(text)
    assert cli("config", "check", tmp_path / "c.yaml").stderr == ""


@pytest.mark.parametrize("text", blocks("yml"))
def test_a_policy_example_is_valid(text, tmp_path):
    jsonschema.validate(
        yaml.safe_load(text), json.loads((ROOT / "config/policy.schema.json").read_text())
    )
    (tmp_path / "p.yaml").write_text(text)
    done = cli("policy", "check", tmp_path / "p.yaml")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("schema", "pages"),
    [
        ("config/sandhost.schema.json", "configuration.md server.md"),
        *(
            (str(schema.relative_to(ROOT)), f"{schema.parent.name}-backend.md")
            for schema in sorted(ROOT.glob("plugins/*/options.schema.json"))
        ),
    ],
)
def test_every_key_is_documented(schema, pages):
    keys = set()
    json.loads(
        (ROOT / schema).read_text(),
        object_hook=lambda each: keys.update(each.get("properties", ())) or each,
    )
    words = {
        word
        for page in pages.split()
        for span in re.findall(r"`([^`\n]+)`", (ROOT / "docs" / page).read_text())
        for word in re.findall(r"[$\w]+", span)
    }
    assert keys - words == set()


def test_every_error_is_documented():
    names = re.findall(
        r'\{E::\w+, +"(\w+)"', (ROOT / "host/include/sandhost/error_code.hpp").read_text()
    )
    pages = "".join((ROOT / "docs" / page).read_text() for page in ("requests.md", "server.md"))
    assert names
    assert [name for name in names if f"`{name}`" not in pages] == []


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", prose_of(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def anchors(page):
    """Returns the anchors that GitHub generates for a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_to_headings_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text())
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links
        if anchor not in anchors(page.parent / target if target else page)
    ]
    assert broken == []
