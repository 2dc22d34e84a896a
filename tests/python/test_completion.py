"""The script from `sandhost completion` works in real shells."""

import os

import pytest
from rigs import output


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("p", "policy plugin"),
        ("plugin ''", "list new test"),
        ("plugin test --f", "--filter"),
        ("run main.py --ou", "--output-dir"),
        ("run --l", "--language --label"),
        ("image e", "export"),
        ("image build --re", "--refresh"),
        ("serve --li", "--listen"),
        ("sessions ''", "list delete"),
        ("sessions delete alice --c", "--client --config"),
        ("batch ''", ""),
    ],
)
def test_bash_completes(typed, offered):
    script = f"source <(sandhost completion bash); COMP_WORDS=(sandhost {typed});"
    script += 'COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _sandhost; echo "${COMPREPLY[*]}"'
    assert output("bash", "-c", script).strip() == offered


def test_zsh_completes(tmp_path):
    script = """
        zmodload zsh/zpty; zpty shell zsh -fi
        zpty -w shell 'source <(sandhost completion zsh); echo rea""dy'; zpty -r shell seen '*ready*'
        zpty -w shell $'sandhost plugin li\\t--js\\t| head -c 8; echo; echo do""ne'
        zpty -r shell seen '*done*'; print -r -- $seen"""
    assert '{"name":' in output("zsh", "-fc", script, env={**os.environ, "ZDOTDIR": str(tmp_path)})
