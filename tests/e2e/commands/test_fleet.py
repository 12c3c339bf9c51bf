"""`disttest plan`."""

import json
import os
import random
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from disttest.cli.earlier_runs import EarlierRun, observed_in
from disttest.core.config.conditions import parse_expression
from disttest.core.result import Attempt, Result, Run, RunInfo
from disttest.core.skiplists.reasons import read_reason
from disttest.report.junit.writer import write_junit
from disttest.runner.plan.decisions import decide
from disttest.runner.plan.fleet import matrix
from disttest.runner.plan.fleet.placement import Observation
from disttest.runner.plan.fleet.plan import plan_fleet
from disttest.track.read.load import read_report
from support.documented import page_text
from support.planning_cases import collect, machine, plan

CPU, T4, A10G, H100 = map(machine, ("cpu", "t4x4", "a10gx4", "h100x8"))


def fleet(project, names, history=(), tests=("a.py::t",), manifest="root: .", **options):
    plans = {machine(name): plan(project, manifest, tests, name, **options) for name in names}
    return plan_fleet(plans, dict(history), {})


@pytest.mark.parametrize(
    ("message", "need"),
    [
        ("Need at least 4 CUDA devices", "gpus >=4"),
        ("CUDA is not available.", "gpus >=1"),
        ("Test requires world size of 4", "world_size >=4"),
        ("Test requires an exact world size of 4", "world_size 4"),
        ("requires bfloat16", "bf16 true"),
        ("requires SM80 or later", "sm >=80"),
        ("c10d not compiled with NCCL support", "backends nccl"),
        ("Test skipped for ROCm", "platform !=rocm"),
        ("skipIfRocm: test only runs on ('gfx942',)", "platform !=rocm, or arch gfx942"),
        ("Hangs on MI200", "platform !=rocm, or arch !=gfx90a"),
    ],
)
def test_skip_messages_reveal_needs(message, need):
    assert str(read_reason(message).need) == need


@pytest.mark.parametrize(
    "reason",
    [
        "Only Nccl supports CUDA all_to_all",
        "Skipped due to small world size.",
        "hangs with 4 GPUs",
        "bf16 is not supported by gloo",
        "requires CUDA 12.4",
        "does not need 2 GPUs, but is broken",
    ],
)
def test_other_messages_reveal_nothing(reason):
    assert read_reason(reason).need is None


@pytest.mark.parametrize(
    ("seen", "bases", "routed"),
    [
        ([], ["unknown", "unknown", "unknown"], CPU),
        ([Observation(CPU, 1)], ["ran", "ran", "ran"], CPU),
        ([Observation(None, 1)], ["unknown", "unknown", "unknown"], CPU),
        ([Observation(None, 0, "Need at least 8 CUDA devices")], ["revealed", "revealed", "stated"], H100),
        ([Observation(None, 0, "Need at least 16 CUDA devices")], ["revealed"] * 3, None),
        ([Observation(CPU, 0, "no peer access"), Observation(H100, 1)], ["revealed", "unknown", "ran"], T4),
        ([Observation(T4, 0, "requires 8 GPUs"), Observation(T4, 1)], ["revealed", "ran", "stated"], T4),
        (
            [Observation(CPU, 0, "needs a GPU"), Observation(T4, 60), Observation(H100, 1)],
            ["revealed", "ran", "ran"],
            H100,
        ),
    ],
)
def test_what_earlier_runs_reveal(project, seen, bases, routed):
    (test,) = fleet(project, ["cpu", "t4x4", "h100x8"], {"a.py::t": seen}).tests
    assert ([placement.basis for placement in test.placements.values()], test.routed) == (bases, routed)


def test_a_test_sees_only_the_gpus_that_it_is_given(project):
    history = {"a.py::t": [Observation(None, 0, "Need at least 4 CUDA devices")]}
    assert fleet(project, ["h100x8"], history, manifest="gpus: 2").nowhere


def test_what_is_not_known_is_not_estimated(project):
    result = fleet(project, ["t4x4", "cpu"], {"a.py::t": [Observation(None, 3600)]}, ["a.py::t", "a.py::u"])
    assert result.estimate(T4, result.on(T4)) == (2, 1, 3600, T4.cost_per_hour)
    assert result.estimate(CPU, result.on(CPU)) == (2, 1, 3600, None)
    assert result.estimate(T4, result.on(T4)[1:]) == (1, 1, None, None)


def test_a_file_that_skips_itself_on_the_laptop_is_unknown_and_not_lost(project):
    result = fleet(project, ["t4x4"], tests=["a.py"], problem=Attempt("skipped", message="no GPU"))
    assert ([test.id for test in result.unknown], result.nowhere) == (["a.py"], [])


def test_only_a_tests_own_skips_on_real_hardware_are_evidence(project):
    results = (
        Result("a.py::own", "skipped", reason="no peer access", skip_source="test"),
        Result("a.py::listed", "skipped", reason="Need at least 8 GPUs", skip_source="skiplist"),
        Result("a.py::only_cuda", "passed", attempts=(Attempt("passed", 2.0),)),
    )
    for recorded, expected in ((T4, None), (replace(T4, name=None),) * 2):
        write_junit(Run(RunInfo("1", "2027-01-01T00:00:00", recorded), results), project.path / "run.xml")
        earlier = EarlierRun("run.xml", read_report([project.path / "run.xml"]), None)
        history = observed_in([earlier], ["a.py::own", "a.py::listed"])
        ((seen,),) = history.observations.values()
        assert (seen.skip_reason, seen.machine and seen.machine.arch) == (
            "no peer access",
            expected and "sm_75",
        )
        assert "a.py::only_cuda" in history.warnings[0]


def test_a_report_without_variants_counts_only_where_its_machine_settles_the_backend(project):
    path = project.write("old.xml", '<testsuite><testcase file="a.py" classname="C" name="t"/></testsuite>')
    ids = ["a.py::C::t@backend=gloo", "a.py::C::t@backend=nccl"]
    assert list(observed_in([EarlierRun("old", read_report([path]), CPU)], ids).observations) == ids[:1]
    history = observed_in([EarlierRun("old", read_report([path]), T4)], ids)
    assert not history.observations
    assert "ignored 1 result" in history.warnings[0]


def test_the_needs_of_pytorchs_own_tests(project, corpus):
    path = corpus / "runs/rpc-cuda-h200x1-torch2.11.xml"
    ids = [result.id for result in read_report([path]).run().results]
    history = observed_in([EarlierRun("h200", read_report([path]), None)], ids)
    needs = re.findall(r'message="Need at least (\d) CUDA', path.read_text())
    assert len(needs) == 57
    assert (
        len(fleet(project, ["mi210x2"], history.observations, ids).nowhere) == sum(n > "2" for n in needs) > 0
    )
    assert fleet(project, ["t4x4"], history.observations, ids).nowhere == []


@pytest.mark.parametrize("seed", range(6))
def test_the_jobs_run_each_routed_test_exactly_once(project, monkeypatch, seed):
    monkeypatch.setattr(matrix, "MAX_JOB_BYTES", 150)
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
    for job in matrix.jobs_of(result):
        assert parse_expression(matrix.expectation(job.machine), "").holds(job.machine.facts())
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


def test_the_documented_workflow_step_executes_a_job(project):
    project.write(
        "tests/test_a.py",
        """
        import pytest

        @pytest.mark.parametrize("text", ["$(touch x) 'y'", "large"])
        def test_text(text): ...
        """,
    )
    project.write("suites/s.yaml", "root: ../tests")
    project.write(
        "old.xml",
        """
        <testsuite><testcase classname="tests.test_a" name="test_text[large]">
          <skipped message="Need at least 8 CUDA devices"/>
        </testcase></testsuite>
        """,
    )
    found = project.json(
        "plan", "--machine", "t4x4", "--machine", "cpu", "--from", "t4x4=old.xml", "--check", code=1
    )
    assert found["nowhere"] == ["test_a.py::test_text[large]"]
    (job,) = found["matrix"]["include"]
    assert job["machine"] == "cpu"

    workflow = yaml.safe_load(page_text("examples/fleet-workflow.yml"))
    step = workflow["jobs"]["test"]["steps"][-1]
    variables = {name: job[re.search(r"matrix\.(\w+)", value)[1]] for name, value in step["env"].items()}
    search = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        ["bash", "-c", step["run"] + " --out out"],
        cwd=project.path,
        env={**variables, "PATH": search},
        check=True,
    )
    (test,) = project.json("report", "out")["tests"]
    assert (test["id"], test["outcome"]) == ("test_a.py::test_text[$(touch x) 'y']", "passed")


@pytest.mark.parametrize(
    ("report", "message"), [("t4x4=", "names no path"), ("runs/a=b.xml", "cannot read runs/a=b.xml")]
)
def test_a_wrong_earlier_run_is_named(project, report, message):
    project.write("suites/empty.yaml", "root: .")
    assert message in project.disttest("plan", "--machine", "t4x4", "--from", report, code=2).stderr
