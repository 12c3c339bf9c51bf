"""A run on this machine, from the plan to the journal."""

import contextlib
import os
import shutil
import sys
import time
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from disttest.app import run_report
from disttest.app.origin import find_origin
from disttest.app.project import Project
from disttest.app.run_request import RunRequest
from disttest.cli.options import chosen_suites
from disttest.config.conditions import parse_expression
from disttest.config.discovery import suite_files
from disttest.executors.slurm.split import share_split
from disttest.model.errors import CannotRun, DisttestError, InputError, NothingSelected
from disttest.model.ids import split_id, with_variant
from disttest.model.machine import Machine
from disttest.model.plan import PlannedTest
from disttest.model.result import Result, Run, RunInfo
from disttest.planning.decisions import plan_tests, sources_of
from disttest.planning.keywords import Keyword
from disttest.planning.shards import parse_shard, select_shard
from disttest.render.progress import Progress
from disttest.results.journal import JournalReader, JournalWriter, read_journal
from disttest.results.runs import latest_run
from disttest.results.timings import read_timings, timings_of
from disttest.runner.observer import Observer
from disttest.runner.policy import Policy
from disttest.runner.session import Session
from disttest.support.text import counted, one_line


class _Reporter(Observer):
    def __init__(self, journal: JournalWriter, progress: Progress, *, stream: bool, pdb: bool) -> None:
        self.logs = journal.path.parent / "output"
        self.streams_output = stream or pdb
        self.post_mortem = pdb
        self.names_tests = False
        self._journal = journal
        self._progress = progress

    def finished(self, result: Result) -> None:
        self._journal.result(result)
        self._progress.finished(result)

    def attempted(self, result: Result) -> None:
        self._journal.result(result, final=False)
        if (last := result.attempts[-1]).outcome == "failed":
            self._progress.say(
                f"failed, and will run again: {one_line(result.id)}: {one_line(last.message, 200)}"
            )

    def warn(self, text: str) -> None:
        self._progress.say(f"warning: {text}")

    def output(self, test_id: str, process: str, lines: str) -> None:
        prefix = f"[{split_id(test_id).name} {process}]" if self.names_tests else f"[{process}]"
        self._progress.say("\n".join(f"{prefix} {line}" for line in lines.split("\n")))

    def lend_terminal(self) -> bool:
        if not self.streams_output and not (sys.stdin and sys.stdin.isatty()):
            return False
        self._progress.go_plain()
        return True


class LocalRun:
    def __init__(
        self,
        project: Project,
        request: RunRequest,
        *,
        stream: bool = False,
        pdb: bool = False,
        only: tuple[str, ...] | None = None,
    ) -> None:
        """Reads and checks all input, so that a slip costs no import of torch. `only` has the ids to keep."""
        self._request, self._stream, self._pdb, self._only = request, stream, pdb, only
        self._suites, self._ids = chosen_suites(project, request.suite_names, request.ids, request.jobs)
        if request.world_size:
            if request.suite_names or not request.ids:
                raise InputError("--world-size is for test paths; a suite has `world_size` in its manifest")
            settings = replace(self._suites[0].settings, launch="ranks", world_size=request.world_size)
            self._suites = [replace(self._suites[0], settings=settings)]
        self._skiplists = project.skiplists(request.skiplist_names, self._suites)
        self._files = [suite_files(suite) for suite in self._suites]
        self._expectations = [parse_expression(text, "--expect") for text in request.expectations]
        self._assumed = project.machine(request.machine_name) if request.machine_name else None
        self._shard = parse_shard(request.shard) if request.shard else None
        Keyword(request.keyword or "")
        timings = request.timings or project.defaults.existing_timings
        self._timings = read_timings(timings) if timings else {}
        self._last_run = latest_run(project.root)
        self._origin = find_origin(project.root, self._suites)

    def execute(
        self, folder: Path, run_id: str, earlier: JournalReader | None, *, keep_if_empty: bool
    ) -> Run:
        request = self._request
        started = datetime.now(timezone.utc).isoformat(timespec="seconds")
        self._info = RunInfo(
            run_id,
            started,
            suites=tuple(suite.name for suite in self._suites),
            only_listed=request.only_listed,
            arguments=tuple(request.arguments()),
            directory=os.getcwd(),
            origin=self._origin,
        )
        if earlier and earlier.info:
            self._info = replace(self._info, id=earlier.info.id, started=earlier.info.started)
        self._planned = bool(earlier and earlier.planned)
        history = self._history()
        began, interrupted = time.monotonic(), False
        with (
            contextlib.closing(JournalWriter(folder)) as journal,
            Progress(0, live=not self._pdb) as progress,
        ):
            reporter = _Reporter(journal, progress, stream=self._stream, pdb=self._pdb)
            if earlier:
                earlier.refresh()
            elif journal.path.stat().st_size:  # The folder's earlier run is replaced.
                shutil.rmtree(folder / "output", ignore_errors=True)
            journal.begin(self._info, resume=bool(earlier))
            (folder / run_report.JUNIT_NAME).unlink(missing_ok=True)
            with Session(self._suites, 1 if self._pdb else request.jobs, reporter) as session:
                try:
                    self._run(session, journal, progress, reporter, earlier, history)
                except KeyboardInterrupt:
                    interrupted = True
                except Exception:
                    if self._planned:
                        with contextlib.suppress(DisttestError):
                            run_report.write_reports(read_journal(folder).run(), request, folder)
                    elif not keep_if_empty:
                        shutil.rmtree(folder, ignore_errors=True)
                    raise
                # Still inside the session, where a second Ctrl-C cannot tear the report.
                journal.end(time.monotonic() - began, interrupted=interrupted)
                run = read_journal(folder).run()
                if not self._planned:
                    run = replace(run, results=self._files_not_run())
                run_report.write_reports(run, request, folder)
        return run

    def _run(
        self,
        session: Session,
        journal: JournalWriter,
        progress: Progress,
        reporter: _Reporter,
        earlier: JournalReader | None,
        history: dict[str, float],
    ) -> None:
        request = self._request
        machine, tests = self._plan(session)
        shard = None
        if earlier and earlier.planned and earlier.info:
            # The first plan stands, whatever has changed since.
            planned, shard = earlier.planned, earlier.info.shard
            tests = [test for test in tests if test.id in planned]
            if earlier.info.machine and earlier.info.machine.facts() != machine.facts():
                reporter.warn(f"the run began on another machine: {earlier.info.machine.describe()}")
        else:
            if self._shard:
                share_split(tests, self._shard[1], self._timings)
                tests, shard = select_shard(tests, *self._shard, self._timings)
            planned = {test.id: test.source.suite.name for test in tests}
        journal.plan(replace(self._info, machine=machine, shard=shard), planned.items())
        self._planned = True
        run_report.remove_stale_reports(request)
        due = [test_id for test_id in planned if not (earlier and earlier.is_settled(test_id))]
        unsettled = {each: earlier.results[each] for each in earlier.provisional} if earlier else {}
        by_id = {test.id: test for test in tests}
        progress.say(f"{counted(len(due), 'test')} on {machine.describe()}")
        progress.set_total(len(due))
        reporter.names_tests = len(due) > 1
        for gone in (test_id for test_id in due if test_id not in by_id and test_id not in unsettled):
            reporter.finished(
                Result(gone, "not_run", planned[gone], reason="it was not collected on resuming")
            )
        policy = Policy(request.retries, request.repeat or 1, request.cold, fail_fast=request.fail_fast)
        policy = replace(policy, confirm=not (request.no_confirm or request.repeat or self._pdb))
        policy = replace(policy, prove=request.only_listed and not request.repeat)
        tests = [by_id[test_id] for test_id in due if test_id in by_id]
        session.run(tests, machine, policy, reporter.finished, earlier=unsettled, timings=history)

    def _plan(self, session: Session) -> tuple[Machine, list[PlannedTest]]:
        request = self._request
        detected = session.detect()
        if unmet := [text for condition in self._expectations if (text := condition.unmet(detected.facts()))]:
            raise CannotRun(f"this is not the expected machine: {'; '.join(unmet)}")
        machine = self._assumed or detected
        pairs = zip(self._suites, self._files, strict=True)
        sources = [
            source for suite, files in pairs for source in sources_of(suite, files, machine, self._ids)
        ]
        if self._only is not None:
            files = {split_id(test_id).file for test_id in self._only}
            sources = [source for source in sources if self._ids or source.file in files]
        collected = session.collect(sources, cold=request.cold)
        selection = {"ids": self._ids, "keyword": request.keyword, "only_listed": request.only_listed}
        tests = plan_tests(collected, machine, self._skiplists, timeout=request.timeout, **selection)  # type: ignore[arg-type]
        if self._only is not None:
            only = set(self._only)
            tests = [
                t for t in tests if t.problem or {t.id, with_variant(t.source.file, t.source.variant)} & only
            ]
        if not tests:
            raise NothingSelected(
                f"no test is selected, of {sum(len(file.tests) for file in collected):,} collected"
            )
        return machine, tests

    def _history(self) -> dict[str, float]:
        """Durations that order the tests. Unlike shards, the order may depend on this machine's past."""
        if self._timings or self._last_run is None:
            return self._timings
        with contextlib.suppress(InputError):
            return timings_of(read_journal(self._last_run).results.values())
        return {}

    def _files_not_run(self) -> tuple[Result, ...]:
        reason = "the run was interrupted before its tests were collected"
        return tuple(
            Result(path.relative_to(suite.root).as_posix(), "not_run", suite.name, reason=reason)
            for suite, files in zip(self._suites, self._files, strict=True)
            for path, _ in files
        )
