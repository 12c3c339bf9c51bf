"""Results in the compact form that a million tests need, and the rule that makes reruns one result."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from disttest.model.ids import Variant, split_id, with_variant
from disttest.model.result import Attempt, Outcome, Result

PASSING = ("passed", "flaky", "xpassed")
NOT_EXECUTED = ("skipped", "not_run")


class Scope(NamedTuple):
    """All of an id but the test's name."""

    file: str
    """Empty where the report does not say."""
    classes: tuple[str, ...]
    variant: Variant = ()

    def id(self, name: str) -> str:
        return with_variant("::".join(filter(None, (self.file, *self.classes, name))), self.variant)


class Case(NamedTuple):
    outcome: Outcome
    duration: float = 0.0
    """Of one execution."""
    message: str = ""
    attempts: tuple[Attempt, ...] = ()
    """Empty where the fields above say it all, or details were not asked for."""
    result: Result | None = None
    """Set where disttest wrote the report."""


Record = Case | float
"""A plain pass is just its duration."""

Table = dict[Scope, dict[str, Record]]
"""By scope and name. The name is empty where a whole file failed to import or was skipped."""


def file_of(scope: Scope) -> str:
    """Where a report names no files, its outermost classes stand in."""
    return scope.file or (scope.classes[0] if scope.classes else "(no file)")


def as_case(record: Record) -> Case:
    return record if isinstance(record, Case) else Case("passed", record)


def locate(test_id: str) -> tuple[Scope, str]:
    file, classes, name, variant = split_id(test_id)
    if file.endswith(".py") or "/" in file:
        return Scope(file, classes, variant), name
    # An id that came from another producer's report, which named no file.
    return (Scope("", (file, *classes), variant), name) if name else (Scope("", (), variant), file)


def record_of(result: Result, *, details: bool = True) -> Record:
    last = result.attempts[-1] if result.attempts else Attempt(result.outcome)
    if result.outcome == "passed" and not details:
        return float(last.duration)
    failure = result.failure
    message = (failure and failure.message) or result.reason or last.message
    return Case(result.outcome, last.duration, message, result=result)


def result_of(test_id: str, record: Record) -> Result:
    case = as_case(record)
    if case.result:
        return case.result
    return Result(
        test_id,
        case.outcome,
        attempts=_attempts(case),
        reason=case.message if case.outcome in ("skipped", "xfailed", "xpassed", "not_run") else "",
        skip_source="test" if case.outcome == "skipped" else None,
        # Its own runner reran it, so retries were allowed.
        tolerated=case.outcome == "flaky",
    )


def table_of(results: Iterable[Result], *, details: bool = True) -> Table:
    table: Table = {}
    for result in results:
        scope, name = locate(result.id)
        add(table.setdefault(scope, {}), name, record_of(result, details=details))
    return table


def results_of(table: Table) -> Iterator[Result]:
    for scope, tests in table.items():
        for name, record in tests.items():
            yield result_of(scope.id(name), record)


def add(tests: dict[str, Record], name: str, record: Record) -> None:
    earlier = tests.get(name)
    tests[name] = record if earlier is None else retried(earlier, record)


def retried(earlier: Record, later: Record) -> Record:
    return _combine(as_case(earlier), as_case(later))


def _combine(earlier: Case, later: Case) -> Case:
    """Fail then pass is flaky. Fail then skip is failed, and so is pass then fail (a teardown error)."""
    if earlier.result and earlier.result == later.result:
        return earlier  # One run, given as its folder and as its JUnit file.
    if later.outcome == "not_run":
        return earlier
    if earlier.outcome in NOT_EXECUTED:
        return later
    if later.outcome == "skipped":
        return earlier
    failed_before = earlier.outcome in ("failed", "flaky")
    outcome = "flaky" if failed_before and later.outcome in ("passed", "flaky") else later.outcome
    if known := later.result or earlier.result:
        first, last = result_of(known.id, earlier), result_of(known.id, later)
        if first.fails_run and outcome not in ("failed", "flaky"):
            return earlier
        # Another run is no retry: what failed its own run still fails the merged one.
        tolerated = outcome in ("failed", "flaky") and not (first.fails_run or last.fails_run)
        attempts = first.attempts + last.attempts
        return as_case(record_of(replace(last, outcome=outcome, attempts=attempts, tolerated=tolerated)))
    if earlier.outcome == "failed" and outcome == "xfailed":
        return earlier
    message = earlier.message if failed_before else later.message
    return Case(outcome, later.duration, message, _recent(_attempts(earlier) + _attempts(later)))


def _recent(attempts: tuple[Attempt, ...]) -> tuple[Attempt, ...]:
    """Bounds the cost of a test that a report repeats without end; the first failure always stays."""
    if len(attempts) <= 100:
        return attempts
    first = next((attempt for attempt in attempts[:-99] if attempt.outcome == "failed"), attempts[0])
    return (first, *attempts[-99:])


def _attempts(case: Case) -> tuple[Attempt, ...]:
    if case.attempts or case.outcome == "not_run":
        return case.attempts
    if case.outcome == "flaky":
        return Attempt("failed", message=case.message), Attempt("passed", case.duration)
    return (Attempt(case.outcome, case.duration, message=case.message),)
