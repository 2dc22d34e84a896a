"""Embedding the Python driver in the guest removes its comments and changes nothing else."""

import ast
import runpy

import pytest
from conftest import ROOT

DRIVERS = ROOT / "guest/drivers"
MODULES = sorted(DRIVERS.glob("python/*.py"))
strip_python = runpy.run_path(str(DRIVERS / "embed.py"))["strip_python"]


def statements(source):
    """Lists the line and the code of each simple statement, apart from docstrings and `pass`."""
    return [
        (node.lineno, ast.unparse(node))
        for node in ast.walk(ast.parse(source, feature_version=(3, 8)))
        if isinstance(node, ast.stmt)
        and not hasattr(node, "body")
        and not isinstance(node, ast.Pass)
        and not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
    ]


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.stem)
def test_every_statement_keeps_its_code_and_its_line(path):
    source = path.read_text()
    stripped = strip_python(path.stem, source)
    assert len(stripped) < len(source)
    assert statements(stripped) == statements(source)


def test_comments_go_and_strings_stay():
    source = 'class A:\n    """Says\n    nothing."""\n# Comment.\nb = "#1"  # Comment.\n'
    assert strip_python("module", source) == 'class A:\n    pass\n\n\nb = "#1"\n'


def test_a_function_that_users_call_keeps_its_docstring():
    scope = {}
    exec(strip_python("display", 'def display():\n    """For users."""\n'), scope)
    assert scope["display"].__doc__ == "For users."
