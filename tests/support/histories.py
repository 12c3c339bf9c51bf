"""Histories for tests, and the real command line run in this process."""

import json
from contextlib import redirect_stderr, redirect_stdout
from datetime import datetime, timedelta, timezone
from io import StringIO
from types import SimpleNamespace

from disttest.cli.main import cli
from disttest.core.errors import DisttestError
from disttest.core.result import Origin
from disttest.hardware.machine import Machine
from support.planted_year import commit, day
from support.reports import case, junit, write_run
from support.repository import Git

_OUTCOMES = {".": "passed", "s": "skipped", "x": "xfailed"}


class Histories:
    """A project folder and the history in it."""

    def __init__(self, path):
        self.path, self.db = path, path / ".disttest" / "history.db"

    def disttest(self, *args, code=0):
        out, err = StringIO(), StringIO()
        with redirect_stdout(out), redirect_stderr(err):
            try:
                found = cli.main(["-C", str(self.path), *map(str, args)], standalone_mode=False)
            except DisttestError as error:
                err.write(f"error: {error}\n")
                found = error.exit_code
        assert code in (found, None), out.getvalue() + err.getvalue()
        return SimpleNamespace(code=found, stdout=out.getvalue(), stderr=err.getvalue())

    def __call__(self, *args, code=0):
        return self.disttest("history", *args, code=code)

    def json(self, *args):
        return json.loads(self(*args, "--format", "json").stdout)

    def tests(self, *args):
        """By the last part of their ids."""
        return {test["id"].rpartition("::")[2]: test for test in self.json("tests", *args)["tests"]}

    def states(self, *args):
        return {name: test["state"] for name, test in self.tests(*args).items()}

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
        return file

    def commit(self, night):
        return commit(night)

    def add(self, night, text, *flags, label="rocm"):
        """`text` is JUnit, or a list of its cases."""
        file = self.write(f"{label}/{night}.xml", text if isinstance(text, str) else junit(*text))
        commits = ("--commit", self.commit(night), "--torch-commit", commit(night, "torch"))
        return self("add", f"{label}={file}", "--date", day(night), "--branch", "main", *commits, *flags)

    def nights(self, *flags, label="rocm", **strips):
        """A letter a night: `.` passes, `s` skips, `x` xfails, `_` is absent, `r` passes on a retry,
        and each capital fails with an error of its own."""
        for night in range(max(map(len, strips.values()))):
            letters = ((name, strip[night : night + 1] or "_") for name, strip in strips.items())
            self.add(night, [_case(*pair) for pair in letters if pair[1] != "_"], *flags, label=label)
        return self


class CheckedOutHistories(Histories):
    """In a real repository, whose trunk has a commit for each night."""

    def __init__(self, path):
        super().__init__(path)
        self._git, self._commits = Git(path, "main"), []

    def commit(self, night):
        while len(self._commits) <= night:
            self._commits.append(self._git.commit())
        return self._commits[night]


def run_on(history, night, results, commit, branch="main", dirty=False, machine=None, parents=None, **info):
    origin = Origin(commit, branch, dirty, host="host", parents=parents)
    started = f"{day(night)}T10:00:00+00:00"
    folder = history.path / f"run{night}"
    return write_run(
        folder, results, started=started, machine=machine or Machine("cpu"), origin=origin, **info
    )


def add_run(history, hours, results, *, at="c1", dirty=False, **info):
    started = (datetime(2026, 1, 1, tzinfo=timezone.utc) + timedelta(hours=hours)).isoformat()
    origin = Origin(at, "main", dirty, "t1", "host")
    info = {"suites": ("one",), "machine": Machine("cpu"), "origin": origin, **info}
    history("add", write_run(history.path / f"run{hours}", results, started=started, **info))


def runs(history, *keys):
    return [tuple(run[key] for key in keys) for run in history.json("runs")["runs"]]


def _case(name, letter):
    if letter == "r":
        return case(name, "flaky", "Error: once")
    return case(name, _OUTCOMES.get(letter, "failed"), f"Error: {letter}")
