"""The private parts of pytest. Where one is missing, only its extra is lost."""

import contextlib
import gc
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest


def tear_down_fixtures(session: pytest.Session) -> Exception | None:
    """End the fixtures that pytest kept for a next test that will not run here. Returns what they raised."""
    try:
        getattr(getattr(session, "_setupstate", None), "teardown_exact", lambda _: None)(None)
    except Exception as error:
        return error
    return None


def forget_failed_setup(item: pytest.Item) -> None:
    """Before a test runs again in its process: pytest would repeat a fixture's error from its cache."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    for definition in (each for chain in definitions.values() for each in chain):
        if (cached := getattr(definition, "cached_result", None)) and cached[2] is not None:
            definition.cached_result = None


def wider_fixtures(item: pytest.Item) -> dict[str, Any]:
    """The values of the project's fixtures that outlive this test."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    return {
        name: value
        for name, value in (getattr(item, "funcargs", None) or {}).items()
        if (chain := definitions.get(name))
        and chain[-1].scope != "function"
        and not type(value).__module__.startswith("_pytest")
    }


def move_temporary_folder(config: pytest.Config, folder: str) -> None:
    """For a fork of a session, unless the session has begun to use its own."""
    factory: Any = getattr(config, "_tmp_path_factory", None)
    if factory is not None and getattr(factory, "_basetemp", None) is None:
        factory._given_basetemp = Path(folder)


def raise_unraisable(config: pytest.Config) -> None:
    """As at the end of a session: collect the garbage, and raise the warnings that the filters forbid."""
    if check := getattr(sys.modules.get("_pytest.unraisableexception"), "collect_unraisable", None):
        gc.collect()
        with contextlib.suppress(KeyError):  # The plugin is switched off.
            check(config)


def in_order_of_fixtures(items: Sequence[pytest.Item]) -> list[pytest.Item]:
    """pytest's own order, which keeps together the tests that share a fixture's parameter."""
    reorder = getattr(sys.modules.get("_pytest.fixtures"), "reorder_items", list)
    return list(reorder(items))


def parameters_of(item: pytest.Item) -> dict[str, Any]:
    callspec = getattr(item, "callspec", None)
    return {**getattr(callspec, "funcargs", {}), **getattr(callspec, "params", {})}


def unwrapped(error: BaseException) -> BaseException:
    """What a file raised, out of the exception in which pytest wraps it."""
    wrapped = type(error).__name__ in ("ConftestImportFailure", "CollectError")
    return unwrapped(error.__cause__) if wrapped and error.__cause__ else error


def failed_conftest(error: BaseException) -> str:
    return str(getattr(error, "path", "")) if type(error).__name__ == "ConftestImportFailure" else ""


CACHE_WRITERS = ("lfplugin", "nfplugin")
"""The plugins that write to `.pytest_cache` at the end of a session."""


def replace_findings(collector: pytest.Collector, nodes: Sequence[Any]) -> None:
    """Have it give these, and import nothing."""
    collector.collect = lambda: list(nodes)  # type: ignore[method-assign]


def error_of(report: pytest.CollectReport) -> BaseException | None:
    return getattr(getattr(getattr(report, "call", None), "excinfo", None), "value", None)


def is_expected_to_fail(item: pytest.Item) -> bool:
    by_unittest = getattr(getattr(item, "obj", None), "__unittest_expecting_failure__", False)
    return bool(by_unittest or item.get_closest_marker("xfail"))


def show_only_added_summaries(config: pytest.Config) -> None:
    """At the end, print just what the project and its plugins add to pytest's summary."""
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        vars(config.option).update(no_summary=False, tbstyle="no", disable_warnings=True, verbose=-2)
        terminal.reportchars = ""
