"""Why a test does not pass on a machine, whose it is, and what the team has noted about it."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import Literal, NamedTuple, get_args

from disttest.core.accelerators import platforms
from disttest.core.machine import Machine
from disttest.core.skip_reasons import Reading, read_reason
from disttest.core.skiplists import Entry, applies, holds_on
from disttest.report.describe import headline
from disttest.track.checkout import Checkout, EarlyReturn, Facts
from disttest.track.gap_notes import GapNote
from disttest.track.table import Case, Scope, Test

Cause = Literal["unexplained", "hardware", "explained"]
CAUSES: tuple[Cause, ...] = get_args(Cause)

TestsByScope = Iterable[tuple[Scope, Collection[str]]]

# An unmet `requires` may as well be about the version of torch, which is no matter of hardware.
_HARDWARE_FACT = re.compile(r"\b(?:gpus?|sm|arch|gpu_name|gpu_memory_gb|bf16|fp8|platform)\b", re.IGNORECASE)


class Explanation(NamedTuple):
    """All that is known about a test that does not pass. `COLUMNS` has a column for each field."""

    cause: Cause
    reason: str
    issue: str | None = None
    entry: str | None = None
    """The skiplist entry's `file:line`."""
    in_source: bool = False
    """An unexplained skip that the test's own code makes for a platform, such as `skipIfRocm`."""
    place: str | None = None
    """The `file:line` of the skip in the source, where this checkout has it."""
    owner: str | None = None
    owner_source: str | None = None
    note: str | None = None
    category: str | None = None
    assignee: str | None = None
    never_applies: bool = False


AMBIGUOUS = Explanation("unexplained", "ambiguous: several tests could be this one")


class Column(NamedTuple):
    """How a field of `Explanation` shows in the JSON, CSV and HTML of `parity` and of the history."""

    key: str
    """Its name in JSON and CSV."""
    title: str
    """Its name for a reader."""
    page: Literal["", "detail", "filter"] = "detail"
    """A page lists a `detail` when a test is opened. It also shows a `filter` in the row, and filters by it.

    Empty where the page draws the column in a way of its own.
    """


COLUMNS = (
    Column("cause", "cause", page=""),
    Column("reason", "reason", page=""),
    Column("issue", "issue"),
    Column("entry", "skiplist entry"),
    Column("in_source", "skipped in the source", page=""),
    Column("place", "skipped at"),
    Column("owner", "owner", page="filter"),
    Column("owner_source", "source of the owner", page=""),
    Column("note", "note"),
    Column("category", "category", page="filter"),
    Column("assignee", "assignee", page="filter"),
    Column("never_applies", "never applies", page=""),
)


def tags_of(why: Explanation) -> tuple[str, ...]:
    """A gap's words on a page: its cause, and then what holds beside the cause."""
    return why.cause, *["in source"] * why.in_source, *["never applies"] * why.never_applies


def csv_header(released: Sequence[str]) -> list[str]:
    """New columns come last, since scripts may count on the places of the released ones."""
    return [*released, *(column.key for column in COLUMNS if column.key not in released)]


def filter_columns() -> list[Column]:
    return [column for column in COLUMNS if column.page == "filter"]


def details_of(why: Explanation) -> list[tuple[str, object]]:
    """The titles and values that a page lists when a test is opened."""
    return [(column.title, getattr(why, column.key)) for column in COLUMNS if column.page]


def count_causes(explanations: Iterable[Explanation]) -> dict[Cause, int]:
    counts = Counter(why.cause for why in explanations)
    return {cause: counts[cause] for cause in CAUSES}


def facts_of(machine: Machine | None, label: str) -> Facts:
    """Where the machine is unknown, a label such as `rocm` still gives its platform."""
    if machine:
        return machine.facts()
    return {"platform": label.lower()} if label.lower() in platforms() else {}


class Explainer:
    """Looks up one machine's tests in a checkout. A test is given as its own report spells it."""

    def __init__(self, checkout: Checkout, facts: Facts, guessed: Collection[str] = ()) -> None:
        """`guessed` are the files whose paths start from an unknown folder, as in `Report.guessed`."""
        self._checkout, self._facts, self._guessed = checkout, facts, guessed
        self._spellings = cache(self._from_any_root)
        self._from_message = cache(lambda outcome, message: from_report(Case(outcome, 0.0, message), facts))

    def explain(self, test: Test, case: Case | None, reference_scope: Scope | None = None) -> Explanation:
        """`case` is None for a test that is absent. Owners and notes may use the reference's spelling."""
        if case is None or case.result:
            why = from_report(case, self._facts)
        else:
            why = self._from_message(case.outcome, case.message)
        if case and case.outcome == "skipped":
            why = self._with_place(why, test)
        entry = self.entry(test)
        if entry and why.cause != "explained":
            line = f"{entry.path.name}:{entry.line}"
            why = Explanation("explained", entry.reason, entry.issue or why.issue, line, place=why.place)
        # The run recorded its entry's owner, for reports that are read without the skiplists.
        entry_owner = (entry and entry.owner) or (case.result.owner if case and case.result else None)
        return self.with_owner_and_note(why, test, reference_scope, entry_owner)

    def with_owner_and_note(
        self, why: Explanation, test: Test, reference_scope: Scope | None, entry_owner: str | None = None
    ) -> Explanation:
        owners = self._checkout.owners
        if owner := owners.of((reference_scope or test[0]).file, entry_owner) or owners.of(test[0].file):
            why = why._replace(owner=str(owner), owner_source=owner.source)
        if note := self.note(test, reference_scope):
            why = why._replace(**note._replace(issue=why.issue or note.issue)._asdict())
        return why._replace(cause="explained", in_source=False) if why.never_applies else why

    def entry(self, test: Test, *, lenient: bool = False) -> Entry | None:
        """With `lenient`, each fact that is not known is taken to be as an entry needs it."""
        if not (skiplists := self._checkout.skiplists):
            return None
        # Whoever names a list vouches for the facts that the report leaves open.
        lenient = lenient or self._checkout.has_named_lists
        scope, name = test
        facts = {**self._facts, **dict(scope.variant)}
        entries = (entry for each in self._spellings(scope) for entry, _ in skiplists.all(each.id(name)))
        return next(
            (e for e in entries if (holds_on(e, facts, facts) if lenient else applies(e, facts))), None
        )

    def note(self, test: Test, reference_scope: Scope | None = None) -> GapNote | None:
        if not (notes := self._checkout.notes).tests:
            return None
        scope, name = test
        facts = {**self._facts, **dict(scope.variant)}
        scopes = dict.fromkeys((*self._spellings(scope), *self._spellings(reference_scope or scope)))
        return next(filter(None, (notes.find(each.id(name), facts) for each in scopes)), None)

    def never_applying(self, tests: TestsByScope) -> Iterator[Test]:
        """Those that are marked as never applying."""
        for scope, names in tests:
            if any(self._checkout.notes.may_mark(each.file) for each in self._spellings(scope)):
                notes = ((name, self.note((scope, name))) for name in names)
                yield from ((scope, name) for name, note in notes if note and note.never_applies)

    def early_returns(
        self, tests: TestsByScope, reference: Facts, own_test: Callable[[Test], Test] = lambda test: test
    ) -> Iterator[tuple[Test, EarlyReturn]]:
        """Those whose pass may count as a skip. `own_test` is for tests given in another's spelling."""
        checkout = self._checkout
        for scope, names in tests:
            path = names and checkout.python_file(own_test((scope, next(iter(names))))[0].file)
            if not (path and checkout.source.may_return_early(path)):
                continue
            for test in ((scope, name) for name in names):
                if found := checkout.source.early_return(path, own_test(test), self._facts, reference):
                    yield test, found

    def _with_place(self, why: Explanation, test: Test) -> Explanation:
        path = self._checkout.python_file(test[0].file)
        line = path and self._checkout.source.skip_line(path, test, why.reason, self._facts)
        if not line:
            return why
        in_source = why.in_source or (why.cause == "unexplained" and not line.is_need)
        return why._replace(place=line.place, issue=why.issue or line.issue, in_source=in_source)

    def _from_any_root(self, scope: Scope) -> list[Scope]:
        """The project's files count paths from a suite's root, which lies below a report's unknown one."""
        folders = scope.file.split("/")
        cuts = len(folders) if scope.file in self._guessed or scope.file.startswith("/") else 1
        return [scope._replace(file="/".join(folders[cut:])) for cut in range(cuts)]


def from_report(case: Case | None, facts: Facts) -> Explanation:
    """What the report itself says about a test that did not pass."""
    if case is None:
        return Explanation("unexplained", "not in the report")
    result = case.result
    reason = headline(case.message) or f"{case.outcome.replace('_', ' ')}, with no message"
    listed = result is not None and (result.skip_source == "skiplist" or result.action in ("xfail", "flaky"))
    if result and listed and case.outcome != "not_run":
        return Explanation("explained", result.reason or reason, result.issue, result.entry)
    if case.outcome != "skipped":
        return Explanation("unexplained", reason)
    reading = read_reason(case.message)
    if reading.topic == "disabled":
        return Explanation("explained", "disabled by an issue", reading.issue)
    if result and result.skip_source == "requirement":
        return Explanation("hardware" if _HARDWARE_FACT.search(reason) else "unexplained", reason)
    cause: Cause = "hardware" if _lacks_hardware(reading, facts) else "unexplained"
    return Explanation(cause, reason, reading.issue, in_source=reading.topic == "platform")


def _lacks_hardware(reading: Reading, facts: Facts) -> bool:
    """False where the machine has what the message asks for: then something hid it, which is unexplained."""
    need, gpus = reading.need, facts.get("gpus")
    if reading.topic == "gpu_count" and need:
        return gpus is None or not need.holds(facts)
    if reading.topic == "feature" and need:
        # A ROCm machine has no SM level to lack: there, such a skip is a gap of the port.
        return all(facts.get(key) is not None for key in need.keys()) and not need.holds(facts)  # noqa: SIM118
    return reading.topic == "few_gpus" or (reading.topic == "no_gpu" and not gpus)
