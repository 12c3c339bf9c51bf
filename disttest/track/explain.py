"""Why a test does not pass on a machine, whose it is, and what the team has noted about it."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

from disttest.core.accelerators import platforms
from disttest.core.result import Rerun, starts_of
from disttest.core.skip_reasons import Reading, read_reason
from disttest.core.skiplists import Entry, applies, holds_on
from disttest.hardware.machine import Machine
from disttest.report.describe import headline
from disttest.track.checkout import Checkout, Facts
from disttest.track.join import Join
from disttest.track.table import Case, Scope, Test

GapCause = Literal["unexplained", "hardware", "explained"]


# An unmet `requires` may as well be about the version of torch, which is no matter of hardware.
_HARDWARE_FACT = re.compile(r"\b(?:gpus?|sm|arch|gpu_name|gpu_memory_gb|bf16|fp8|platform)\b", re.IGNORECASE)


class Explanation(NamedTuple):
    """All that is known about a test that does not pass. `COLUMNS` has a column for each field."""

    cause: GapCause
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
    """The test makes no sense on the platform, so a second percentage leaves it out."""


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


def platform_in(name: str) -> str | None:
    """That of a label or a report's path: `rocm`, `rocm-mi300`, `rocm-0105.xml` or `rocm/0105.xml`.

    A file that is named for nothing else decides. Otherwise exactly one platform must be among the words.
    """
    stem = PurePath(name).name.partition(".")[0].lower()
    named = set(platforms()).intersection(
        [stem] if stem in platforms() else re.findall(r"[a-z]+", name.lower())
    )
    return named.pop() if len(named) == 1 else None


def platform_of_path(path: PurePath) -> str | None:
    """Folders above the nearest may be named for anything."""
    return platform_in("/".join(path.parts[-2:]))


def facts_of(machine: Machine | None, label: str) -> Facts:
    """Where the machine is unknown, a label such as `rocm` still gives its platform."""
    if machine:
        return machine.facts()
    return {"platform": platform} if (platform := platform_in(label)) else {}


class Explainer:
    """Looks up one machine's tests in a checkout. With a join, tests are in its reference's spelling."""

    def __init__(
        self,
        checkout: Checkout,
        facts: Facts,
        guessed: Collection[str] = (),
        joined: Join | None = None,
        reruns: Iterable[Rerun] = (),
    ) -> None:
        """`guessed` are the files whose paths start from an unknown folder, as in `Report.guessed`.

        `reruns` are those of the machine's runs, which tell where their ids start.
        """
        self._path_of = cache(partial(checkout.path_of, starts=starts_of(reruns)))
        self._checkout, self._facts, self._guessed = checkout, facts, guessed
        self._joined = Join({}, {}) if joined is None else joined
        self._spellings = cache(self._from_any_root)
        self._from_message = cache(lambda outcome, message: from_report(Case(outcome, 0.0, message), facts))

    def explain(self, test: Test, case: Case | None) -> Explanation:
        """`case` is None for a test that is absent. Owners and notes may use either side's spelling."""
        own, owners, entry_owner = self._joined.own_test(test), self._checkout.owners, None
        if test in self._joined.unsure:
            why = Explanation("unexplained", "ambiguous: several tests could be this one")
        else:
            why, entry_owner = self._cause(own, case)
        if owner := owners.of(test[0].file, entry_owner) or owners.of(own[0].file):
            why = why._replace(owner=str(owner), owner_source=owner.source)
        if note := self._note(own, test[0]):
            why = why._replace(**{**note, "issue": why.issue or note.get("issue")})
        return why._replace(cause="explained", in_source=False) if why.never_applies else why

    def _cause(self, own: Test, case: Case | None) -> tuple[Explanation, str | None]:
        """What the report, the source and the skiplists say, and the owner of the test's entry."""
        if (result := case and case.result) or case is None:
            why = from_report(case, self._facts)
        else:
            why = self._from_message(case.outcome, case.message)
        path = self._path_of(own[0].file) if case and case.outcome == "skipped" else None
        if (
            path
            and path.suffix == ".py"
            and (line := self._checkout.source.skip_line(path, own, why.reason, self._facts))
        ):
            in_source = why.in_source or (why.cause == "unexplained" and not line.is_need)
            why = why._replace(place=line.place, issue=why.issue or line.issue, in_source=in_source)
        if (entry := self.entry(own)) and why.cause != "explained":
            place = f"{entry.path.name}:{entry.line}"
            why = Explanation("explained", entry.reason, entry.issue or why.issue, place, place=why.place)
        # The run recorded its entry's owner, for reports that are read without the skiplists.
        return why, (entry and entry.owner) or (result.owner if result else None)

    def entry(self, own: Test, *, lenient: bool = False) -> Entry | None:
        """For a test in its own spelling. With `lenient`, each unknown fact is as an entry needs it."""
        if not (skiplists := self._checkout.skiplists):
            return None
        # Whoever names a list vouches for the facts that the report leaves open.
        lenient = lenient or self._checkout.has_named_lists
        scope, name = own
        facts = {**self._facts, **dict(scope.variant)}
        path = self._path_of(scope.file)
        found = (entry for each in self._spellings(scope) for entry, _ in skiplists.all(each.id(name), path))
        return next((e for e in found if (holds_on(e, facts, facts) if lenient else applies(e, facts))), None)

    def id_to_list(self, own: Test) -> str:
        """The test's id for a new entry, which must apply from any folder."""
        scope, name = own
        path = self._path_of(scope.file)
        file = self._checkout.roots.name_to_list(path, scope.file) if path else scope.file
        return scope._replace(file=file).id(name)

    def _note(self, own: Test, reference_scope: Scope) -> Mapping[str, Any]:
        if not (notes := self._checkout.notes).tests:
            return {}
        scope, name = own
        facts = {**self._facts, **dict(scope.variant)}
        scopes = dict.fromkeys((*self._spellings(scope), *self._spellings(reference_scope)))
        path = self._path_of(scope.file)
        return next(filter(None, (notes.find(each.id(name), facts, path) for each in scopes)), {})

    def never_applying(self, tests: Mapping[Scope, Collection[str]]) -> Iterator[Test]:
        """Those that are marked as never applying."""
        for scope, names in tests.items() if self._checkout.notes.tests else ():
            own = self._joined.scopes.get(scope, scope)
            files = [each.file for each in (*self._spellings(scope), *self._spellings(own))]
            files += self._checkout.roots.names_of(path) if (path := self._path_of(own.file)) else ()
            if any(map(self._checkout.notes.may_mark, files)):
                for test in ((scope, name) for name in names):
                    if self._note(self._joined.own_test(test), scope).get("never_applies"):
                        yield test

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
    cause: GapCause = "hardware" if _lacks_hardware(reading, facts) else "unexplained"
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
