"""Rerun the tests under some skips in rounds, so that none runs more often than its verdict needs.

A journal keeps the executions until `unskip` has finished, so that `--resume` can go on. It has one JSON
object a line, appended as things happen:

    {"unskip": 1, "seed": "...", "folder": "...", "directory": "...", "spec": {...}, "options": {...}}
    {"suite": "...", "id": "...", "stamp": "...", "outcome": "passed", "cold": false, "message": ""}

An execution's stamp is a digest of all that it depends on. It counts later only under the same stamp.
"""

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from disttest.core.errors import InputError
from disttest.core.plan import PlannedTest
from disttest.core.proof import Execution
from disttest.core.result import Result
from disttest.core.text import counted
from disttest.hardware.machine import Machine
from disttest.report.output import tell, warn
from disttest.report.runs import make_folders, new_run_id, own_folder
from disttest.runner.runner import Runner
from disttest.runner.schedule.policy import Policy
from disttest.runner.spec import RunSpec
from disttest.skips.unskip.findings import Finding
from disttest.skips.unskip.inventory import ProjectFiles
from disttest.skips.unskip.verdicts import Tried, executions_of, having

_NAME = "unskip.jsonl"
_FORMAT_VERSION = 1
_HUNT_SECONDS = 20.0
_MAY_CHANGE = ("jobs", "timeout")
_OF_THE_LOGIN = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|STY|WINDOW(ID)?|(TERM|TMUX|SSH_|XDG_SESSION_|SLURM_).*"
)
"""These variables differ in each terminal or Slurm job. If they counted, one could never resume there."""

TestKey = tuple[str, str]
Executions = Mapping[TestKey, Sequence[Execution]]


def key_of(test: PlannedTest) -> TestKey:
    """The suite's name and the id, since two suites may give one id to different tests."""
    return test.source.suite.name, test.id


class Journal:
    def __init__(self, folder: Path | None = None, seed: str = "") -> None:
        """Without a folder, nothing is kept on disk."""
        self.folder, self.seed = folder, seed or new_run_id()
        self.is_interrupted, self.is_empty = False, True
        self.executions: dict[TestKey, list[Execution]] = defaultdict(list)
        self.hunted: set[TestKey] = set()
        """It is not stored, so `--resume` hunts again."""
        self._earlier: list[tuple[TestKey, str, Execution]] = []
        self._stamps: dict[TestKey, str] = {}

    @classmethod
    def begin(cls, project_root: Path, spec: RunSpec, options: Mapping[str, Any]) -> "Journal":
        seed = new_run_id()
        make_folders(project_root)
        journal = cls(folder := own_folder(project_root) / "unskip" / seed, seed)
        place = {"folder": os.path.realpath(folder), "directory": os.getcwd()}
        journal._append(
            {"unskip": _FORMAT_VERSION, "seed": seed, **place, "spec": spec.to_json(), "options": options}
        )
        return journal

    @classmethod
    def resume(cls, folder: Path, given: RunSpec) -> tuple["Journal", RunSpec, dict[str, Any]]:
        """Also moves to the earlier directory, from which the spec's paths start."""
        given = replace(given, project=None)  # The journal's own project stands.
        if given.given().keys() - _MAY_CHANGE:
            raise InputError(f"--resume goes on with the tests of {folder}; leave out what selects others")
        path = folder / _NAME
        if not os.path.isfile(path):
            raise InputError(f"--resume: {folder} is not the folder of an interrupted unskip")
        records = []
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, RecursionError):  # A kill may have torn it.
                records.append(json.loads(line))
        try:
            opening = records[0]
            if opening["unskip"] > _FORMAT_VERSION:
                raise InputError(f"{path} is from a later disttest; upgrade disttest")
            # The directory, and any absolute path in the spec, lead to the project in which it began.
            if opening["folder"] != os.path.realpath(folder):
                raise InputError(
                    f"--resume: {folder} was copied or moved from {opening['folder']}, and goes on only "
                    "there; run unskip without --resume"
                )
            journal = cls(folder.absolute(), str(opening["seed"]))
            journal.is_empty = False
            for each in records[1:]:
                execution = Execution(each["outcome"], each["cold"], each["message"])
                journal._earlier.append(((str(each["suite"]), str(each["id"])), each["stamp"], execution))
            spec, options = RunSpec.from_json(opening["spec"]), dict(opening["options"])
            os.chdir(opening["directory"])
        except OSError as error:
            raise InputError(f"--resume: cannot go back to {error.filename}: {error.strerror}") from None
        except (LookupError, TypeError, ValueError, AttributeError):
            raise InputError(f"{path} is damaged; run unskip without --resume") from None
        return journal, replace(spec, **given.given()), options

    def recall(self, findings: Iterable[Finding], project: ProjectFiles, machine: Machine) -> None:
        """Stamp the tests that are on trial, and take up their earlier executions that still count.

        One digest covers the files, the machine and the environment, so that no variable's value can be
        guessed by itself. Data files, compiled code and packages other than torch are not covered.
        """
        files = sorted((str(path), digest) for path, digest in project.digests.items())
        variables = sorted(each for each in os.environ.items() if not _OF_THE_LOGIN.fullmatch(each[0]))
        common = _digest([files, machine.to_json(), variables])
        for finding in findings:
            lifted = finding.skip and finding.skip.place
            for test in finding.on_trial:
                so_far = self._stamps.get(key_of(test), common)
                self._stamps[key_of(test)] = _digest([so_far, float(test.settings.timeout), lifted])
        valid = [
            (key, execution) for key, stamp, execution in self._earlier if stamp == self._stamps.get(key)
        ]
        for key, execution in valid:
            self.executions[key].append(replace(execution, machine=machine))
        if dropped := len(self._earlier) - len(valid):
            what = "files, environment variables, the time limit or the machine"
            warn([f"{what} have changed: dropped {counted(dropped, 'earlier result')}"])

    def add(self, test: PlannedTest, executions: Iterable[Execution]) -> None:
        about = {"suite": test.source.suite.name, "id": test.id, "stamp": self._stamps[key_of(test)]}
        for each in executions:
            self.is_empty = False
            self.executions[key_of(test)].append(each)
            self._append({**about, "outcome": each.outcome, "cold": each.cold, "message": each.message})

    def give_up(self, test: PlannedTest, why: str) -> None:
        """A test that cannot be started leaves the rounds. `--resume` tries it again."""
        self.executions[key_of(test)].append(Execution("skipped", message=why))

    @contextmanager
    def until_interrupted(self) -> Iterator[None]:
        """Ctrl-C ends only the block, so that what has been found can still be reported."""
        try:
            yield
        except KeyboardInterrupt:
            self.is_interrupted = True

    def remove(self) -> None:
        if self.folder:
            with suppress(OSError):
                (self.folder / _NAME).unlink()
                self.folder.rmdir()

    def _append(self, record: Mapping[str, Any]) -> None:
        if not self.folder:
            return
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with (self.folder / _NAME).open("a", encoding="utf-8") as file:
                file.write("\n" + json.dumps(record))  # The line before may be torn.
        except OSError as error:
            warn([f"cannot write to {self.folder}, so there will be nothing to resume: {error.strerror}"])
            self.remove()  # Its passes would mislead without the failures that may follow.
            self.folder = None


def _digest(value: object) -> str:
    return hashlib.blake2s(json.dumps(value).encode(), digest_size=8).hexdigest()


def next_round(findings: Iterable[Finding], executions: Executions) -> tuple[list[PlannedTest], ...]:
    """The tests whose next execution could still change a verdict: those to start warm, and those cold."""
    warm: dict[TestKey, PlannedTest] = {}
    cold: dict[TestKey, PlannedTest] = {}
    for finding in findings:
        runnable = [test for test in finding.on_trial if test.decision == "run"]
        tests = [(test, executions.get(key_of(test), ())) for test in runnable]
        all_passed = all(each.outcome == "passed" for _, seen in tests for each in seen)
        may_go = all_passed and len(runnable) == len(finding.on_trial) and not finding.gaps
        for test, seen in tests:
            # Once the skip has to stay, a test runs again only to tell `failing` from `flaky`.
            is_worth_it = may_go or not seen or seen[-1].outcome == "failed"
            if is_worth_it and (start := finding.needed.next_start(seen)):
                isolated = replace(test, settings=replace(test.settings, isolation="test"))
                (cold if start == "cold" else warm)[key_of(test)] = isolated
    return [test for key, test in warm.items() if key not in cold], list(cold.values())


def run_once(
    runner: Runner,
    tests: Iterable[PlannedTest],
    note: Callable[[PlannedTest, Result], None],
    *,
    cold: bool = False,
) -> None:
    """The runner takes each id once in a call, so tests of several suites may need several calls."""
    batch: dict[str, PlannedTest] = {}
    rest = [test for test in tests if key_of(batch.setdefault(test.id, test)) != key_of(test)]
    if batch:
        policy = Policy(retries=0, cold=cold, confirm=False, splits_chains=True)
        runner.run([*batch.values()], runner.detect(), policy, lambda each: note(batch[each.id], each))
        run_once(runner, rest, note, cold=cold)


def rerun(runner: Runner, findings: Sequence[Finding], journal: Journal) -> None:
    """Each execution goes into the journal as it ends, and so outlasts an interruption."""
    machine = runner.detect()

    def note(test: PlannedTest, result: Result) -> None:
        if executions := executions_of(result, machine):
            journal.add(test, executions)
        else:
            journal.give_up(test, result.reason or result.outcome)

    number = 0
    while any(due := next_round(findings, journal.executions)):
        warm, cold = due
        tell(f"round {(number := number + 1)}: {counted(len(warm) + len(cold), 'test')}, {len(cold)} cold")
        run_once(runner, warm, note)
        run_once(runner, cold, note, cold=True)
    if passed := _fixed_but_for_a_hunt(findings, journal):
        _hunt(runner, passed, journal)


def _fixed_but_for_a_hunt(findings: Iterable[Finding], journal: Journal) -> list[PlannedTest]:
    """The tests of those skips for flakiness that their passes would let go."""
    flaky = (each for each in findings if each.needed.is_for_flakiness and not each.gaps)
    fixed = (
        finding
        for finding in flaky
        if all(finding.needed.is_fixed_by(journal.executions[key_of(test)]) for test in finding.on_trial)
    )
    tests = {key_of(test): test for finding in fixed for test in finding.on_trial}
    return [test for key, test in tests.items() if key not in journal.hunted]


def _hunt(runner: Runner, tests: Sequence[PlannedTest], journal: Journal) -> None:
    """A race that shows once in a hundred runs survives twenty passes. What is found counts as a failure."""
    from disttest.runner.hunt.findings import reason
    from disttest.runner.hunt.hunt import Hunt, isolated

    tell(f"hunting for races in {counted(len(tests), 'test')}")
    hunt = Hunt(runner, list(map(isolated, tests)), tell)
    try:
        hunt.run(each=_HUNT_SECONDS)
        journal.hunted.update(map(key_of, tests))
    finally:
        for hunted in hunt.found:
            if failure := hunted.search.failure:
                message = f"it {reason(hunted)} (see `disttest hunt`): {failure.message}"
                journal.add(hunted.test, [Execution("failed", message=message, machine=runner.detect())])


def judge_by_reruns(finding: Finding, journal: Journal) -> None:
    """A failure counts also where the rounds were interrupted."""
    executions = journal.executions
    if not finding.on_trial:
        finding.judge_without_reruns()
        return
    tried = [
        Tried(test.source.path, test.id, executions.get(key_of(test), ()), test.reason or "it was not run")
        for test in finding.on_trial
    ]
    finding.judge(tried, finding.gaps)
    if finding.verdict == "unchecked" and any(next_round([finding], executions)):
        each_needs = finding.needed.passes
        done = sum(min(len(having("passed", test.executions)), each_needs) for test in tried)
        finding.detail = f"interrupted after {done} of the {each_needs * len(tried)} passes that it needs"
    elif finding.verdict == "fixed" and _fixed_but_for_a_hunt([finding], journal):
        finding.doubt("interrupted before the hunt for races had ended")
