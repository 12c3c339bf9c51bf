"""The jobs of a fleet plan."""

import json
import random

import pytest
import yaml

from disttest.core.config.conditions import parse_expression
from disttest.runner.plan.decisions import decide
from disttest.runner.plan.fleet import output
from disttest.runner.plan.fleet.plan import plan_fleet
from support.planning_cases import collect, machine

CPU, T4, A10G, H100 = map(machine, ("cpu", "t4x4", "a10gx4", "h100x8"))


@pytest.mark.parametrize("seed", range(6))
def test_the_jobs_run_each_routed_test_exactly_once(project, monkeypatch, seed):
    monkeypatch.setattr(output, "MAX_JOB_BYTES", 150)
    chance = random.Random(seed)
    nodes = [
        f"{file}.py::{scope}t{name}" for file in "ab" for scope in ("", "C::") for name in ("[*]", "[+]", "2")
    ]
    needs = ["{bf16: true}", "{fp8: true}", "{gpus: 1}", "{k: x}"]
    overrides = [
        {"tests": [chance.choice([*nodes[1::3], "a.py::C", "b.py"])], "requires": yaml.safe_load(need)}
        for need in needs
    ]
    shared = {"matrix": {"k": ["x", "y"]}, "overrides": overrides}
    manifests = {"part": json.dumps({**shared, "tests": ["a.py::C"]}), "whole": json.dumps(shared)}

    def planned(name, on, ids=()):
        return decide(
            collect(project, manifests[name], nodes, on.name, name=name, ids=ids), on, [], ids=ids
        ).tests

    result = plan_fleet({on: planned("part", on) + planned("whole", on) for on in (A10G, H100, T4)}, {}, {})
    executed = []
    for job in output.jobs_of(result):
        assert parse_expression(output.expectation(job.machine), "").holds(job.machine.facts())
        executed += [
            (test.id, job.machine.name, test.decision)
            for test in planned(job.suite.name, job.machine, job.ids)
        ]
    assert sorted(executed) == sorted(
        (test.id, test.routed.name, "run") for test in result.tests if test.routed
    )
    assert all(
        test.routed is min(test.able, key=lambda on: on.cost_per_hour, default=None) for test in result.tests
    )
