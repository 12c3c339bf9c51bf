"""`--cov`: pytest-cov measures and reports in the primary session, and all other processes add their data."""

import argparse
import contextlib
import importlib.util
import json
import os
import shutil
import time
from collections.abc import Iterator
from typing import Any

from disttest.runner.protocol.requests import Leave, OpenSession
from disttest.runner.worker.exiting import save_coverage

PLUGIN = "_cov"
_VARIABLE = "DISTTEST_COVERAGE"
_PATIENCE = 30.0
_running: list[Any] = []
_is_primary = False


def configure(options: argparse.Namespace, task: OpenSession) -> None:
    """Let pytest-cov start only in the primary session. Elsewhere it would erase the primary's data."""
    global _is_primary
    sources = getattr(options, "cov_source", None)
    if not sources or getattr(options, "no_cov", False):
        return
    config = options.cov_config
    settings = {
        "source": None if True in sources else [_absolute(each) for each in sources],
        "branch": options.cov_branch,
        "config_file": os.path.abspath(config) if os.path.exists(config) else config,
        "data_file": f"{task.coverage}/.coverage",
    }
    os.environ[_VARIABLE] = json.dumps(settings)
    os.makedirs(task.coverage, exist_ok=True)
    if task.role == "primary":
        _is_primary = True
        options.cov_append |= task.is_later
    else:
        if importlib.util.find_spec("pytest_cov.embed"):  # Before version 7 it measures programs too.
            source = os.pathsep.join(settings["source"] or ()) or os.pathsep
            config = settings["config_file"] if os.path.exists(config) else os.pathsep
            os.environ.update(COV_CORE_SOURCE=source, COV_CORE_CONFIG=config)
            os.environ.update(
                COV_CORE_DATAFILE=settings["data_file"], COV_CORE_BRANCH="enabled" * bool(options.cov_branch)
            )
        options.cov_source = []
        start()


def _absolute(source: str) -> str:
    return os.path.abspath(source) if os.path.isdir(source) else source


def start() -> None:
    if not _running and not _is_primary and (settings := os.environ.get(_VARIABLE)):
        from coverage import Coverage

        measuring = Coverage(**json.loads(settings), data_suffix=True, auto_data=True)
        # A process may well run none of the measured code.
        measuring.set_option(
            "run:disable_warnings", ["no-data-collected", "module-not-imported", "module-not-measured"]
        )
        measuring.start()
        _running.append(measuring)


def begin_phase(item: Any, phase: str) -> None:
    """Carry out `--cov-context=test` in a session that pytest-cov does not measure."""
    if _running and item.config.getoption("cov_context", None) == "test":
        _running[0].switch_context(f"{item.nodeid}|{phase}")


@contextlib.contextmanager
def unless_excluded(item: Any) -> Iterator[None]:
    """Obey the mark and the fixture `no_cover` in such a session."""
    with contextlib.ExitStack() as stack:
        if _running and (
            item.get_closest_marker("no_cover") or "no_cover" in getattr(item, "fixturenames", ())
        ):
            _running[0].stop()
            stack.callback(_running[0].start)
        yield


def hand_over(plugin: Any, task: OpenSession, order: Leave, meeting: str, ranks: int) -> None:
    """Save a session's data at its end. The run's last session puts it all where pytest-cov looks."""
    if _VARIABLE not in os.environ:
        return
    if task.role == "peer":
        save_coverage()
        os.mkdir(f"{meeting}/covered-{task.process.rank}")
    elif plugin and not order.last_of_run:
        vars(plugin.options).update(cov_report={}, cov_fail_under=None)
    elif plugin:
        deadline = time.monotonic() + _PATIENCE
        for rank in range(1, ranks):
            while not os.path.exists(f"{meeting}/covered-{rank}") and time.monotonic() < deadline:
                time.sleep(0.01)
        give_to_plugin(plugin, task.coverage)


def give_to_plugin(plugin: Any, folder: str) -> None:
    """Move the data of other processes to where pytest-cov looks."""
    controller = plugin.cov_controller
    data_file = os.path.join(controller.topdir, controller.cov.config.data_file)  # The tests may have moved.
    for name in os.listdir(folder):
        shutil.move(f"{folder}/{name}", data_file + name.removeprefix(".coverage"))
