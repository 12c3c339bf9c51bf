"""The table of results that every comparison works on, and the rules that make repeats one result.

It is compact enough for a million tests: ids share their scopes, and a plain pass is just a number.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple, TypeVar

from disttest.core.ids import Variant, split_id, with_variant
from disttest.core.result import Attempt, Outcome, Result

PASSING = ("passed", "flaky", "xpassed")
NOT_EXECUTED = ("skipped", "not_run")
_WORST_FIRST = ("failed", "xpassed", "not_run", "flaky", "xfailed", "passed", "skipped")

_Item = TypeVar("_Item")


class Scope(NamedTuple):
    """All of an id but the test's name."""

    file: str
    """Empty where the report does not say."""
    classes: tuple[str, ...]
    variant: Variant = ()

    def id(self, name: str) -> str:
        return with_variant("::".join(filter(None, (self.file, *self.classes, name))), self.variant)

    @property
    def node(self) -> str:
        """The id of its class or file, without the variant."""
        return "::".join(filter(None, (self.file, *self.classes)))

    @property
    def shown_file(self) -> str:
        """Where a report names no files, its outermost classes stand in."""
        return self.file or (self.classes[0] if self.classes else "(no file)")

    def steps(self) -> tuple[str, ...]:
        """Folders, module and classes as one sequence, which is the same however the producer divided it."""
        dotted = ".".join((self.file.removesuffix(".py"), *self.classes))
        return tuple(filter(None, dotted.replace("/", ".").replace("::", ".").split(".")))

    def holds(self, other: "Scope") -> bool:
        """Whether the result of this whole file stands for the other's tests."""
        if _module(self.file) != _module(other.file):
            return False
        return all(dict(other.variant).get(key, value) == value for key, value in self.variant)


@cache
def _module(file: str) -> str:
    """PyTorch's reports differ by a leading `test/`, according to where pytest was started."""
    return file.removesuffix(".py").replace("/", ".").removeprefix("test.")


Test = tuple[Scope, str]
"""A scope and a name."""

STAND_INS = Scope("", ("disttest",))
"""The scope of `stand_in`, the error for tests whose ids nobody knows."""


class Case(NamedTuple):
    """The result of a test that did not simply pass, or whose details were asked for."""

    outcome: Outcome
    duration: float = 0.0
    """In seconds, of one execution."""
    message: str = ""
    attempts: tuple[Attempt, ...] = ()
    """Empty where the fields above say it all, or details were not asked for."""
    result: Result | None = None
    """Set where disttest wrote the report."""

    @property
    def fails_run(self) -> bool:
        return self.result.fails_run if self.result else self.outcome in ("failed", "xpassed", "not_run")


Record = Case | float
"""A plain pass is just its duration."""

Records = dict[str, Record]
Table = dict[Scope, Records]
"""By scope and name. The name is empty where a whole file failed to import or was skipped."""


def id_of(test: Test) -> str:
    return test[0].id(test[1])


def count_tests(table: Table) -> int:
    return sum(map(len, table.values()))


def records_in(table: Table) -> Iterator[tuple[Test, Record]]:
    return (((scope, name), record) for scope, tests in table.items() for name, record in tests.items())


def outcome_of(record: Record | None) -> Outcome | None:
    return record.outcome if isinstance(record, Case) else None if record is None else "passed"


def message_of(record: Record | None) -> str:
    return record.message if isinstance(record, Case) else ""


def passes(record: Record | None) -> bool:
    return outcome_of(record) in PASSING


def is_executed(record: Record | None) -> bool:
    return record is not None and outcome_of(record) not in NOT_EXECUTED


def as_case(record: Record) -> Case:
    return record if isinstance(record, Case) else Case("passed", record)


def locate(test_id: str) -> Test:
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


def grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    """The largest group first."""
    groups: dict[Hashable, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return sorted(groups.values(), key=len, reverse=True)


def add(tests: dict[str, Record], name: str, record: Record, *, as_retry: bool = False) -> None:
    earlier = tests.get(name)
    tests[name] = record if earlier is None else (retried if as_retry else worse)(earlier, record)


def badness(case: Case) -> tuple[bool, int]:
    """A key by which the worst result is the greatest."""
    return case.fails_run, -_WORST_FIRST.index(case.outcome)


def worse(one: Record, another: Record) -> Case:
    """The worse of two results of one test that are no retries. Of two failures, both errors are kept."""
    worst, other = sorted(map(as_case, (one, another)), key=badness, reverse=True)
    if worst == other or worst.outcome != other.outcome or worst.outcome not in ("failed", "flaky"):
        return worst
    if result := worst.result:
        attempts = result.attempts + result_of(result.id, other).attempts
        return worst._replace(result=replace(result, attempts=attempts))
    return worst._replace(attempts=_recent(_attempts(worst) + _attempts(other)))


def retried(first: Record, retry: Record) -> Case:
    """A retry stands in for a test that was not run, and by passing makes a failure flaky."""
    earlier, later = as_case(first), as_case(retry)
    if earlier.outcome == "not_run":
        return later
    if earlier.outcome not in ("failed", "flaky") or later.outcome not in ("passed", "flaky"):
        return worse(earlier, later)
    if later.fails_run or earlier == later:
        return later
    if known := later.result or earlier.result:
        attempts = result_of(known.id, earlier).attempts + (last := result_of(known.id, later)).attempts
        return as_case(record_of(replace(last, outcome="flaky", attempts=attempts, tolerated=True)))
    return Case("flaky", later.duration, earlier.message, _recent(_attempts(earlier) + _attempts(later)))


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
