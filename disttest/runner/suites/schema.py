"""The JSON Schemas of the YAML files that users write, made from the declarations of their keys."""

import json
import re

from disttest.core.accelerators import platforms
from disttest.core.config.conditions import FLAGS, NUMBERS, VERSIONS
from disttest.core.config.machines import MACHINE_FIELDS
from disttest.core.config.nodes import BOOLEAN, FORMAT_VERSION, SCALAR, TEXT, Schema, one_or_more
from disttest.core.skiplists import ACTIONS
from disttest.hardware.machine import FACTS
from disttest.runner.suites.manifest import NUMBERS_IN_A_MATRIX
from disttest.runner.suites.settings import RANKS, SETTINGS

_PATTERNS = "Folders, files, classes or test ids; * is the only wildcard."


def schema_text(name: str) -> str:
    """`name` is suite, skiplist, machine or gaps. The platforms include those of installed plugins."""
    schema = {"suite": _suite, "skiplist": _skiplist, "machine": _machine, "gaps": _gaps}[name]()
    schema["properties"] = {
        "version": _described("The format of this file.", {"const": FORMAT_VERSION}),
        "description": _described("Free text.", {"type": "string"}),
        **schema["properties"],
    }
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": f"disttest {name}"}
    return json.dumps({**head, **schema}, indent=2) + "\n"


def _suite() -> Schema:
    settings = {key: _reference(key) for key in SETTINGS}
    some_tests = one_or_more(TEXT.schema, least=0)
    matrix = {
        "type": "object",
        "properties": dict.fromkeys(NUMBERS_IN_A_MATRIX, one_or_more(RANKS.schema)),
        "additionalProperties": one_or_more(SCALAR),
    }
    override = _mapping({"tests": _described(_PATTERNS, some_tests), **settings}, "tests")
    overrides = {"type": "array", "items": override}
    properties = {
        "root": _described(
            "Where ids start, from this file's folder, which is the default. "
            "~, ${VAR} and ${VAR:-default} expand.",
            TEXT.schema,
        ),
        "tests": _described(f"{_PATTERNS} Default: all.", one_or_more(TEXT.schema)),
        "exclude": _described(f"{_PATTERNS} They are left out of every report.", some_tests),
        "matrix": _described(
            "Each test runs in every combination. backend, world_size and nodes also set those settings.",
            matrix,
        ),
        **settings,
        "overrides": _described("Settings for some tests. Later ones win.", overrides),
    }
    definitions = {key: _described(setting.meaning, setting.kind.schema) for key, setting in SETTINGS.items()}
    return {**_mapping(properties), "definitions": {**definitions, **_conditions()}}


def _skiplist() -> Schema:
    entry = {
        "reason": _described("Shown in every report.", TEXT.schema),
        "tests": _described(_PATTERNS, one_or_more(TEXT.schema)),
        "action": _described(
            "skip, the default: not run. xfail: runs, must fail. flaky: runs, cannot fail the run.",
            {"enum": list(ACTIONS)},
        ),
        "when": _described("Must hold as well as the file's.", _reference("condition")),
        "issue": _described("Where it is tracked.", {"type": ["string", "integer"]}),
        "owner": _described("Who looks after it.", TEXT.schema),
        "expires": _described("A date, such as 2027-06-30, after which unskip --check fails.", TEXT.schema),
    }
    return _list_file("entries", "entries", _mapping(entry, "reason", "tests"))


def _gaps() -> Schema:
    item = {
        "tests": _described(_PATTERNS, one_or_more(TEXT.schema)),
        "when": _described("Must hold as well as the file's.", _reference("condition")),
        "note": _described("Shown beside the gap.", TEXT.schema),
        "category": _described("Any word by which to group gaps.", TEXT.schema),
        "assignee": _described("Who is working on it.", TEXT.schema),
        "issue": _described("Where it is tracked.", {"type": ["string", "integer"]}),
        "never_applies": _described("The tests make no sense on this platform.", BOOLEAN.schema),
    }
    rules = {
        "anyOf": [{"required": [key]} for key in item if key not in ("tests", "when")],
        "if": {"properties": {"never_applies": {"const": True}}, "required": ["never_applies"]},
        "then": {"required": ["note"]},
    }
    return _list_file("gaps", "notes", {**_mapping(item, "tests"), **rules})


def _list_file(key: str, noun: str, item: Schema) -> Schema:
    when = _described(f"Where the file's {noun} apply.", _reference("condition"))
    properties = {"when": when, key: {"type": ["array", "null"], "items": item}}
    return {**_mapping(properties), "definitions": _conditions()}


def _machine() -> Schema:
    # `detect --format json` gives null for a fact that the machine lacks.
    properties = {
        key: _described(meaning, {"anyOf": [kind.schema, {"type": "null"}]})
        for key, (kind, meaning) in MACHINE_FIELDS.items()
    }
    platform = _described(MACHINE_FIELDS["platform"][1], {"enum": list(platforms())})
    return _mapping({**properties, "platform": platform}, "platform")


def _conditions() -> dict[str, Schema]:
    meanings = {
        **{fact: MACHINE_FIELDS[fact][1] for fact in FACTS},
        "backend": "The test's backend.",
        "world_size": "The test's world size.",
        "nodes": "The number of nodes that the test's ranks are laid out as.",
    }
    kinds = {
        "platform": "platforms",
        **dict.fromkeys((*NUMBERS, *VERSIONS), "comparisons"),
        **dict.fromkeys(FLAGS, "flags"),
    }
    facts = {
        "type": "object",
        "properties": {
            key: _described(meaning, _reference(kinds.get(key, "names"))) for key, meaning in meanings.items()
        },
        "additionalProperties": one_or_more(SCALAR),
    }
    other_platform = {"type": "string", "pattern": r"^\s*(!=|==)"}
    comparison = {"type": "string", "pattern": r"^\s*(==|!=|>=|<=|>|<|=)?\s*(v|sm_)?[0-9]"}
    return {
        "condition": one_or_more(_reference("facts")),
        "facts": _described("All keys must hold. Other keys than these must be matrix keys.", facts),
        "platforms": one_or_more({"anyOf": [{"enum": list(platforms())}, other_platform]}),
        "comparisons": one_or_more({"anyOf": [{"type": "number", "minimum": 0}, comparison]}),
        "names": one_or_more(TEXT.schema),
        "flags": one_or_more(BOOLEAN.schema),
    }


def _mapping(properties: dict[str, Schema], *required: str) -> Schema:
    needed = {"required": list(required)} if required else {}
    return {"type": "object", "properties": properties, **needed, "additionalProperties": False}


def _described(markdown: str, schema: Schema) -> Schema:
    return {"description": re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", markdown), **schema}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}
