"""Rerun the tests under some skips in rounds, so that none runs more often than its verdict needs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from disttest.core.plan import PlannedTest
from disttest.core.proof import Execution
from disttest.core.result import Result
from disttest.core.text import counted
from disttest.report.output import tell
from disttest.runner.runner import Runner
from disttest.runner.schedule.policy import Policy
from disttest.skips.unskip.findings import Finding
from disttest.skips.unskip.journal import Journal, TestKey, key_of
from disttest.skips.unskip.verdicts import Tried, executions_of, having

Executions = Mapping[TestKey, Sequence[Execution]]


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
    on_result: Callable[[PlannedTest, Result], None],
    *,
    cold: bool = False,
) -> None:
    """The runner takes each id once in a call, so tests of several suites may need several calls."""
    batch: dict[str, PlannedTest] = {}
    rest = [test for test in tests if key_of(batch.setdefault(test.id, test)) != key_of(test)]
    if batch:
        policy = Policy(retries=0, cold=cold, confirm=False)
        runner.run([*batch.values()], runner.detect(), policy, lambda each: on_result(batch[each.id], each))
        run_once(runner, rest, on_result, cold=cold)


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


def judge_by_reruns(finding: Finding, executions: Executions) -> None:
    """A failure counts also where the rounds were interrupted."""
    if not finding.on_trial:
        finding.judge_without_reruns()
        return
    tried = [
        Tried(test.id, executions.get(key_of(test), ()), test.reason or "it was not run")
        for test in finding.on_trial
    ]
    finding.judge(tried, finding.gaps)
    if finding.verdict == "unchecked" and any(next_round([finding], executions)):
        each_needs = finding.needed.passes
        done = sum(min(len(having("passed", test.executions)), each_needs) for test in tried)
        finding.detail = f"interrupted after {done} of the {each_needs * len(tried)} passes that it needs"
