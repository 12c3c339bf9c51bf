"""pytest's command line for a session, and the options of the project's that we take over."""

import argparse
import functools
import importlib.util
import os
import sys
from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from disttest.runner.protocol import events
from disttest.runner.protocol.names import WORKER_VARIABLE
from disttest.runner.protocol.requests import OpenSession
from disttest.runner.worker import coverage, fixtures
from disttest.runner.worker.agent import agent
from disttest.runner.worker.pytest import reruns, xdist

# The runner starts the sessions, and counts and selects the failures of all of them.
_REPORT_FILES = {"xmlpath", "htmlpath", "report_log"}
"""The options of `--junitxml`, pytest-html and pytest-reportlog."""
_OVERRULED: dict[str, Any] = {
    **{"numprocesses": 0, "dist": "no", "distload": False, "tx": [], "looponfail": False},
    **{"maxfail": 0, "usepdb": False, "trace": False, "lf": False, "failedfirst": False},
}
_NO_RUN = {
    "help": "--help",
    "collectonly": "--collect-only",
    "markers": "--markers",
    "version": "--version",
    "cacheshow": "--cache-show",
    "showfixtures": "--fixtures",
    "show_fixtures_per_test": "--fixtures-per-test",
    "setupplan": "--setup-plan",
    "setuponly": "--setup-only",
}
_ALLOW_MPI = "DISTTEST_ALLOW_MPI"
_OURS = ("-p", fixtures.__name__, "-W", "ignore::pytest.PytestAssertRewriteWarning")


def command_line(task: OpenSession) -> list[str]:
    return [*_paths(task), *task.arguments, *(["--capture=no"] if task.streams else []), *_OURS]


def refusal(task: OpenSession, config: pytest.Config) -> str:
    """What is wrong with options that pytest itself accepts."""
    for name, flag in _NO_RUN.items():
        if getattr(config.option, name, None):
            return no_run(flag)
    # The runner knows nothing of such a path, and would leave its tests out.
    extra = Counter(config.args) - Counter(_paths(task))
    stray = extra.keys() & task.arguments if task.paths else ()
    if not stray:
        return ""
    if not os.path.exists(min(stray).partition("::")[0]):
        return f"it takes {min(stray)!r} for a path, and there is no such file or folder"
    return f"it takes {min(stray)!r} for a path; after `--`, paths and ids go before pytest's options"


def no_run(flag: str) -> str:
    return f"{flag} runs no test; give it to pytest itself, or use `disttest list`"


def mpi_refusal() -> str:
    """Launched ranks are no MPI job: each would be a world of one, in which a wrong test passes."""
    uses_mpi = "mpi4py.MPI" in sys.modules and agent.process.is_rank
    if not uses_mpi or os.environ.get("WORLD_SIZE", "1") == "1" or os.environ.get(_ALLOW_MPI):
        return ""
    return (
        "the tests import mpi4py.MPI, and each rank that disttest launches would be an MPI world of one; "
        f"run them with `mpirun -n N pytest`, or set {_ALLOW_MPI}=1 if they do not communicate through MPI"
    )


def _paths(task: OpenSession) -> list[str]:
    return list(dict.fromkeys(map(_as_argument, task.paths)))


def _as_argument(path: str) -> str:
    """pytest takes `[` and `::` in a path for parts of an id, so give it a folder above them."""
    while "[" in (relative := os.path.relpath(path)) or "::" in relative:
        path = os.path.dirname(path)
    return os.path.join(".", relative) if relative.startswith(("-", "@")) else relative


_pytest_main = functools.cache(lambda: importlib.util.find_spec("pytest.__main__"))


def pose_as_pytest(path: Path | None, nodeid: str, arguments: Sequence[str]) -> None:
    """Make `sys.argv` that of pytest, for a test that starts its peers by repeating its command line."""
    spec = _pytest_main()
    assert spec is not None
    sys.modules["__main__"].__spec__, sys.modules["__main__"].__file__ = spec, spec.origin
    target = [f"{path}::{nodeid.partition('::')[2]}"] if path else []
    sys.argv = [str(spec.origin), *target, *arguments]
    sys.orig_argv = [sys.executable, "-m", "pytest", *sys.argv[1:]]


class OptionsPlugin:
    """The plugin that hands some options to the runner, and makes a worker what xdist's is."""

    def __init__(self, task: OpenSession) -> None:
        self._task = task
        self.for_runner = events.RunOptions()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None]:
        _overrule(early_config.known_args_namespace)
        coverage.configure(early_config.known_args_namespace, self._task)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None]:
        option, task = config.option, self._task
        self.for_runner = _for_runner(vars(option))
        if getattr(option, "trace", False):
            agent.tell(events.Printed("--trace has no effect on these tests; use breakpoint()", True))
        if getattr(option, "usepdb", False) and task.paths:
            agent.tell(events.Printed("pytest's --pdb has no effect here; use disttest's --pdb", True))
        _overrule(option)
        if not task.has_reports:
            vars(option).update(dict.fromkeys(_REPORT_FILES & vars(option).keys()))
        if not task.paths:
            config.args = list(map(_as_argument, task.files or ()))
        if task.worker_input:
            given = xdist.unpack(task.worker_input)
            name = os.environ.get(WORKER_VARIABLE, given["workerinput"]["workerid"])
            vars(config).update(workerinput={**given["workerinput"], "workerid": name}, workeroutput={})
            option.basetemp = given["basetemp"]
        # Each rank needs its own, since pytest empties it.
        if getattr(option, "basetemp", None) and task.process.rank:
            option.basetemp = f"{option.basetemp}-rank{task.process.rank}"
        yield

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        if failures := config.pluginmanager.get_plugin("lfplugin"):  # The runner keeps that record.
            config.pluginmanager.unregister(failures)
        if agent.process.is_rank:
            reruns.take_over(config)
        if agent.process.is_rank or not config.pluginmanager.hasplugin("xdist"):
            config.pluginmanager.register(xdist, "disttest-workers")


def _overrule(options: argparse.Namespace) -> None:
    vars(options).update({name: value for name, value in _OVERRULED.items() if hasattr(options, name)})


def _for_runner(options: dict[str, Any]) -> events.RunOptions:
    asked, dist = options.get("numprocesses") or 0, options.get("dist", "no")
    counts = (spec.rpartition("*")[0] or "1" for spec in options.get("tx", ()))
    workers = asked or (sum(int(count) for count in counts if count.isdecimal()) if dist != "no" else 0)
    maxfail, captures = options.get("maxfail") or 0, options.get("capture") in ("fd", "sys")
    common = events.RunOptions(maxfail, dist=dist, captures=captures, timeout=options.get("disttest_timeout"))
    if dist == "each" and isinstance(workers, int):
        return replace(common, each=workers)
    return replace(common, workers=workers if isinstance(workers, int) else "auto")
