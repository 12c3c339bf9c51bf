"""Reading manifests, skiplists, machines and defaults."""

import re

import pytest

from disttest.core import files
from disttest.core.config.machines import load_machine
from disttest.core.errors import InputError
from disttest.core.project import find_project
from disttest.core.skiplists import load_skiplist
from disttest.hardware.machine import Machine

LAPTOP = Machine("cpu", torch="2.13.0+cpu", python="3.11.7", os="linux", backends=("gloo",))


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    monkeypatch.chdir(project.path)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("entries:\n  - tests: [a.py]", 2, "'reason' is missing"),
        ("entries:\n  - a.py::test_a", 2, "expected an entry with `reason` and `tests`"),
        ("entries:\n  - {reason: r, tests: [a.py], action: xfial}", 2, "did you mean 'xfail'?"),
        ("entries:\n  - reason: hangs: see log\n    tests: [a.py]", 2, "put text that has ': ' in quotes"),
        ("entries:\n  - {reason: r, tests: [a.py], expires: 01/02/2027}", 2, "day or the month first"),
        ("entries:\n  - {reason: r, tests: [a.py], expires: 2027-02-30}", 2, "not a day of the calendar"),
        ("when: {init: env}", 1, "unknown key 'init'"),
        ("when: {platform: }", 1, "has no value"),
        ("when: rocm", 1, "expected a mapping such as"),
        # Left to mean "always", a `when` that lost its indentation would widen the skip.
        ("when:\nentries: []", 1, "when: has no value"),
        ("entries:\n  - reason: r\n    when:\n    tests: [a.py]", 3, "when: has no value"),
    ],
)
def test_a_wrong_skiplist_names_file_line_and_cause(project, text, line, cause):
    with pytest.raises(InputError, match=rf"^skiplists/x\.yaml:{line}: .*{re.escape(cause)}"):
        load_skiplist(project.write("skiplists/x.yaml", text))


def test_a_skiplist_may_name_the_matrix_keys_of_any_suite(project):
    project.write("suites/other.yaml", "matrix: {init: [env, file]}")
    path = project.write("skiplists/x.yaml", "when: {init: env}\nentries: [{reason: r, tests: [a.py]}]")
    (condition,) = load_skiplist(path).entries[0].when
    assert condition.holds({"init": "env"})
    assert not condition.holds({})


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_files_read_the_same_however_they_were_saved(project, encoding, newline):
    path = project.path / "list.yaml"
    text = "# Notes\nentries:\n  - reason: Zeitüberschreitung\n    tests:\n      - a.py::b[c d]\n"
    path.write_bytes(text.replace("\n", newline).encode(encoding))
    (entry,) = load_skiplist(path).entries
    assert (entry.reason, entry.line) == ("Zeitüberschreitung", 3)
    assert (entry.tests[0].pattern, entry.tests[0].line) == ("a.py::b[c d]", 5)


def test_other_encodings_and_huge_files_are_refused(project, monkeypatch):
    path = project.path / "list.yaml"
    path.write_bytes("entries:\n  - reason: caf\xe9\n".encode("latin-1"))
    with pytest.raises(InputError, match=r"list\.yaml:2: byte 0xe9 is not valid UTF-8"):
        load_skiplist(path)
    monkeypatch.setattr(files, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        load_skiplist(path)


def test_a_short_machine_file_is_completed(project):
    project.write("configs/machines/l4.yaml", "platform: CUDA\ngpus: 2\nsm: 89\npython: 3.10")
    machine = load_machine(find_project(None).locate("machine", "l4"), LAPTOP)
    assert (machine.name, machine.arch, machine.bf16, machine.fp8) == ("l4", "sm_89", True, True)
    assert (machine.python, machine.torch, machine.backends) == ("3.10", "2.13.0+cpu", ("gloo", "nccl"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gpus: 2", "'platform' is missing"),
        ("platform: cuda", "needs `gpus`"),
        ("platform: cpu\ngpus: 2", "platform cpu has no GPUs"),
        ("platform: rocm\ngpus: 2\nsm: 90", "only NVIDIA GPUs have an SM level"),
        ("platform: cpu\ncost_per_hour: 3,90", "expected a number"),
    ],
)
def test_a_wrong_machine_file(project, text, cause):
    with pytest.raises(InputError, match=cause):
        load_machine(project.write("m.yaml", text), LAPTOP)


def test_the_defaults_file_takes_a_number_of_jobs_or_auto(project):
    def jobs(text):
        project.write("configs/disttest.yaml", f"jobs: {text}")
        return find_project(project.path).defaults.jobs

    assert [jobs(text) for text in ("3", "auto", "AUTO")] == [3, "auto", "auto"]
    with pytest.raises(InputError, match="expected auto or a whole number from 1, found 'many'"):
        jobs("many")
