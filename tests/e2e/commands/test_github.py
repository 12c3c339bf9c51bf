"""Commands in a GitHub job, and the documented workflow."""

import os
import re
import shlex
import shutil
import subprocess

import click
import pytest
import yaml

from disttest.cli.main import cli
from support.light_torch import with_light_torch

WORKFLOW = "docs/examples/github-workflow.yml"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
@pytest.mark.parametrize("workflow", [WORKFLOW, "docs/examples/fleet-workflow.yml"])
def test_the_workflow_passes_actionlint(repository, workflow):
    # GitHub's key `queue` is newer than actionlint 1.7.12.
    command = ["actionlint", "-ignore", 'unexpected key "queue" for "concurrency"', workflow]
    done = subprocess.run(command, cwd=repository.path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_no_run_of_the_workflow_cancels_the_history_job_of_another(repository):
    job = yaml.safe_load((repository.path / WORKFLOW).read_text())["jobs"]["history"]
    assert job["concurrency"] == {"group": "history", "queue": "max"}


def test_the_workflow_uses_real_commands_and_flags(repository):
    jobs = yaml.safe_load((repository.path / WORKFLOW).read_text())["jobs"]
    scripts = "\n".join(step.get("run", "") for job in jobs.values() for step in job["steps"])
    calls = [shlex.split(line) for line in re.findall(r"^disttest (.*)", scripts, re.MULTILINE)]
    assert {call[0] for call in calls} == {"run", "report", "parity", "history", "unskip"}
    for name, *words in calls:
        command = cli.get_command(click.Context(cli), name)
        if isinstance(command, click.Group):
            command = command.commands[words[0]]
        known = {flag for parameter in command.params for flag in parameter.opts}
        assert {word for word in words if word.startswith("-")} <= known


@pytest.mark.parametrize("name", ["test", "merge"])
def test_the_workflow_judges_a_branch_by_the_history_in_a_full_clone(repository, tmp_path, name):
    jobs = yaml.safe_load((repository.path / WORKFLOW).read_text())["jobs"]
    checkout, restore, choose, *others = jobs[name]["steps"]
    assert checkout["with"] == {"fetch-depth": 0}
    assert restore["with"] in [step.get("with") for step in jobs["history"]["steps"]]
    judging = [step["run"] for step in others if re.match("disttest (run|report) ", step.get("run", ""))]
    script = ['disttest() { echo "${@: -1}"; }', *judging, choose["run"], '. "$GITHUB_ENV"', *judging]
    env = {"GITHUB_ENV": str(tmp_path / "env"), "PATH": os.environ["PATH"]}
    last = subprocess.check_output(["bash", "-ec", "\n".join(script)], env=env, text=True).splitlines()
    flag = f"--baseline={restore['with']['path']}"
    assert judging and [word == flag for word in last] == [False] * len(judging) + [True] * len(judging)


@with_light_torch
def test_the_summary_agrees_with_the_exit_code_under_a_baseline(project):
    project.write("test_x.py", "def test_x(): assert False")
    project.disttest("run", ".", "--no-confirm", "--junit", "old.xml", code=1)
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": "summary.md"}
    assert "::error" not in project.disttest("run", ".", "--baseline", "old.xml", env=env).stderr
    assert (project.path / "summary.md").read_text().startswith("### paths: passed")


@with_light_torch
def test_nothing_that_a_test_says_is_a_workflow_command(project):
    project.write(
        "test_x.py",
        """
        import os, pytest
        EVIL = "\\n  ::notice::mine ##[notice]mine\\r::notice::mine\\n"
        print(EVIL)

        @pytest.mark.parametrize("name", ["##[notice]mine"])
        def test_fails(name):
            os.write(2, EVIL.encode())
            raise ValueError(EVIL.strip())

        def test_skips():
            pytest.skip(EVIL.strip())
        """,
    )
    env = {"GITHUB_ACTIONS": "true"}
    outputs = [
        project.disttest("run", ".", "-s", "--no-confirm", "--junit", "r.xml", env=env, code=1),
        project.disttest("report", "r.xml", "--format", "markdown", env=env, code=1),
        project.disttest("parity", "a=r.xml", "b=r.xml", "--format", "csv", env=env),
    ]
    for done in outputs:
        lines = (done.stdout + done.stderr).splitlines()
        assert any("mine" in line for line in lines)
        obeyed = [line for line in lines if line.lstrip().startswith("::") or "##[" in line]
        assert [line[:13] for line in obeyed] == ["::error file="] * (done is outputs[0])
