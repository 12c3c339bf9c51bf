"""pytest's command line for a session, and the options of the project's that we take over."""

import functools
import importlib.util
import os
import sys
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from disttest import fixtures
from disttest.protocol.events import NeedsRanks
from disttest.protocol.identity import MAIN
from disttest.protocol.requests import OpenSession
from disttest.worker import coverage
from disttest.worker.agent import agent
from disttest.worker.compat.pytest import CACHE_WRITERS
from disttest.worker.pytest import worker_fixtures

# These would start other processes or run tests again, which is the runner's work.
_OVERRULED: dict[str, Any] = {"numprocesses": 0, "dist": "no", "tx": [], "looponfail": False, "forked": False}
# These have a flag of ours: by option, pytest's flag, the value that switches it off, and ours.
_REPLACED: dict[str, tuple[str, Any, str]] = {
    "xmlpath": ("--junitxml", None, "use --junit"),
    "usepdb": ("--pdb", False, "use disttest's --pdb"),
    "maxfail": ("-x or --maxfail", 0, "use disttest's -x"),
    "lf": ("--last-failed", False, "use disttest's --last-failed"),
    "stepwise": ("--stepwise", False, "use disttest's -x and --last-failed"),
    "basetemp": ("--basetemp", None, "set TMPDIR"),
}
_NO_RUN = {
    "help": "--help",
    "collectonly": "--collect-only",
    "markers": "--markers",
    "showfixtures": "--fixtures",
    "show_fixtures_per_test": "--fixtures-per-test",
    "setupplan": "--setup-plan",
}
_QUIET = ("--capture=no", "-qq", "--no-header", "--no-summary", "--color=no")
_OURS = ("-p", fixtures.__name__, "-W", "ignore::pytest.PytestAssertRewriteWarning")


def command_line(task: OpenSession) -> list[str]:
    return [*_paths(task), *task.arguments, *_QUIET, *_OURS]


def refusal(task: OpenSession, config: pytest.Config) -> str:
    """What is wrong with options that pytest itself accepts."""
    for name, flag in _NO_RUN.items():
        if getattr(config.option, name, None):
            return f"{flag} runs no test; give it to pytest itself, or use `disttest list`"
    # The runner knows nothing of such a path, and would leave its tests out.
    stray = set(task.arguments).intersection(config.args).difference(_paths(task))
    return f"it takes {min(stray)!r} for a path; paths and ids go before pytest's options" if stray else ""


def _paths(task: OpenSession) -> list[str]:
    return list(dict.fromkeys(map(_as_argument, task.paths)))


def _as_argument(path: str) -> str:
    """pytest takes `[` and `::` in an argument for a part of an id, so it gets the folder above them."""
    while "[" in (relative := os.path.relpath(path)) or "::" in relative:
        path = os.path.dirname(path)
    return os.path.join(".", relative) if relative.startswith(("-", "@")) else relative


_pytest_main = functools.cache(lambda: importlib.util.find_spec("pytest.__main__"))


def pose_as_pytest(targets: Sequence[str], arguments: Sequence[str]) -> None:
    """For a test that starts its peers by repeating its own command line."""
    spec = _pytest_main()
    assert spec is not None
    sys.modules["__main__"].__spec__, sys.modules["__main__"].__file__ = spec, spec.origin
    sys.argv = [str(spec.origin), *targets, *arguments]
    sys.orig_argv = [sys.executable, "-m", "pytest", *sys.argv[1:]]


class Options:
    """The plugin that takes the options over, and notes what the user must be told of that."""

    def __init__(self, task: OpenSession) -> None:
        self._task = task
        self.notices: list[str] = []
        self.measures_coverage = False
        self.reruns: int | None = None
        """The value of `--reruns`, or 0. None where pytest-rerunfailures is not there."""

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None]:
        if self._task.report_coverage:
            coverage.gather(early_config.known_args_namespace, self._task.coverage)
        else:
            self.measures_coverage = coverage.take_over(
                early_config.known_args_namespace, self._task.coverage
            )
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None]:
        option = config.option
        if getattr(option, "dist", "") == "each" and self._task.process == MAIN and self._task.files is None:
            counts = (spec.rpartition("*")[0] or "1" for spec in option.tx)
            workers = option.numprocesses if isinstance(option.numprocesses, int) else 0
            if workers := workers or sum(int(count) for count in counts if count.isdecimal()):
                agent.tell(NeedsRanks(each=workers))
                os._exit(0)
        # In `addopts` these are meant for pytest, and need no word in every run.
        if getattr(option, "dist", "") != "each" and any(
            each.startswith(("-n", "--nump")) for each in self._task.arguments
        ):
            self.notices.append("pytest's -n has no effect here; use -j")
        if {"-s", "--capture=no"}.intersection(self._task.arguments):
            self.notices.append("pytest's -s has no effect here; use disttest's -s")
        for name, value in _OVERRULED.items():
            if hasattr(option, name):
                setattr(option, name, value)
        for name, (flag, off, remedy) in _REPLACED.items():
            if getattr(option, name, None):
                setattr(option, name, off)
                self.notices.append(f"pytest's {flag} has no effect here; {remedy}")
        option.basetemp = self._task.temporary
        yield

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        plugins = config.pluginmanager
        for name, plugin in plugins.list_name_plugin():
            module = getattr(plugin, "__name__", type(plugin).__module__)
            if module == "pytest_rerunfailures":
                self.reruns = int(config.option.reruns or config.getini("reruns") or 0)
            # The first two would rerun one rank alone. The others write to the working tree.
            if module in ("pytest_rerunfailures", "flaky.flaky_pytest_plugin") or name in CACHE_WRITERS:
                plugins.unregister(plugin)
                self.reruns = self.reruns or (0 if "flaky" in module else self.reruns)
        plugins.register(worker_fixtures, "disttest-workers")
