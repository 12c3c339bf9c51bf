"""The private parts of pytest, pluggy and plugins."""

import argparse
import contextlib
import gc
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pytest

from disttest.runner.worker.compat import patches

AroundHook = Callable[[Callable[[], Any], Mapping[str, Any]], Any]
"""It gets a function that calls the hook's implementations, and the hook's arguments."""
UNITTEST_FLAGS = ("__unittest_skip__", "__unittest_expecting_failure__")
"""The attributes that unittest's decorators set, and that pytest obeys."""


def around_hooks(config: pytest.Config, arounds: Mapping[str, AroundHook]) -> None:
    """Wrap hooks outside of all plugins. Unlike a hook wrapper, this can keep a call from them."""
    manager: Any = config.pluginmanager
    call = manager._inner_hookexec

    def execute(name: str, methods: Any, arguments: Mapping[str, Any], first: bool) -> Any:
        __tracebackhide__ = True
        if name in arounds:
            return arounds[name](lambda: call(name, methods, arguments, first), arguments)
        return call(name, methods, arguments, first)

    manager._inner_hookexec = execute


def tear_down_fixtures(session: pytest.Session, following: pytest.Item | None) -> Exception | None:
    """End the kept fixtures that `following` does not share. Returns what they raised."""
    try:
        session._setupstate.teardown_exact(following)
    except Exception as error:
        return error
    return None


def prepare_to_run_again(item: pytest.Item) -> None:
    """Clear what the item's last run has left: cached errors of fixtures, its instance and its output."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    for definition in (each for chain in definitions.values() for each in chain):
        if (cached := getattr(definition, "cached_result", None)) and cached[2] is not None:
            definition.cached_result = None
            definition._finalizers.clear()
    if isinstance(item, pytest.Function) and item.cls is not None:
        vars(item).pop("_instance", None)
        item._obj = None
    item._report_sections.clear()


def let_others_override(session: pytest.Session, module: str) -> None:
    """Put that plugin's fixtures below all others of their names, whichever plugin was loaded first."""

    def is_ours(definition: Any) -> bool:
        return getattr(definition.func, "__module__", "") == module

    manager = getattr(session, "_fixturemanager", None)
    for definitions in getattr(manager, "_arg2fixturedefs", {}).values():
        definitions.sort(key=lambda each: not is_ours(each))
    for by_node in getattr(manager, "_arg2node2fixturedefs", {}).values():  # From pytest 9.2, the first wins.
        by_node.get(session, []).sort(key=is_ours)


def share_temporary_folders() -> None:
    """Ignore pytest's error where another session has just removed a link from the shared folder."""

    def tidy(original: Callable[..., None], *args: Any) -> None:
        with contextlib.suppress(FileNotFoundError):
            original(*args)

    patches.apply(patches.Patch.DEAD_LINKS, tidy)


def base_of_temporary_folders(config: pytest.Config) -> str | None:
    factory = getattr(config, "_tmp_path_factory", None)
    return factory and str(factory.getbasetemp())


def capture_files(config: pytest.Config) -> list[int]:
    """The descriptors of the files in which pytest captures stdout and stderr."""
    capturing = getattr(config.pluginmanager.get_plugin("capturemanager"), "_global_capturing", None)
    captures = (getattr(capturing, name, None) for name in ("out", "err"))
    return [each.tmpfile.fileno() for each in captures if each and hasattr(each, "targetfd")]


def take_captured(config: pytest.Config) -> str:
    """What pytest has captured so far, which it then forgets."""
    manager = config.pluginmanager.get_plugin("capturemanager")
    return "".join(manager.read_global_capture()) if manager else ""


def write_terminal_to(config: pytest.Config, file: Any, *, short_summary: bool) -> None:
    """Send pytest's terminal output to `file`, without the parts of its summary that ours has."""
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        terminal._tw._file, terminal._tw.hasmarkup = file, False
        terminal.isatty, terminal._show_progress_info = type(terminal.isatty)(False), False
        ours = ["summary_errors", "summary_failures", "summary_warnings", "summary_stats", "report_collect"]
        vars(terminal).update(dict.fromkeys(ours, lambda *_, **__: None))
        if not short_summary:
            terminal.short_test_summary = lambda: None


def _parser_of(config: pytest.Config) -> argparse.ArgumentParser:
    own: Any = config._parser
    parser: argparse.ArgumentParser = own._getparser() if hasattr(own, "_getparser") else own.optparser
    return parser


def is_default(config: pytest.Config, option: str) -> bool:
    return bool(getattr(config.option, option, None) == _parser_of(config).get_default(option))


def value_counts(config: pytest.Config) -> dict[str, int]:
    """By the name of each option that pytest knows so far: the most words after it that are its values."""
    counts = {}
    for action in _parser_of(config)._actions:
        nargs = 1 if action.nargs in (None, "?") else action.nargs
        counts.update(dict.fromkeys(action.option_strings, nargs if isinstance(nargs, int) else sys.maxsize))
    return counts


def path_of_module(argument: str) -> str:
    """An argument under `--pyargs`, with a path in the place of a module's name."""
    name, colons, rest = argument.partition("::")
    path = sys.modules["_pytest.main"].search_pypath(name)
    return f"{path or name}{colons}{rest}"


def file_of_failures(config: pytest.Config) -> str:
    """Where the cache has the ids for `--lf`. Empty where the cache is switched off."""
    cache = getattr(config, "cache", None)
    return str(cache._getvaluepath("cache/lastfailed")) if cache else ""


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


def replace_findings(collector: pytest.Collector, nodes: Sequence[Any]) -> None:
    """Have the collector give these nodes, and import nothing."""
    collector.collect = lambda: list(nodes)  # type: ignore[method-assign]


def after_import(module: pytest.Module, then: Callable[[Any], None]) -> None:
    """Call `then` with the imported module, before pytest looks for tests in it."""
    collect = module.collect

    def import_and_collect() -> Any:
        __tracebackhide__ = True
        then(module.obj)
        return collect()

    module.collect = import_and_collect  # type: ignore[method-assign]


def error_of(report: pytest.CollectReport) -> BaseException | None:
    return getattr(getattr(getattr(report, "call", None), "excinfo", None), "value", None)


def is_expected_to_fail(item: pytest.Item) -> bool:
    by_unittest = getattr(getattr(item, "_obj", None), "__unittest_expecting_failure__", False)
    return bool(by_unittest or item.get_closest_marker("xfail"))


def settings_of_flaky(item: pytest.Item) -> dict[str, Any]:
    """The arguments of the package `flaky`'s decorator, which sets no mark."""
    owners = (getattr(item, "cls", None), getattr(item, "function", None))
    names = ("max_runs", "min_passes", "rerun_filter")
    return {
        name: value for owner in owners for name in names if (value := getattr(owner, f"_flaky_{name}", None))
    }
