"""The rerun plugins' job where they cannot do it: on launched ranks, and over several processes."""

import inspect
import os
import platform
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pytest

from disttest.runner.protocol.events import Verdict
from disttest.runner.worker.compat.pytest import settings_of_flaky

_RERUNFAILURES = "pytest_rerunfailures"
_PLUGINS = (_RERUNFAILURES, "flaky.flaky_pytest_plugin", "pytest_retry.retry_plugin")
_FAILED_ON_FLAKY = 7
_taken_over: set[str] = set()


def take_over(config: pytest.Config) -> None:
    """Switch the rerun plugins off on a launched rank, which must not run a test again alone.

    The parts of them that only set up xdist's workers stay, since the workers' parts depend on them.
    """
    for _, plugin in config.pluginmanager.list_name_plugin():
        module = getattr(plugin, "__name__", type(plugin).__module__)
        if module in _PLUGINS and hasattr(plugin, "pytest_runtest_protocol"):
            _taken_over.add(module)
            config.pluginmanager.unregister(plugin)


def min_passes(item: pytest.Item) -> int:
    passes = _flaky_arguments(item).get("min_passes") if hasattr(item.config.option, "force_flaky") else 1
    return passes if isinstance(passes, int) else 1


def _flaky_arguments(item: pytest.Item) -> dict[str, Any]:
    """As the package `flaky` finds them: in its decorator, or else in its options, or else in the mark."""
    options, mark = vars(item.config.option), item.get_closest_marker("flaky")
    if decorated := settings_of_flaky(item):
        return decorated
    if options.get("force_flaky"):
        return {name: options[name] for name in ("max_runs", "min_passes")}
    # pytest-rerunfailures has a mark of the same name, whose positional arguments mean something else.
    names = () if "reruns" in options or "force_flaky" not in options else ("max_runs", "min_passes")
    return dict(zip(names, mark.args, strict=False), **mark.kwargs) if mark else {}


def note_attempt(item: pytest.Item, reruns: int) -> None:
    if _RERUNFAILURES in _taken_over and sys.modules[_RERUNFAILURES].get_reruns_count(item) is not None:
        vars(item)["execution_count"] = reruns + 1


def judge(session: pytest.Session, reruns: int) -> None:
    """Apply pytest-rerunfailures' limits for a whole run, of which it has seen only one process's part."""
    options = vars(session.config.option)
    most = options.get("max_suite_reruns")
    if session.exitstatus == pytest.ExitCode.OK and reruns:
        if options.get("fail_on_flaky"):
            session.exitstatus = _FAILED_ON_FLAKY
        elif most is not None and reruns > most:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
            print(f"the tests took {reruns} reruns, and --max-suite-reruns allows {most}")


def with_reruns(verdict: Verdict, item: pytest.Item, error: BaseException | None) -> Verdict:
    """A failure's verdict, with the reruns that its plugin would allow."""
    if not _taken_over:
        return verdict
    config, mark = item.config, item.get_closest_marker("flaky")
    given = dict(zip(("reruns", "reruns_delay"), mark.args, strict=False), **mark.kwargs) if mark else {}
    only = given.get("only_rerun") or given.get("only_on") or _setting(config, "only_rerun")
    excluded = given.get("rerun_except") or given.get("exclude") or _setting(config, "rerun_except")
    paths = (config.rootpath / path for path in config.getoption("rerun_exclude_path", None) or ())
    is_allowed = (
        (not only or any(_fits(only, each) for each in _causes(error, with_context=True)))
        and not (excluded and any(_fits(excluded, each) for each in _causes(error, with_context=False)))
        and not any(map(item.path.is_relative_to, paths))
        and _holds(given.get("condition", True), item, error)
    )
    delay = given.get("reruns_delay") or given.get("delay") or _setting(config, "reruns_delay") or 0
    reruns = _count(item, given, bool(mark), error) if is_allowed else 0
    return replace(verdict, reruns=reruns, rerun_delay=float(delay))


def _setting(config: pytest.Config, name: str) -> Any:
    """An option's value from the command line, or else from the configuration file."""
    try:
        return config.getoption(name, None) or config.getini(name)
    except ValueError:  # No plugin has it.
        return None


def _count(item: pytest.Item, given: dict[str, Any], is_marked: bool, error: BaseException | None) -> int:
    flaky = _flaky_arguments(item)
    if flaky.get("max_runs") or flaky.get("min_passes"):
        spare_runs = int(flaky.get("max_runs") or 2) - int(flaky.get("min_passes") or 1)
        allows, raised = flaky.get("rerun_filter"), (type(error), error, error and error.__traceback__)
        return 0 if allows and not allows(raised, item.name, item, None) else spare_runs
    if retries := given.get("retries") or item.config.getoption("retries", None):
        return int(retries)
    if _RERUNFAILURES in _taken_over:
        return int(sys.modules[_RERUNFAILURES].get_reruns_count(item) or 0)
    return int(is_marked)


def _holds(condition: Any, item: pytest.Item, error: BaseException | None) -> bool:
    if isinstance(condition, str):  # A text is evaluated as in `skipif`.
        names = {"os": os, "sys": sys, "platform": platform, "config": item.config}
        names |= getattr(getattr(item, "obj", None), "__globals__", {})
        return bool(eval(condition, {**names, "error": error}))
    if callable(condition):
        return bool(condition(error) if inspect.signature(condition).parameters else condition())
    return bool(condition)


def _causes(error: BaseException | None, *, with_context: bool) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (
            error.__context__ if with_context and not error.__suppress_context__ else None
        )


def _fits(given: Any, error: BaseException) -> bool:
    """Whether the error fits any of `given`: a class, or a regular expression for its name and text."""
    text = f"{type(error).__name__}: {error}"
    kinds = [given] if isinstance(given, str | type) else given
    return any(isinstance(error, each) if isinstance(each, type) else re.search(each, text) for each in kinds)
