"""Where a run's tests are executed. To add an executor, implement `Executor` and name it in `EXECUTORS`."""

from dataclasses import replace
from typing import Protocol

from disttest.core.config.defaults import SlurmOptions
from disttest.core.config.flags import flags_of
from disttest.core.errors import InputError
from disttest.core.text import suggest
from disttest.runner.executors.local import LocalExecutor
from disttest.runner.executors.slurm.executor import SlurmExecutor
from disttest.runner.inputs import project_of
from disttest.runner.prepare import PreparedRun, RunEnd
from disttest.runner.spec import Invocation, RunSpec


class Executor(Protocol):
    def check(self, spec: RunSpec, call: Invocation) -> None:
        """Raise InputError for a flag that it cannot honour."""

    def execute(self, prepared: PreparedRun) -> RunEnd:
        """Give each planned test a result in the folder's journal, and write the reports.

        An interruption raises nothing. It gives a run that is not finished.
        """


EXECUTORS: dict[str, Executor] = {"local": LocalExecutor(), "slurm": SlurmExecutor()}


def with_defaults(spec: RunSpec) -> RunSpec:
    """Fills in what the defaults file says of a run. Journals store the local executor as none."""
    defaults = project_of(spec).defaults
    configured = defaults.executor.choice(EXECUTORS) if defaults.executor else None
    executor = spec.executor or configured
    return replace(
        spec,
        jobs=spec.jobs or defaults.jobs,
        junit=spec.junit or defaults.junit,
        executor=None if executor == "local" else executor,
    )


def executor_for(spec: RunSpec, call: Invocation) -> Executor:
    name = spec.executor or "local"
    if name not in EXECUTORS:
        raise InputError(f"--executor: unknown value {name!r}{suggest(name, EXECUTORS)}")
    if call.slurm and name != "slurm":
        raise InputError(f"{flags_of(SlurmOptions)[next(iter(call.slurm))].name} needs --executor slurm")
    EXECUTORS[name].check(spec, call)
    return EXECUTORS[name]
