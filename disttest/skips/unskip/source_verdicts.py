"""A verdict for every skip in the source, by the rules for listed tests."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from disttest.core.files import shown
from disttest.core.machine import Machine
from disttest.core.plan import PlannedTest
from disttest.core.proof import Execution, RunsNeeded
from disttest.core.result import Result
from disttest.core.skiplists.entries import Action, Entry, ListedTest
from disttest.core.skiplists.reasons import read_reason
from disttest.skips.source.conditions import Flags, flags_of
from disttest.skips.source.skip import SourceSkip
from disttest.skips.unskip.audit import Finding
from disttest.skips.unskip.evidence import Evidence, Tried, combine, executions_of, judge_each
from disttest.skips.unskip.named_hardware import cover
from disttest.skips.unskip.rounds import TestKey, Trial, key_of
from disttest.skips.unskip.source_survey import SkipUse

_OVERRIDE = "--trust-this-machine overrides this"


def shows_that_it_applies(skip: SourceSkip, result: Result, *, is_alone: bool) -> bool:
    """From a run in which it was not lifted. `is_alone`: the test has no other skip that we know."""
    last = result.attempts[-1] if result.attempts else result
    message = result.attempts[-1].message if result.attempts else result.reason
    if skip.action == "xfail":
        return last.outcome in ("xfailed", "xpassed") or "unexpected success" in message.lower()
    is_own = bool(skip.reason) and skip.reason in message
    return last.outcome == "skipped" and (is_own or (is_alone and not read_reason(message).need))


@dataclass(frozen=True)
class SourceJudge:
    flags_here: Callable[[PlannedTest], Flags]
    fleet: Collection[Machine] = ()
    repeat: int | None = None
    trust_this_machine: bool = False

    def applying(self, use: SkipUse, *, certainly: bool = True) -> list[PlannedTest]:
        """Its tests on which it takes effect here; or those for which that cannot be told."""
        wanted = True if certainly else None
        return [test for test in use.tests if use.skip.applies(self.flags_here(test), needs=False) is wanted]

    def trials(self, uses: Iterable[SkipUse], observed: Collection[SkipUse]) -> dict[SkipUse, Trial]:
        """`observed` were seen to apply, although their conditions do not tell."""
        return {
            use: Trial(tests, self._bar(use.skip), not use.untried)
            for use in uses
            if not use.skip.unliftable and (tests := use.tests if use in observed else self.applying(use))
        }

    def by_reruns(
        self,
        use: SkipUse,
        trial: Trial | None,
        executions: Mapping[TestKey, Sequence[Execution]],
        flags: Flags,
    ) -> Finding:
        """`flags` are this machine's, for a skip that has no test."""
        if trial:
            tried = [
                Tried(test.id, executions.get(key_of(test), ()), test.reason or "it was not run")
                for test in trial.tests
            ]
            return self._finding(use, tried, use.untried)
        outcomes = {use.skip.applies(each, needs=False) for each in map(self.flags_here, use.tests)}
        outcomes = outcomes or {use.skip.applies(flags, needs=False)}
        if outcomes == {False}:
            return _untried(use, f"the skip is for {use.skip.condition or 'another device'}", applies=False)
        if use.skip.unliftable or not use.tests:
            return _untried(use, _why_not(use))
        return _untried(use, f"it was not seen to apply here, and {use.skip.condition} cannot be worked out")

    def by_reports(
        self, use: SkipUse, reported: Sequence[tuple[Evidence, Result]], machines: Iterable[Machine | None]
    ) -> Finding:
        """`reported` are the results of the tests under it, and `machines` those of all reports."""
        skip = use.skip

        def applies(machine: Machine | None) -> bool | None:
            return skip.applies(flags_of(machine.known_facts() if machine else {}, {}), needs=False)

        seen: dict[str, list[Execution]] = {test.id: [] for test in (*use.tests, *use.unselected)}
        for evidence, result in reported:
            if (executions := self.executions_without(skip, evidence, result)) is not None:
                seen.setdefault(result.id, []).extend(executions)
        if any(seen.values()) and not skip.unliftable:
            why = "no report has an execution of it without the skip"
            tried = [Tried(test_id, each, why) for test_id, each in seen.items()]
            return self._finding(use, tried, use.gaps)
        outcomes = set(map(applies, machines))
        if True in outcomes or (skip.unliftable and None in outcomes):
            return _untried(
                use, _why_not(use) if skip.unliftable else "no report has its tests without the skip"
            )
        if None in outcomes:
            return _untried(use, f"cannot tell whether {skip.condition} held where the reports were made")
        return _untried(use, f"no report is from where it applies ({skip.condition})", applies=False)

    def executions_without(
        self, skip: SourceSkip, report: Evidence, result: Result
    ) -> list[Execution] | None:
        """Those in which a test ran without the skip. None where the report says nothing of the skip."""
        executions = executions_of(result, report.machine, foreign=report.is_foreign)
        facts = report.machine.known_facts() if report.machine else {}
        there = skip.applies(flags_of(facts, {}), needs=False)
        # A run lifts a skip that may apply; it is certain only where the machine or a variable said so.
        if skip.key in result.lifted and (there is not None or self.trust_this_machine):
            return executions
        if there and skip.action == "skip":
            # Where it applies, a test that did not skip was run without it.
            return [each for each in executions if each.outcome != "skipped"]
        return None

    def _bar(self, skip: SourceSkip) -> RunsNeeded:
        return RunsNeeded.of(flaky=skip.is_for_flakiness, repeat=self.repeat)

    def _finding(self, use: SkipUse, tried: Sequence[Tried], gaps: Sequence[str]) -> Finding:
        bar = self._bar(use.skip)
        verdict, detail = combine(tried, gaps, bar, trust=self.trust_this_machine)
        by_machine: dict[Machine, dict[str, list[Execution]]] = defaultdict(lambda: defaultdict(list))
        for test in tried:
            for each in test.executions:
                if each.machine:
                    by_machine[each.machine][test.id].append(each)
        outcomes = {
            machine: {each.outcome for seen in tests.values() for each in seen}
            for machine, tests in by_machine.items()
        }
        failed = [machine for machine in by_machine if "failed" in outcomes[machine]]
        # Passes add up across machines, but one that stands against a failure must clear the bar by itself.
        passed = [
            machine
            for machine, tests in by_machine.items()
            if len(tests) == len(tried)
            and (self.trust_this_machine or not machine.virtual_gpus)
            and (verdict == "fixed" or (failed and all(map(bar.is_fixed_by, tests.values()))))
        ]
        missing, narrower = cover(use.skip, passed, failed, self.fleet)
        finding = replace(_untried(use, detail), verdict=verdict, tests=judge_each(tried, bar))
        finding = replace(finding, suggestion=None if gaps else narrower)
        if verdict != "fixed" or self.trust_this_machine:
            return finding
        if missing:
            return replace(finding, kept_because=f"{missing}; {_OVERRIDE}")
        unseen = [node for node in use.absent if not any(test.id.startswith(node) for test in tried)]
        if unseen:
            return replace(
                finding, kept_because=f"{unseen[0]} is under it too, and was not collected; {_OVERRIDE}"
            )
        if not use.is_traced:
            return replace(finding, kept_because=f"no test under it is collected here; {_OVERRIDE}")
        if use.is_generated and not use.skip.device and all(machine.platform == "cpu" for machine in passed):
            return replace(finding, kept_because=f"its tests for GPUs are generated only there; {_OVERRIDE}")
        return finding


def with_expected_failures(findings: Sequence[Finding]) -> list[Finding]:
    """A test has passed without any of its skips. Under an expected failure that stays, a pass may fail."""
    staying = (each for each in findings if each.entry.action == "xfail" and not each.removable)
    expected = {test.id: each.place for each in staying for test in each.tests}
    checked = []
    for finding in findings:
        shared = next((test.id for test in finding.tests if test.id in expected), None)
        if shared and finding.removable:
            why = f"{shared} would pass under the expected failure at {expected[shared]}, which stays"
            finding = replace(finding, kept_because=why)
        checked.append(finding)
    return checked if checked == list(findings) else with_expected_failures(checked)


def _why_not(use: SkipUse) -> str:
    if use.skip.unliftable:
        return f"cannot be lifted: {use.skip.unliftable}"
    return next(iter(use.untried), "no test under it is collected here")


def _untried(use: SkipUse, detail: str, *, applies: bool = True) -> Finding:
    skip = use.skip
    listed = ListedTest(_pattern(use), skip.line)
    reason = f"{skip.label}: {why}" if (why := skip.reason or skip.comment) else skip.label
    action: Action = "xfail" if skip.action == "xfail" else "skip"
    entry = Entry(reason, (listed,), skip.path, skip.line, action, issue=skip.issue)
    return Finding(entry, listed, "unchecked", detail, skip=skip, applies=applies)


def _pattern(use: SkipUse) -> str:
    """The test that it covers if there is one, else what it stands on."""
    skip, nodes = use.skip, {test.node for test in use.tests}
    functions = {node.partition("[")[0] for node in nodes} or set(use.written)
    if len(functions) == 1 and skip.level not in ("class", "module"):
        return (nodes if len(nodes) == 1 and skip.level == "parameter" else functions).pop()
    own = (test.source.file for test in use.tests if test.source.path.resolve() == skip.path)
    return skip.pattern or skip.written_as(next(own, shown(skip.path)))[0]
