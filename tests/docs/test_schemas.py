"""The published JSON Schemas agree with the loaders."""

import json
from dataclasses import fields

import pytest
import yaml
from jsonschema import Draft7Validator

from disttest.core.config.conditions import TEST_FACTS
from disttest.core.config.machines import MACHINE_KEYS, load_machine
from disttest.core.errors import InputError
from disttest.core.project import Project
from disttest.core.skiplists import ACTIONS, ENTRY_KEYS, SKIPLIST_KEYS, load_skiplist
from disttest.core.suite import Settings
from disttest.hardware.machine import FACTS, Machine
from disttest.runner.suites.manifest import SUITE_KEYS, load_suite
from disttest.runner.suites.schema import schema_text
from disttest.runner.suites.settings import SETTINGS
from disttest.track.gap_notes import GAP_KEYS, GAPS_KEYS, gap_notes_of
from support.project import REPOSITORY

LOADERS = {
    "suite": load_suite,
    "skiplist": load_skiplist,
    "machine": lambda path: load_machine(path, Machine("cpu")),
    "gaps": lambda path: gap_notes_of(Project(path.parent), path),
}
SCHEMAS = {kind: json.loads(schema_text(kind)) for kind in LOADERS}


def test_schemas_have_the_keys_of_the_loaders():
    suite, skiplist, machine, gaps = (schema["properties"] for schema in SCHEMAS.values())
    entry = skiplist["entries"]["items"]["properties"]
    assert set(SETTINGS) == {field.name for field in fields(Settings)}
    assert set(suite) == {*SUITE_KEYS, "version"}
    assert set(suite["overrides"]["items"]["properties"]) == {*SETTINGS, "tests"}
    assert (set(skiplist), set(entry)) == ({*SKIPLIST_KEYS, "version"}, set(ENTRY_KEYS))
    assert set(machine) == {*MACHINE_KEYS, "version"} >= set(FACTS)
    assert (set(gaps), set(gaps["gaps"]["items"]["properties"])) == ({*GAPS_KEYS, "version"}, set(GAP_KEYS))
    assert tuple(entry["action"]["enum"]) == ACTIONS
    for kind in ("suite", "skiplist"):
        assert set(SCHEMAS[kind]["definitions"]["facts"]["properties"]) == {*FACTS, *TEST_FACTS}


@pytest.mark.parametrize(
    ("kind", "folder"), [("suite", "suites"), ("skiplist", "skiplists"), ("machine", "configs/machines")]
)
def test_shipped_files_fit_their_schema(kind, folder):
    Draft7Validator.check_schema(SCHEMAS[kind])
    paths = list((REPOSITORY / folder).glob("*.yaml"))
    assert paths
    for path in paths:
        LOADERS[kind](path)
        # Editors read YAML 1.2, in which a date is text.
        Draft7Validator(SCHEMAS[kind]).validate(
            json.loads(json.dumps(yaml.safe_load(path.read_text()), default=str))
        )


@pytest.mark.parametrize(
    ("kind", "text", "valid"),
    [
        ("suite", "{tests: a.py, timeout: 5m, lock: [a, b], env: {A: 1}, gpus: 0, version: 1}", True),
        (
            "suite",
            "{world_size: {per_gpu: true, cpu: 3}, requires: [{sm: '>=80'}, {platform: '!=cuda'}]}",
            True,
        ),
        ("suite", "{matrix: {init: [env]}, overrides: [{tests: [a.py], requires: {init: env}}]}", True),
        ("suite", "world_size: 0", False),
        ("suite", "world_size: {min: 2}", False),
        ("suite", "timeout: 0", False),
        ("suite", "parallel: maybe", False),
        ("suite", "matrix: {backend: []}", False),
        ("suite", "requires: {platform: amd}", False),
        ("suite", "requires: {gpus: many}", False),
        ("suite", "overrides: [{timeout: 1}]", False),
        ("skiplist", "entries: [{reason: r, tests: [a.py], issue: 12, expires: '2027-06-30'}]", True),
        ("skiplist", "entries:", True),
        ("skiplist", "entries: [{tests: [a.py]}]", False),
        ("skiplist", "entries: [{reason: r, tests: []}]", False),
        ("gaps", "{when: {platform: rocm}, gaps: [{tests: a.py, assignee: kim, issue: 12}]}", True),
        ("gaps", "gaps: [{tests: [a.py], never_applies: true, note: NVLink only}]", True),
        ("gaps", "gaps: [{tests: [a.py], never_applies: false}]", True),
        ("gaps", "gaps: [{tests: [a.py], never_applies: true}]", False),
        ("gaps", "gaps: [{tests: [a.py]}]", False),
        ("gaps", "gaps: [{tests: [], note: n}]", False),
        ("gaps", "gaps: [{tests: [a.py], asignee: kim}]", False),
        ("machine", "{platform: rocm, gpus: 8, sm: null, rocm: 6.2, cost_per_hour: 1.5}", True),
        ("machine", "{platform: cuda, gpus: 1, sm: 8.6}", False),
        ("machine", "{platform: cpu, cost_per_hour: -1}", False),
    ],
)
def test_schema_and_loader_agree(project, kind, text, valid):
    assert Draft7Validator(SCHEMAS[kind]).is_valid(yaml.safe_load(text)) == valid
    path = project.write("file.yaml", text)
    if valid:
        LOADERS[kind](path)
    else:
        with pytest.raises(InputError):
            LOADERS[kind](path)


def test_the_command_prints_a_schema(project):
    assert json.loads(project.disttest("check", "--schema", "skiplist").stdout) == SCHEMAS["skiplist"]
