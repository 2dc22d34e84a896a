"""Tests a config's includes and variables, and `sandhost config check`, `show` and `explain`."""

import json
import os
import random
import re

import pytest
import sandhost
import yaml
from conftest import ROOT, cli

POLICIES = ROOT / "config/policies"
PRINT_X = "import os; print(repr(os.environ['X']))"


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    """Returns a function that writes a file in the current folder, which is a new one."""
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    return write


def config(*words, **variables):
    return cli("config", *words, env={**os.environ, **variables})


def faults(*flags, **variables):
    done = config("check", "c.yaml", *flags, **variables)
    assert done.returncode == (1 if done.stderr else 0)
    return [line.removeprefix("sandhost: ") for line in done.stderr.splitlines()]


def explained(*flags, status=0, **variables):
    """Returns each row as its key, its value and its reason."""
    done = config("explain", "c.yaml", *flags, **variables)
    assert done.returncode == status, done.stderr
    return [tuple(re.split(r"(?<=\S)  +", line)) for line in done.stdout.splitlines()]


def test_includes_merge_in_order_and_paths_start_from_their_own_file(write, tmp_path):
    write("shared/deep.yaml", "env: {A: deep, B: deep, C: deep, D: deep}\naudit_log: audit.jsonl")
    write("shared/base.yaml", "include: [deep.yaml]\nenv: {B: base, C: base, D: base}")
    write("prod.yaml", "env: {C: prod, D: prod}")
    write("c.yaml", 'env: {D: own}\ninclude: [shared/base.yaml, "${STAGE:-prod}.yaml"]')
    done = cli("run", "--config", "c.yaml", "-l", "bash", "-c", "echo $A $B $C $D")
    assert (done.stdout, done.stderr) == ("deep base prod own\n", "")
    assert (tmp_path / "shared/audit.jsonl").stat().st_size > 0


def test_a_list_is_replaced_and_a_required_key_may_come_from_either_file(write):
    write("base.yaml", "tool_folders: [a, b]\nlanguages: {ruby: {command: [ruby]}}")
    write("c.yaml", "include: [base.yaml]\ntool_folders: [c]\nlanguages: {ruby: {file: m.rb}}")
    shown = yaml.safe_load(config("show", "c.yaml").stdout)
    assert shown["tool_folders"] == ["c"]
    assert shown["languages"] == {"ruby": {"command": ["ruby"], "file": "m.rb"}}


def test_neither_a_second_include_nor_a_blank_list_undoes_a_setting(write):
    write("base.yaml", "timeout: 9s\nroutes: [{backend: local}]\ntool_folders: [a]")
    write("strict.yaml", "include: [base.yaml]\ntimeout: 1s")
    write("logs.yaml", "include: [./base.yaml]\nlog_level: debug")
    write("c.yaml", "include: [strict.yaml, logs.yaml]\nroutes:\n# - {}\ntool_folders: []")
    shown = yaml.safe_load(config("show", "c.yaml").stdout)
    assert (shown["timeout"], shown["routes"], shown["tool_folders"]) == (
        "1s",
        [{"backend": "local"}],
        [],
    )


@pytest.mark.parametrize(
    ("own", "base", "fault"),
    [
        ("include: [none.yaml]", "", r"c.yaml:1: include\[0\]: cannot read .*none.yaml: No such"),
        ("include: [b.yaml]", "\ninclude: [./c.yaml]", "b.yaml:2: .*c.yaml would include itself"),
        ("include: b.yaml", "", "c.yaml:1: include: this must be a list"),
        ("include: [.]", "", "it is not a file"),
        ("include: [b.yaml]", "- a", "b.yaml:1: this must be a map"),
        ("include: [b.yaml]", "\n\ntimout: 1", "b.yaml:3: timout: unknown key"),
        (
            "include: [b.yaml]",
            "\ntimeout: ${UNSET}",
            "b.yaml:2: timeout: the variable UNSET is not",
        ),
        ("include: [b.yaml]\ntimeout:", "timeout: 1s", "c.yaml:2: timeout: this needs a value"),
        ("include: ['${UNSET}']\ndefault_backend: from_there", "", "c.yaml:1: .*UNSET is not set"),
        ("backends: {local: {include: [b.yaml]}}", "", "unknown key"),
        ("credentials: {T: {env: '${HOME}', endpoints: [a.example]}}", "", "name of a variable"),
        ("server: {clients: {a: {token_env: $T}}}", "", "name of a variable"),
        ("policy: ${HOME}/none", "", r"cannot read the value of '\$\{HOME\}/none': No such"),
        ("sessions: {store: $HOME/store}", "", "needs braces"),
        ("sessions: {store: b.yaml}", "", "name a folder"),
        ("audit_log: .", "", "name a file"),
        ("server: {listen: 'unix:/no/such/socket'}", "", "No such file"),
        ("server: {listen: ':7', clients: {a: {token_file: '${UNSET}'}}}", "", "UNSET is not set"),
        ("backends: {local: {policy: b.yaml}}\nserver: {}", "version: 1", "no caller may use any"),
        ("env: {'${A}': b}", "", "only in a value"),
        ("env: {A: '${B'}", "", r"as \$\$\{"),
        ("env: {A: '${B-c}'}", "", r"\$\{NAME:-DEFAULT\}"),
        ("env: {A: '${}'}", "", r"\$\{NAME:-DEFAULT\}"),
        ("limits: {memory: ${M:-1GiB}}", "", "c.yaml:1: .* in quotes"),
        ("plugin_paths: [${HOME}]", "", "c.yaml:1: .* in quotes"),
        ("plugin_paths: [${HOME}/a, b]", "", "c.yaml:1: .* in quotes"),
    ],
)
def test_a_bad_include_or_variable_is_one_fault_with_its_place(write, own, base, fault):
    write("c.yaml", own)
    write("b.yaml", base)
    (found,) = faults()
    assert re.search(fault, found)


def test_includes_and_variables_cannot_multiply_without_end(write):
    for level in range(70):
        write(f"{level}.yaml", f"include: [{level + 1}.yaml, {level + 1}.yaml]")
    write("c.yaml", "include: [0.yaml]")
    assert "at most 64 files" in faults()[0]
    write("c.yaml", "env:\n  A: " + "${BIG}" * 100_000)
    assert "at most 16MiB" in faults(BIG="x" * 100_000)[0]


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("${SET}", "set"),
        ("a${SET}b${SET}", "asetbset"),
        ("${EMPTY}", ""),
        ("${EMPTY:-d}", "d"),
        ("${UNSET:-}", ""),
        ("${SET:-${UNSET}}", "set"),
        ("${UNSET:-${SET}}", "set"),
        ("${UNSET:-{a}:-b}", "{a}:-b"),
        ("$${SET} $SET $$ $", "${SET} $SET $$ $"),
    ],
)
def test_what_a_value_expands_to(write, monkeypatch, written, value):
    monkeypatch.setenv("SET", "set")
    monkeypatch.setenv("EMPTY", "")
    write("c.yaml", f"env:\n  X: {written}")
    assert cli("run", "--config", "c.yaml", "-c", PRINT_X).stdout == f"{value!r}\n"


def test_a_variable_stays_one_value_whatever_it_holds(write, monkeypatch):
    pieces = [
        "\n",
        ": ",
        "[",
        "]",
        "{",
        "}",
        "'",
        '"',
        "#",
        "*a",
        "${HOME}",
        "$${",
        "null",
        " ",
        "é",
    ]
    chance = random.Random(1)
    values = {f"V{i}": "".join(chance.choices(pieces, k=chance.randint(1, 8))) for i in range(200)}
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    write("c.yaml", "env:\n" + "".join(f"  {name}: ${{{name}}}\n" for name in values))
    done = cli(
        "run", "--config", "c.yaml", "-c", "import json, os; print(json.dumps({**os.environ}))"
    )
    assert json.loads(done.stdout).items() >= values.items()
    write("c.yaml", "tool_folders: ${LIST}")
    assert "must be a list" in faults(LIST="[a, b]")[0]


def test_only_files_are_expanded(write):
    write("c.yaml", "env:\n  X: ${UNSET}")
    done = cli("run", "--config", "c.yaml", "--set", "env.X=${HOME}$${", "-c", PRINT_X)
    assert done.stdout == "'${HOME}$${'\n"
    with sandhost.Host({"env": {"X": "${HOME}"}}, warm=False) as host:
        assert host.run(PRINT_X).stdout == "'${HOME}'\n"
        assert host.run(PRINT_X, env={"X": "${PATH}"}).stdout == "'${PATH}'\n"
    with pytest.raises(sandhost.ConfigError, match="only a file can include"):
        sandhost.Host({"include": ["c.yaml"]})


def test_show_gives_each_source_and_is_a_config_itself(write):
    write("base.yaml", "timeout: 1s\nlimits:\n  memory: 1GiB\n  cpus: 1\nbackends: {local: }")
    write("c.yaml", "include: [base.yaml]\ntimeout: ${T:-5s}\nroutes: [{backend: local}]")
    shown = config("show", "c.yaml", "--set", "limits.cpus=3").stdout
    rows = [tuple(map(str.strip, line.split("#"))) for line in shown.splitlines() if "#" in line]
    assert ("memory: 1GiB", "base.yaml:3") in rows
    assert ("cpus: 3", "the settings given") in rows
    assert ("- backend: local", "c.yaml:3") in rows
    assert ("attempts: 3", "default") in rows
    assert yaml.safe_load(shown)["timeout"] == "${T:-5s}"
    write("again.yaml", shown)
    assert yaml.safe_load(config("show", "again.yaml").stdout) == yaml.safe_load(shown)


def test_show_prints_no_secret_and_no_variables_value(write):
    write("hush1.yaml", "lease: 5s")
    write(
        "c.yaml",
        """
        include: ["${NAME}.yaml"]
        max_timeout: ${LONGEST}
        audit_log: ${NAME}.jsonl
        env: {A: hush2, B: "${NAME}", C: "${UNSET:-hush3}"}
        egress: {proxy: "http://me:hu/sh4@hush5@proxy.example:3128"}
        credentials: {T: {env: NAME, endpoints: [a.example]}}
        backends:
          local:
            env: {D: hush6}
            options:
              api_key: hush7
              token_file: a.token
              headers: {X: hush8}
              url: https://a.example/?k=hush9
              start: [run, --password, hush10, x, A=1 TOKEN=hush11, sshpass, -p, hush12, kept]
              line: run --password hush13
        """,
    )
    done = config("show", "c.yaml", NAME="hush1", LONGEST="777m")
    assert done.returncode == 0 and not re.search("hush|sh4|777", done.stdout + done.stderr)
    assert all(each in done.stdout for each in ["${NAME}", "proxy.example", "a.token", "kept"])
    refused = config("show", "c.yaml", NAME="hush1", LONGEST="hush")
    assert "the value of '${LONGEST}' is not a duration" in refused.stderr


def test_check_reports_every_fault_and_none_that_only_follows_from_another(write):
    write("p.yaml", (POLICIES / "pypi.yaml").read_text())
    lines = [
        ("timout: 1", "unknown key"),
        ("policy: p.yaml", None),
        ("default_backend: ${UNSET}", "UNSET is not set"),
        ("limits: {memory: lots}", "not a size"),
        ("audit_log: no/such/audit", "No such file"),
        ("env: {OUT: x}", "would hide the credential"),
        ("credentials:", None),
        ("  OUT: {env: UNSET, endpoints: [pypi.org/simple/**]}", None),
        ("  WRONG_PORT: {env: UNSET, endpoints: ['pypi.org:8443']}", "no policy lets"),
        ("  NO_FILE: {file: none, endpoints: ['*.pythonhosted.org']}", "No such file"),
        ("backends:", None),
        ("  a: {plugin: local, options: {frok: false}}", "did you mean 'fork'"),
        ("  b: {plugin: local, fallback: [nowhere]}", "there is no backend"),
        ("  c: {plugin: local, images: [python]}", "option `image`"),
        ("  d: {plugin: local, memory_budget: 1GiB, limits: {memory: 2GiB}}", "no sandbox fits"),
        ("  e: {plugin: [local]}", "one value"),
        ("routes:", None),
        ("  - {when: {lables: {x: y}}, backend: a}", "did you mean 'labels'"),
        ("  - {when: {language: py, labels: {x: y}}, backend: a}", None),
        ("  - {when: {labels: {x: y}}, backend: b}", None),
        ("  - {when: {labels: {z: z, x: y}}, backend: c}", "hidden by routes[2]"),
        ("server:", None),
        ("  listen: localhost:seventy", "not an address"),
        ("  metrics: 127.0.0.1:99999", "not an address"),
        ("  clients:", None),
        ("    ann: {token_env: UNSET}", None),
        ("    bob: {token_file: p.yaml}", "a token must be"),
        ("    cat: {token_file: '${UNSET}'}", "UNSET is not set"),
    ]
    write("c.yaml", "\n".join(text for text, _ in lines))
    found = faults()
    wanted = [(number, why) for number, (_, why) in enumerate(lines, 1) if why]
    for number, why in wanted:
        assert any(each.startswith(f"c.yaml:{number}: ") and why in each for each in found), why
    assert len(found) == len(wanted), found


TENANTS = f"""
default_backend: local
timeout: ${{RUN_TIMEOUT:-20s}}
backends:
  local: {{limits: {{memory: 256MiB}}}}
  pypi: {{plugin: local, policy: {POLICIES}/pypi.yaml, retry: {{attempts: 5}}, fallback: [local, shut]}}
  shut: {{plugin: local, policy: {POLICIES}/no-network.yaml}}
routes:
  - {{when: {{language: bash, labels: {{tenant: acme}}}}, backend: shut}}
  - {{when: {{labels: {{tenant: acme}}}}, backend: pypi}}
server:
  clients:
    acme: {{token_env: ACME, backends: [pypi, shut, local]}}
    narrow: {{token_env: NARROW, backends: [pypi]}}
    other: {{token_env: OTHER}}
"""


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("no-network", "npm", "this fallback is never tried"),
        ("[pypi, shut, local]", "[pypi]", "no client lists it"),
        ("server:", "server:\n  listen: 0.0.0.0:7070", "unencrypted"),
        ("server:", "server:\n  listen: 127.0.0.1:7\n  metrics: 127.0.0.1:7", "a port of its own"),
        ("server:", "server:\n  tls: {certificate: c.yaml, key: c.yaml}", "PEM certificate"),
        ("{limits", f"{{policy: {POLICIES}/pypi.yaml, limits", "may use no backend"),
    ],
)
def test_check_fails_for_what_cannot_work_but_a_host_starts(write, old, new, fault):
    write("c.yaml", TENANTS)
    assert faults() == []
    write("c.yaml", TENANTS.replace(old, new))
    (found,) = faults()
    assert fault in found
    assert cli("run", "--config", "c.yaml", "-c", "print(1)").stdout == "1\n"


def test_explain_says_what_applies_and_why(write):
    write("c.yaml", TENANTS)
    rows = explained("--label", "tenant=acme", RUN_TIMEOUT="7s")
    assert rows[:3] == [
        ("passed over", "routes[0]", "it needs the language bash, at c.yaml:9"),
        ("route", "routes[1]", "the first that matches, at c.yaml:10"),
        ("backend", "pypi", "routes[1].backend at c.yaml:10"),
    ]
    pypi = f"{POLICIES}/pypi.yaml"
    for row in [
        ("policy", pypi, "backends.pypi.policy at c.yaml:6"),
        ("timeout", "7s", "timeout at c.yaml:3, written ${RUN_TIMEOUT:-20s}"),
        ("limits.memory", "2GiB", "default"),
        ("retry.attempts", "5", "backends.pypi.retry.attempts at c.yaml:6"),
        ("fallback", "local", "backends.pypi.fallback[0] at c.yaml:6"),
        ("  policy", pypi, "kept from pypi; backends.pypi.policy at c.yaml:6"),
        ("  limits.memory", "256MiB", "backends.local.limits.memory at c.yaml:5"),
        ("  policy", f"{POLICIES}/no-network.yaml", "backends.shut.policy at c.yaml:7"),
    ]:
        assert row in rows
    assert explained("--label", "tenant=acme", "--language", "sh")[1][:2] == ("backend", "shut")


def test_explain_follows_the_clients_rights(write):
    write("c.yaml", TENANTS)
    rows = explained("--client", "narrow")
    assert ("fallback", "local", "skipped, because the client may not use it") in rows
    assert any(row[:2] == ("backend", "pypi") and "the first of the" in row[2] for row in rows)
    (refusal,) = explained("--client", "other", "--label", "tenant=acme", status=2)[-1]
    assert refusal.startswith("refused: the client 'other' may not use the backend 'pypi'")
    assert "did you mean 'acme'" in config("explain", "c.yaml", "--client", "acne").stderr
