"""`disttest plan`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from disttest.cli.earlier_runs import EarlierRun, observed_in
from disttest.runner.plan.fleet.plan import plan_fleet
from disttest.track.read.load import read_report
from support.documented import page_text
from support.light_torch import light_torch
from support.planning_cases import machine, plan

CPU, T4, A10G, H100 = map(machine, ("cpu", "t4x4", "a10gx4", "h100x8"))


def fleet(project, names, history=(), tests=("a.py::t",), manifest="root: .", **options):
    plans = {machine(name): plan(project, manifest, tests, name, **options) for name in names}
    return plan_fleet(plans, dict(history), {})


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
        env={**variables, **light_torch(project), "PATH": search},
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
