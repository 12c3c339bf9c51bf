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


def test_a_file_that_needs_gpus_is_listed_planned_and_run(project):
    project.write(
        "test_gpu.py",
        """
        import os, pytest, torch

        if not torch.cuda.is_available():
            pytest.skip("no GPU", allow_module_level=True)

        @pytest.mark.parametrize("size", [1, 2])
        def test_sizes(size): ...

        @pytest.mark.skipif(os.path.exists("/nothing"), reason="")
        def test_perhaps(): ...

        @pytest.mark.skipif(torch.cuda.device_count() < 4, reason="too few")
        def test_four(): ...
        """,
    )

    project.write("suites/s.yaml", "root: ..")
    env = light_torch(project)
    with (project.path / "site/torch.py").open("a") as file:
        file.write(
            "import os\ncuda = types.SimpleNamespace(is_available=lambda: os.path.exists('gpu'), "
            "device_count=lambda: 2 * ('pytest' in sys.modules and os.path.exists('gpu')))\n"
        )

    found = project.json("plan", "--machine", "mi210x2", "--check", code=1, env=env)
    assert (found["nowhere"], found["unknown"]) == (["test_gpu.py::test_four"], ["test_gpu.py::test_perhaps"])
    assert found["machines"][0]["runs"]["tests"] == 1
    (job,) = found["matrix"]["include"]

    project.write("gpu", "")
    ran = project.disttest("run", "--suite", "s", job["ids"], "--out", "out", env=env)
    assert "3 passed, 1 skipped" in ran.stdout

    (project.path / "gpu").unlink()
    found = project.json("plan", "--machine", "mi210x2", "--from", "mi210x2=out", env=env)
    assert [(test["id"].partition("::")[2], test["known_from"]) for test in found["tests"]] == [
        (name, "report") for name in ("test_sizes[1]", "test_sizes[2]", "test_perhaps", "test_four")
    ]
    assert found["unknown"] == []


def test_files_without_tests_are_named(project):
    files = {
        "deselected": "def test_a(): ...",
        "empty": "",
        "error": "import os\n{}['key']",
        "exit": "print('no NCCL here')\nraise SystemExit(0)\n"
        "from torch.testing._internal.common_utils import run_tests\nrun_tests()",
        "ignored": "def test_a(): ...",
        "skipped": "import pytest\npytest.skip('no GPU', allow_module_level=True)",
    }
    for name, text in files.items():
        project.write(f"test_{name}.py", text)
    project.write("conftest.py", "collect_ignore = ['test_ignored.py']")
    env = light_torch(project)

    found = project.json("list", "--deselect", "test_deselected.py", "--tb=no", "--capture=sys", env=env)
    named = {each.pop("id"): each for each in found["files_without_tests"]}
    assert named.pop("test_exit.py")["reason"].startswith("no NCCL here")
    assert {name: (each["why"], each["place"]) for name, each in named.items()} == {
        f"test_{name}.py": (name, "test_error.py:2" if name == "error" else None)
        for name in files.keys() - {"exit"}
    }
    alone = project.disttest("list", "test_empty.py", code=5, env=env)
    assert "none   test_empty.py  it defines no test on this machine" in alone.stdout
    ran = project.disttest("run", "test_empty.py", "test_deselected.py", env=env)
    assert "found no test in 1 file; `disttest list` names them" in ran.stderr


def test_scripts_of_one_name_each_keep_their_own_needs(project):
    source = """
        import unittest

        class T(unittest.TestCase):
            @unittest.skipIf({}, "its own")
            def test_it(self): ...

        def main():
            from torch.testing._internal.common_utils import run_tests
            run_tests()
    """
    project.write("a/test_same.py", source.format(True))
    project.write("b/test_same.py", source.format(False))
    found = project.json("list", "--machine", "t4x4", env=light_torch(project))
    assert [test["decision"] for test in found["tests"]] == ["skip", "run"]
