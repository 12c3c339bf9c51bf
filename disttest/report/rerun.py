"""The command that runs one test of a run again."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from disttest.core.environment import UNKNOWN, Environment, is_variable
from disttest.core.ids import session_end_id
from disttest.core.result import Rerun, Result, RunInfo
from disttest.core.secrets import HIDDEN

_KEPT = (
    *("-k", "-m", "-p", "-c", "-r", "-n", "-W", "--deselect", "--ignore", "--ignore-glob", "--rootdir"),
    *("--import-mode", "--capture", "--tb", "--maxfail", "--log-level", "--dist"),
)
"""The options of pytest and xdist whose values say what ran, and are no secret."""
_NAME = re.compile(r"--[\w-]+(?==|$)|-[lqsvx]+$|-[A-Za-z]")
_DESCRIBES_AN_IMAGE = re.compile(r"[A-Z]+(_BUILD|_DRIVER)?_VERSION")
"""Containers set these, such as CUDA_VERSION, and no test needs them."""


def rerun_command(info: RunInfo, result: Result, *, on_terminal: bool = False, verb: str = "run") -> str:
    """Empty for a test that another runner ran."""
    if not result.suite:
        return ""
    rerun = next((each for each in info.reruns if each.suite == result.suite), None)
    rerun = rerun or _guessed(info, result.suite)
    rerun = rerun if on_terminal else public_rerun(rerun)
    if result.id == session_end_id(result.suite):
        tests = rerun.whole
    else:
        tests = (as_argument(rerun.root, result.id.removesuffix(session_end_id(""))),)
    cold = ["--cold"] if result.fails_only_cold else []
    for_pytest = ["--", *rerun.pytest_args] if rerun.pytest_args else []
    variables = variables_of(info.environment if result.variables is None else dict(result.variables))
    settings = "".join(f"{name}={shlex.quote(value)} " for name, value in variables)
    return settings + shlex.join(["disttest", verb, *cold, *rerun.arguments, *tests, *for_pytest])


def variables_of(environment: Environment) -> tuple[tuple[str, str], ...]:
    """Those for a rerun, without any on which the parts of the run disagree."""
    return tuple(
        (name, value)
        for name, value in environment.items()
        if is_variable(name) and "\n" not in value and value not in (UNKNOWN, HIDDEN)
        if not _DESCRIBES_AN_IMAGE.fullmatch(name)
    )


def hunt_command(info: RunInfo, result: Result) -> str:
    """For the terminal. Empty unless the test is flaky, and was not delayed on purpose."""
    if "flaky" not in (result.outcome, result.action) or "--delay" in info.arguments:
        return ""
    return rerun_command(info, result, on_terminal=True, verb="hunt")


def as_argument(root: str, test_id: str) -> str:
    """An id as `disttest run` takes it, which must not look like a flag."""
    path = os.path.join(root, test_id)
    return f"./{path}" if path.startswith("-") else path


def _guessed(info: RunInfo, suite: str) -> Rerun:
    """For the reports of version 0.1.0, which do not store how to run a test again."""
    # Paths given on the command line form a suite of this name, which has no manifest.
    arguments: tuple[str, ...] = () if suite == "paths" else ("--suite", suite)
    if info.machine and info.machine.name:
        arguments += ("--machine", info.machine.name)
    return Rerun(suite, arguments)


def public_rerun(rerun: Rerun) -> Rerun:
    """Without secrets, for everything but the journal and the terminal."""
    return replace(rerun, pytest_args=without_secrets(rerun.pytest_args))


def without_secrets(arguments: Sequence[str]) -> tuple[str, ...]:
    """pytest's arguments, in which every other option has lost its value, since that may be a token."""
    words = []
    for before, word in zip(("", *arguments), arguments, strict=False):
        name = found[0] if (found := _NAME.match(word)) else ""
        is_kept = word == name or name in _KEPT or before in _KEPT
        words.append(word if is_kept else f"{name}{'=' * name.startswith('--')}...")
    return tuple(words)
