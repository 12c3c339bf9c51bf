"""A pytest that only parses a command line, in a process of its own. See `suites/ask_pytest.py`."""

import json
import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from disttest.runner.worker.compat import pytest as private
from disttest.runner.worker.error_text import headline


class _Parsing:
    def __init__(self) -> None:
        self.answer: dict[str, Any] = {}

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, parser: pytest.Parser, args: list[str]
    ) -> Generator[None, Any]:
        options = early_config.known_args_namespace
        options.cov_source = []  # pytest-cov would start, and erase its earlier data.
        # A conftest.py may take seconds to import, and is needed only for options that nobody else has.
        options.noconftest |= not parser.parse_known_and_unknown_args(args)[1]
        if not (yield).excinfo:
            self.answer["options"] = private.value_counts(early_config)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_parse(self) -> Generator[None, Any]:
        if excinfo := (yield).excinfo:
            self.answer["problem"] = complaint(private.unwrapped(excinfo[1]))

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> int:
        paths = map(private.path_of_module, config.args) if config.option.pyargs else config.args
        self.answer.update(paths=list(paths), configuration=str(config.inipath or ""))
        return 0


def complaint(error: BaseException) -> str:
    """Why pytest did not get through its command line, without the usage that it prints first."""
    if not isinstance(error, pytest.UsageError):
        return headline(error)
    lines = [line for line in str(error).splitlines() if "error: " in line]
    return (lines[0].partition("error: ")[2] if lines else str(error)) or headline(error)


def main() -> None:
    _, answer_file, *arguments = sys.argv
    sys.path.append(os.getcwd())  # As in a session.
    sys.argv[1:] = arguments
    plugin = _Parsing()
    try:
        pytest.main(arguments, plugins=[plugin])
    finally:
        Path(answer_file).write_text(json.dumps(plugin.answer))
