"""The project's own schemas say nothing that the host would silently ignore."""

import json

import pytest
from conftest import ROOT

SCHEMAS = sorted([*ROOT.glob("config/*.schema.json"), *ROOT.glob("plugins/*/*.schema.json")])
# tests/unit/host/schema.cpp checks that the host enforces each of these keywords.
ENFORCED = {
    *("$ref", "type", "format", "enum", "minimum", "maximum"),
    *("items", "prefixItems", "properties", "additionalProperties", "required"),
}
ANNOTATIONS = {"$schema", "$defs", "$comment", "title", "description", "default", "examples"}
FORMATS = {"path", "program", "size", "duration", "backend", "variable"}


def ignored_keywords(schema, place="#"):
    """Yields the place of each constraint in `schema` that the host does not enforce."""
    if isinstance(schema, bool):
        return
    # The host follows a reference and does not look at the keywords beside it.
    enforced = {"$ref"} if "$ref" in schema else ENFORCED
    yield from (f"{place}/{keyword}" for keyword in sorted(schema.keys() - enforced - ANNOTATIONS))
    if schema.get("format", "path") not in FORMATS:
        yield f"{place}/format"
    for keyword in ("items", "additionalProperties"):
        yield from ignored_keywords(schema.get(keyword, True), f"{place}/{keyword}")
    for index, inner in enumerate(schema.get("prefixItems", [])):
        yield from ignored_keywords(inner, f"{place}/prefixItems/{index}")
    for keyword in ("properties", "$defs"):
        for name, inner in schema.get(keyword, {}).items():
            yield from ignored_keywords(inner, f"{place}/{keyword}/{name}")


@pytest.mark.parametrize("path", SCHEMAS, ids=lambda path: str(path.relative_to(ROOT)))
def test_a_schema_uses_only_keywords_that_are_enforced(path):
    assert list(ignored_keywords(json.loads(path.read_text()))) == []


def test_the_check_finds_ignored_keywords_at_any_depth():
    schema = {
        "properties": {
            "pattern": {"items": {"pattern": "a*"}},
            "link": {"$ref": "#/$defs/mail", "minimum": 1},
        },
        "$defs": {"mail": {"format": "email"}},
    }
    assert list(ignored_keywords(schema)) == [
        "#/properties/pattern/items/pattern",
        "#/properties/link/minimum",
        "#/$defs/mail/format",
    ]
