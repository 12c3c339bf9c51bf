"""The paths that plain `pytest` would collect, where the command line does not tell them all."""

import glob
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from disttest.core.errors import refusal_by_pytest
from disttest.core.ids import split_path
from disttest.core.pytest_options import USUAL, grouped, name_of, report_path, value_count, value_of
from disttest.core.suite import Suite
from disttest.runner.suites.ask_pytest import ask_pytest
from disttest.runner.suites.discovery import PytestRules, configuration_of, configuration_of_suite
from disttest.runner.suites.manifest import suite_from_paths

_OWN_FILE = {"-c", "--config-file"}
_MOVING = {*_OWN_FILE, "--rootdir"}
_OVERRIDE = re.compile("(testpaths|addopts)=")
"""With these options and values of `-o`, only pytest knows its rootdir and its `testpaths`."""


def suite_as_in_pytest(ids: Sequence[str], arguments: Sequence[str]) -> tuple[Suite, list[str]]:
    """`suite_from_paths`, where there may be no path, or with `--pyargs` the names of modules."""
    here = Path.cwd()
    configuration, rules = configuration_of(here)
    addopts = _addopts(rules)
    words = (*addopts, *arguments)
    names = set(map(name_of, words))
    adds_paths = "--pyargs" in names or _may_have_path(addopts)
    if ids:
        return suite_from_paths(_asked([*ids, *arguments])[0] if adds_paths else ids)
    if adds_paths or names & _MOVING or any(map(_OVERRIDE.search, words)):
        paths, configuration = _asked(arguments)
    else:
        patterns = rules.testpaths if configuration and configuration.parent == here else ()
        paths = [path for each in patterns for path in sorted(glob.glob(each, recursive=True))] or ["."]
    suite, relative = suite_from_paths(paths)
    # Given these paths, pytest would look for its settings from there, and might find others.
    if configuration and configuration != configuration_of_suite(suite)[0] and not names & _OWN_FILE:
        suite = replace(suite, settings=replace(suite.settings, pytest_args=("-c", str(configuration))))
    return suite, relative


def may_have_keyword(suite: Suite, arguments: Sequence[str]) -> bool:
    """Whether `addopts` has a `-k`, or is in a file that only pytest reads."""
    names = set(map(name_of, _addopts(configuration_of_suite(suite)[1])))
    return "-k" in names or not _OWN_FILE.isdisjoint(map(name_of, (*suite.settings.pytest_args, *arguments)))


def pytests_junit(suite: Suite, arguments: Sequence[str]) -> Path | None:
    """The file into which pytest writes its own report, if it is asked for one."""
    words = (*_addopts(configuration_of_suite(suite)[1]), *suite.settings.pytest_args, *arguments)
    named = value_of(words, "--junitxml", "--junit-xml")
    return report_path(named) if named else None


def _addopts(rules: PytestRules) -> tuple[str, ...]:
    with suppress(ValueError):  # pytest itself reports an open quote.
        return (*rules.addopts, *shlex.split(os.environ.get("PYTEST_ADDOPTS", "")))
    return rules.addopts


def _may_have_path(words: Sequence[str]) -> bool:
    beyond = (word for option, *rest in grouped(words) for word in rest[value_count(option, USUAL) or 0 :])
    return any(os.path.exists(split_path(word)[0]) for word in beyond)


def _asked(arguments: Sequence[str]) -> tuple[Sequence[str], Path | None]:
    parsed = ask_pytest(arguments)
    if not parsed.paths:
        raise refusal_by_pytest("pytest cannot say which tests to run", parsed.problem, tuple(parsed.options))
    return parsed.paths, Path(parsed.configuration) if parsed.configuration else None
