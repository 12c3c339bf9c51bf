"""Choosing an executor."""

import pytest

from disttest.cli.run import run_tests
from disttest.core.errors import InputError
from disttest.core.result import Result, Run
from disttest.runner.executors import EXECUTORS, executor_for, with_defaults
from disttest.runner.prepare import RunEnd
from disttest.runner.spec import Invocation, RunSpec


class Failing:
    def check(self, spec, call):
        pass

    def execute(self, prepared):
        return RunEnd(Run(prepared.info, tuple(Result(each, "failed") for each in prepared.inputs.ids)))


def test_another_executor_needs_only_its_name_in_the_table(project, monkeypatch):
    monkeypatch.setitem(EXECUTORS, "far", Failing())
    monkeypatch.chdir(project.path)
    project.write("configs/disttest.yaml", "executor: far")
    project.write("test_a.py", "")
    run, _, exit_code = run_tests(RunSpec(ids=("test_a.py",)), Invocation())
    assert ([result.id for result in run.results], exit_code) == (["test_a.py"], 1)


def test_an_unknown_executor_in_the_defaults_is_named_with_its_line(project):
    project.write("configs/disttest.yaml", "jobs: 2\nexecutor: slurn")
    project.write("suites/s.yaml", "root: .")
    with pytest.raises(InputError, match=r"disttest.yaml:2: executor: .*did you mean 'slurm'"):
        with_defaults(RunSpec(project=str(project.path)))


@pytest.mark.parametrize(
    ("spec", "call", "message"),
    [
        (RunSpec(), Invocation(slurm={"sbatch_args": ("-x",)}), "--sbatch-arg needs --executor slurm"),
        (RunSpec(executor="slurm"), Invocation(pdb=True), "--pdb are for local runs"),
        (RunSpec(executor="far"), Invocation(), "unknown value 'far'"),
    ],
)
def test_flags_that_the_executor_cannot_honour_are_refused(spec, call, message):
    with pytest.raises(InputError, match=message):
        executor_for(spec, call)
