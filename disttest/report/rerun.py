"""The command that runs one test of a run again."""

import os
import shlex

from disttest.core.ids import session_end_id
from disttest.core.result import Rerun, Result, RunInfo


def rerun_command(info: RunInfo, result: Result, *, on_terminal: bool = False) -> str:
    """Empty for a test that another runner ran."""
    if not result.suite:
        return ""
    rerun = next((each for each in info.reruns if each.suite == result.suite), None)
    rerun = rerun or _guessed(info, result.suite)
    rerun = rerun if on_terminal else rerun.public()
    if result.id == session_end_id(result.suite):
        tests = rerun.whole
    else:
        tests = (as_argument(rerun.root, result.id.removesuffix(session_end_id(""))),)
    cold = ["--cold"] if result.fails_only_cold else []
    for_pytest = ["--", *rerun.pytest_args] if rerun.pytest_args else []
    return shlex.join(["disttest", "run", *cold, *rerun.arguments, *tests, *for_pytest])


def as_argument(root: str, test_id: str) -> str:
    path = os.path.join(root, test_id)
    return f"./{path}" if path.startswith("-") else path


def _guessed(info: RunInfo, suite: str) -> Rerun:
    """For the reports of version 0.1.0, which do not say."""
    # Paths given on the command line form a suite of this name, which has no manifest.
    arguments: tuple[str, ...] = () if suite == "paths" else ("--suite", suite)
    if info.machine and info.machine.name:
        arguments += ("--machine", info.machine.name)
    return Rerun(suite, arguments)
