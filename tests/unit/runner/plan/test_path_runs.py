"""Warnings for a run of paths."""

import pytest

from disttest.core.plan import CollectedFile, CollectedTest
from disttest.hardware.machine import Machine
from disttest.runner.inputs import read_inputs
from disttest.runner.plan.decisions import decide, sources_of
from disttest.runner.plan.path_runs import skiplist_warnings
from disttest.runner.spec import RunSpec


@pytest.mark.parametrize(
    ("directory", "decision", "warnings"),
    [
        (None, "run", ["these tests are in the project part, whose skiplists apply only with -C part"]),
        ("part", "skip", []),
    ],
)
def test_the_skiplists_of_another_project(project, monkeypatch, directory, decision, warnings):
    monkeypatch.chdir(project.path)
    project.write("part/skiplists/l.yaml", "entries: [{reason: r, tests: [test_x.py]}]")
    path, cpu = project.write("part/test_x.py", ""), Machine("cpu")
    inputs = read_inputs(RunSpec(ids=("part",), project=directory))
    (source,) = sources_of(inputs.suites[0], [path], cpu)
    tests = decide(
        [CollectedFile(source, (CollectedTest("part/test_x.py::t"),))], cpu, inputs.skiplists
    ).tests
    assert (tests[0].decision, list(skiplist_warnings(inputs, tests, cpu))) == (decision, warnings)
