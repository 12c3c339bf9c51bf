"""Sort a run's failures by whether a baseline, such as the main branch's last run, had them too."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from disttest.core.ids import SESSION_END
from disttest.core.result import Result, Run
from disttest.report.messages import error_of, signature
from disttest.track.join import Test, join
from disttest.track.read.load import Report
from disttest.track.table import NOT_EXECUTED, Case, as_case, locate, table_of


@dataclass
class Triage:
    new: list[Result] = field(default_factory=list)
    broken: list[Result] = field(default_factory=list)
    """These failed on the baseline too."""
    flaky: list[Result] = field(default_factory=list)
    """These are listed as flaky, or were flaky on the baseline."""
    fixed: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    """The tests that ran on the baseline, and are skipped or absent here."""
    warnings: list[str] = field(default_factory=list)

    def forgive(self, run: Run) -> Run:
        """The run as its exit code sees it."""
        old = {result.id for result in (*self.broken, *self.flaky)}
        results = (replace(result, tolerated=True) if result.id in old else result for result in run.results)
        return replace(run, results=tuple(results))


def triage(run: Run, baseline: Report, guessed: Iterable[str] = ()) -> Triage:
    """`guessed` is the `Report.guessed` of the run, where that was read from JUnit."""
    joined = join(table_of(run.results, details=False), baseline.table, (set(guessed), baseline.guessed), ())
    found = Triage(warnings=[f"baseline: {warning}" for warning in (*baseline.warnings, *baseline.holes())])
    before: dict[Test, Case] = {}
    for scope, tests in baseline.table.items():
        here = joined.table.get(scope, {})
        for name, record in tests.items():
            old, now = as_case(record), here.get(name)
            if now is not None and old.outcome != "passed":
                before[joined.origin(scope, name)] = old
            executed = now is not None and as_case(now).outcome not in NOT_EXECUTED
            # A file that failed to import there, like a session that ended badly, has
            # no result of its own once it is mended.
            if (
                name not in ("", SESSION_END)
                and old.outcome not in NOT_EXECUTED
                and not executed
                and (scope, name) not in joined.unsure
            ):
                found.lost.append(scope.id(name))
    for result in run.results:
        _sort(result, before.get(locate(result.id)), found)

    if joined.ambiguities:
        found.warnings.append(
            f"the join with the baseline is ambiguous for {len(joined.unsure):,} of its tests, such as "
            f"{joined.ambiguities[0].references[0]}; their failures count as new"
        )
    elif run.results and not len(joined) and (baseline.table or not baseline.warnings):
        found.warnings.append("the baseline has none of this run's tests, so every failure is new")
    return found


def _sort(result: Result, old: Case | None, found: Triage) -> None:
    was = old.outcome if old else None
    if result.outcome == "passed" and was == "failed":
        found.fixed.append(result.id)
    elif result.outcome in ("failed", "flaky"):
        listed = result.action == "flaky" or (old and old.result and old.result.action == "flaky")
        if was == "flaky" or listed:
            found.flaky.append(result)
        elif was == "failed" and result.fails_run:
            found.broken.append(result)
        elif result.fails_run:
            found.new.append(result)
    elif result.fails_run:
        # A test that did not run is never forgiven: nobody knows what it would have done.
        (found.broken if result.outcome == was == "xpassed" else found.new).append(result)


def by_error(results: Iterable[Result]) -> list[list[Result]]:
    """Groups that share an error, the largest first."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(signature(error_of(result)), []).append(result)
    return sorted(groups.values(), key=len, reverse=True)
