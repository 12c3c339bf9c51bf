"""A run on this machine: collect, plan and run, with each result going into the journal as it comes."""

import sys
import time
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import fields, replace

from disttest.core.errors import CannotRun, DisttestError, InputError, RunStopped
from disttest.core.ids import split_id
from disttest.core.plan import Plan
from disttest.core.result import Attempt, Result
from disttest.core.text import counted, one_line
from disttest.report.journal import INTERRUPTED, Digests, JournalWriter, read_journal
from disttest.report.junit import write_junit
from disttest.report.progress import ProgressDisplay
from disttest.report.runs import (
    JUNIT_NAME,
    LOGS_NAME,
    announced,
    is_foreign_junit,
    latest_run,
    remove_logs,
    remove_run,
)
from disttest.report.timings import timings_of
from disttest.runner.attempt.hangs import Sighting
from disttest.runner.hardware.virtual.switch import virtual_gpus
from disttest.runner.inputs import Inputs
from disttest.runner.observer import Observer
from disttest.runner.plan.make import about_empty_files, make_plan, open_runner
from disttest.runner.plan.pytest_cache import update_cache
from disttest.runner.plan.shards import write_split
from disttest.runner.prepare import PreparedRun, RunEnd, remove_stale_reports
from disttest.runner.resume import (
    Work,
    continued_info,
    digests_of,
    refuse_changed_shard,
    with_earlier_environment,
    work_left,
)
from disttest.runner.runner import Runner
from disttest.runner.schedule.policy import Policy
from disttest.runner.spec import Invocation, RunSpec
from disttest.runner.suites.default_paths import pytests_junit
from disttest.runner.system.hold import Hold


class LocalExecutor:
    def check(self, spec: RunSpec, call: Invocation) -> None:
        """It honours every flag."""

    def execute(self, prepared: PreparedRun) -> RunEnd:
        with virtual_gpus(prepared.inputs.spec.virtual_gpus):
            return LocalRun(prepared).execute()


class LocalRun(Observer):
    """Owns the folder's journal, with its lock, and the progress display, for the length of `execute`."""

    has_reports = True

    def __init__(self, prepared: PreparedRun) -> None:
        self.logs = prepared.folder / LOGS_NAME
        self.streams_output = prepared.call.stream or prepared.call.pdb
        self.post_mortem = prepared.call.pdb
        self.hold = Hold() if prepared.call.hold else None
        self._is_debugged = prepared.call.pdb or prepared.call.hold
        self._prepared, self._info = prepared, prepared.info
        self._has_plan = False
        self._made_plan: Plan | None = None
        self._has_several_tests = False
        named = {pytests_junit(suite, prepared.inputs.spec.pytest_args) for suite in prepared.inputs.suites}
        self._pytests_junits = list(filter(None, named))
        self._unwritten: dict[str, Result] = {}

    def execute(self) -> RunEnd:
        inputs = self._prepared.inputs
        # Before the import, so that an edit during it counts as a change.
        digests, last_times = digests_of(inputs), _last_times(inputs)
        self._began = time.monotonic()
        with (
            closing(JournalWriter(self._prepared.folder)) as self._journal,
            ProgressDisplay(0, live=not self._is_debugged) as self._progress,
        ):
            self._begin(digests)
            if inputs.lifts:
                self._info = replace(self._info, surveys=inputs.lifts.survey(self._info.id))
            if self._is_debugged:
                inputs = replace(inputs, spec=replace(inputs.spec, jobs=1))
            with self._open_runner(inputs) as runner, announced(self._prepared.folder, runner.socket):
                interrupted, stopped, sightings = False, None, []
                try:
                    work = self._plan(runner, digests)
                    self._run(runner, work, last_times)
                except KeyboardInterrupt:
                    interrupted, sightings = True, runner.last_look()
                except RunStopped as error:
                    stopped = error
                except Exception:
                    self._abandon()
                    raise
                # Still inside the runner, where a second Ctrl-C cannot tear the report.
                return self._end(interrupted, stopped, sightings)

    def _open_runner(self, inputs: Inputs) -> AbstractContextManager[Runner]:
        return open_runner(inputs, self, self._info.id)

    def _first_tests(self, plan: Plan) -> Collection[str]:
        """The ids to run before all others."""
        return plan.first

    def _begin(self, digests: Digests) -> None:
        """Unless it resumes, this replaces the folder's earlier run."""
        inputs, folder, earlier = self._prepared.inputs, self._prepared.folder, self._prepared.earlier
        if earlier:
            earlier.refresh()  # Now that the folder is locked.
            refuse_changed_shard(inputs, earlier, digests)
            self._info, self._has_plan = continued_info(self._info, earlier), bool(earlier.planned)
        else:
            remove_logs(folder)
        self._journal.begin(self._info, inputs.spec.to_json(), resume=bool(earlier))
        (folder / JUNIT_NAME).unlink(missing_ok=True)
        if inputs.spec.junit and not is_foreign_junit(inputs.spec.junit):
            remove_stale_reports(inputs.spec.junit)

    def _plan(self, runner: Runner, digests: Digests) -> Work:
        inputs, call, earlier = self._prepared.inputs, self._prepared.call, self._prepared.earlier
        plan = self._made_plan = make_plan(inputs, runner, resumes=bool(earlier and earlier.planned))
        self._progress.verbosity = plan.wishes.verbosity
        if earlier and earlier.planned:
            work = work_left(inputs, plan, earlier, digests)
        else:
            work = Work(plan, {test.id: test.source.suite.name for test in plan.tests})
            if call.split_file:
                write_split(call.split_file, plan)
        # Before the new digests, which would vouch for these results.
        for test_id, suite in work.outdated.items():
            reason = "its file changed, and the run ended before it ran again"
            self._journal.result(Result(test_id, "not_run", suite, reason=reason))
        warnings = tuple(dict.fromkeys((*self._info.warnings, *work.plan.warnings)))
        info = replace(self._info, machine=plan.machine, shard=work.plan.shard, warnings=warnings)
        info = replace(info, environment=self._prepared.environment_on(plan.machine))
        info = with_earlier_environment(info, earlier) if earlier else info
        self._journal.plan(info, work.planned.items(), digests)
        self._has_plan = True
        for warning in info.warnings:
            self.warn(one_line(warning))
        remove_stale_reports(inputs.spec.junit, inputs.spec.html)
        for path in self._pytests_junits:
            remove_stale_reports(path)
        return work

    def _run(self, runner: Runner, work: Work, last_times: dict[str, float]) -> None:
        plan, spec = work.plan, self._prepared.inputs.spec
        by_id = {test.id: test for test in plan.tests}
        due = [test_id for test_id in work.planned if test_id not in work.settled]
        if plan.wishes.verbosity >= 0:
            notes = (*plan.notes, *about_empty_files(plan.files))
            self.say("\n".join((*notes, f"{counted(len(due), 'test')} on {plan.machine.describe()}")))
        self._progress.set_total(len(due))
        self._has_several_tests = len(due) > 1
        for gone in (test_id for test_id in due if test_id not in by_id and test_id not in work.unsettled):
            reason = "it was not collected on resuming"
            self.finished(Result(gone, "not_run", work.planned[gone], reason=reason))
        runner.recall((by_id[each], work.settled[each]) for each in work.settled if each in by_id)
        policy, replay = _policy(spec, debugging=self._is_debugged), None
        if spec.delay:
            from disttest.runner.hunt.replay import Replay

            replay = Replay(spec.delay)
            policy = replace(policy, delayer=lambda _: replay)
        runner.run(
            [by_id[test_id] for test_id in due if test_id in by_id],
            plan.machine,
            policy,
            self.finished,
            earlier=work.unsettled,
            timings=plan.timings or last_times,
            first=self._first_tests(plan),
        )
        for result in replay.unproven() if replay else ():
            self.finished(result)
        runner.finish(self.finished)

    def _end(self, interrupted: bool, stopped: RunStopped | None, sightings: Sequence[Sighting]) -> RunEnd:
        for result in self._unwritten.values():
            self._journal.result(result, final=False)
        imports = {each.file: (_cut_short(each),) for each in sightings if each.file and not self._has_plan}
        self._record([each for each in sightings if each.file not in imports])
        self._journal.end(time.monotonic() - self._began, interrupted=interrupted)
        run = read_journal(self._prepared.folder).run()
        if not self._has_plan:
            reason = "the run was interrupted before its tests were collected"
            files = (
                Result(
                    path.relative_to(suite.root).as_posix(),
                    "not_run",
                    suite.name,
                    imports.pop(path, ()),
                    reason,
                )
                for suite, paths in self._prepared.inputs.files
                for path in paths
            )
            run = replace(run, results=tuple(files))
            self._record([each for each in sightings if each.file in imports])
        self._prepared.write_reports(run)
        if unwritten := [path for path in self._pytests_junits if not path.exists()]:
            write_junit(run, *unwritten)  # No session has lived to write them.
        if not (plan := self._made_plan):
            return RunEnd(run, stopped)
        # Under --lf, the other shards must find the cache as this one did, or they would not add up.
        if not (plan.shard and plan.wishes.last_failed):
            try:
                update_cache(plan.unsharded, plan.files, run.results)
            except (OSError, CannotRun) as error:
                self.warn(f"pytest's cache is out of date: {error}")
        return RunEnd(run, stopped, plan.wishes)

    def _record(self, sightings: Sequence[Sighting]) -> None:
        """Keep the stacks with the tests that have no result. All others are shown now."""
        if not sightings:
            return
        journal = read_journal(self._prepared.folder)
        for each in sightings:
            earlier = journal.results.get(each.label)
            if each.label in journal.planned and (earlier is None or earlier.outcome == "not_run"):
                suite = journal.planned[each.label]
                self._journal.result(Result(each.label, "not_run", suite, (_cut_short(each),), INTERRUPTED))
                continue
            self.say(f"\n{each.text(' was interrupted')}\n")
            if earlier and each.label in journal.provisional:
                warning = f"a further attempt was {_cut_short(each).message}"
                self._journal.result(replace(earlier, warnings=(*earlier.warnings, warning)), final=False)

    def _abandon(self) -> None:
        """After an error, report what there is. A run without a plan leaves no folder of our making."""
        if self._has_plan:
            with suppress(DisttestError):
                self._prepared.write_reports(read_journal(self._prepared.folder).run())
        elif not self._prepared.call.out:
            with suppress(OSError):
                remove_run(self._prepared.folder)

    def finished(self, result: Result) -> None:
        self._unwritten.pop(result.id, None)
        self._journal.result(result)
        self._progress.finished(result)

    def attempted(self, result: Result) -> None:
        # A line has all attempts so far. Of many passes, only every so often is one worth its space.
        if (count := len(result.attempts)) % (count // 16 + 1) and result.attempts[-1].outcome == "passed":
            self._unwritten[result.id] = result
            return
        self._unwritten.pop(result.id, None)
        self._journal.result(result, final=False)
        if (last := result.attempts[-1]).outcome == "failed":
            self.say(f"failed, and will run again: {one_line(result.id)}: {one_line(last.message, 200)}")

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}")

    def say(self, text: str) -> None:
        self._progress.say(text)

    def output(self, test_id: str, process: str, lines: str) -> None:
        prefix = f"[{split_id(test_id).name} {process}]" if self._has_several_tests else f"[{process}]"
        self.say("\n".join(f"{prefix} {line}" for line in lines.split("\n")))

    def lend_terminal(self) -> bool:
        if not self.streams_output and not (sys.stdin and sys.stdin.isatty()):
            return False
        self._progress.go_plain()
        return True


def _cut_short(sighting: Sighting) -> Attempt:
    message = f"interrupted: {sighting.where}"
    return Attempt("not_run", message=message, details=f"{message}\n\n{sighting.evidence}")


def _policy(spec: RunSpec, *, debugging: bool) -> Policy:
    """A field of the policy that is named like a flag takes that flag's value."""
    given, counts_failures = spec.given(), spec.repeat or spec.until_fail or spec.delay
    given = {"repeat": sys.maxsize, **given} if spec.until_fail else given
    return Policy(
        **{each.name: given[each.name] for each in fields(Policy) if each.name in given},
        confirm=not (spec.no_confirm or counts_failures or debugging),
        prove=(spec.only_listed or bool(spec.lift)) and not counts_failures,
    )


def _last_times(inputs: Inputs) -> dict[str, float]:
    """The latest run's durations, by which parallel tests are ordered where no timings are given."""
    may_be_parallel = inputs.spec.jobs or any(suite.manifest for suite in inputs.suites)
    with suppress(InputError):
        if may_be_parallel and not inputs.timings and (folder := latest_run(inputs.project.root)):
            journal = read_journal(folder)
            machine = journal.info.machine if journal.info else None
            if machine and machine.virtual_gpus == bool(inputs.spec.virtual_gpus):
                return timings_of(journal.results.values())
    return {}
