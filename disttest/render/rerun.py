"""The command that runs one test of a run again."""

import os
import shlex

from disttest.model.result import Rerun, Result, RunInfo


def rerun_command(info: RunInfo, result: Result) -> str:
    """Empty for a test that another runner ran."""
    if not result.suite:
        return ""
    rerun = next((each for each in info.reruns if each.suite == result.suite), None)
    rerun = rerun or _guessed(info, result.suite)
    test_id = os.path.join(rerun.root, result.id)
    arguments = (*(["--cold"] if result.fails_only_cold else []), *rerun.arguments)
    return shlex.join(["disttest", "run", *arguments, *(["--"] if test_id.startswith("-") else []), test_id])


def _guessed(info: RunInfo, suite: str) -> Rerun:
    """For the reports of version 0.1.0, which do not say."""
    # Paths given on the command line form a suite of this name, which has no manifest.
    arguments: tuple[str, ...] = () if suite == "paths" else ("--suite", suite)
    if info.machine and info.machine.name:
        arguments += ("--machine", info.machine.name)
    return Rerun(suite, arguments)
