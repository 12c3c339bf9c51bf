"""What changed since an earlier `parity --format json`, and what that output keeps for the purpose."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypedDict

from disttest.core.errors import InputError
from disttest.core.files import read_text
from disttest.core.ids import with_variant
from disttest.report.journal import from_json
from disttest.track.compare import GAP_STATUSES, Status, TableDiff
from disttest.track.parity.gaps import Candidate, Parity
from disttest.track.table import Case, Record, Scope, Table, Test, locate, passes

JSON_VERSION = 1
MAX_BYTES = 512 * 2**20

_NOT_PASSED = Case("not_run")


class OtherTests(TypedDict):
    """Tests of one class that were no gap. Each id is `prefix + name + suffix`, to keep the file small."""

    passed: bool
    """On the candidate."""
    prefix: str
    suffix: str
    names: list[str]


class _Named(TypedDict):
    id: str


@dataclass(frozen=True)
class _EarlierGap:
    id: str
    status: str = ""
    candidate_id: str = ""


@dataclass
class EarlierCandidate:
    label: str
    parity: float | None
    gaps: list[_EarlierGap]
    others: list[OtherTests] | None = None
    """None in the output of version 0.1.0, where the fields below name only a few of those tests."""
    ahead: list[str] = field(default_factory=list)
    flaky: list[str] = field(default_factory=list)
    slower: list[_Named] = field(default_factory=list)
    nowhere: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not 0 <= (self.parity or 0) <= 100:
            raise ValueError("`parity` is no percentage")


@dataclass
class _Versioned:
    version: int


@dataclass
class _Output:
    candidates: list[EarlierCandidate]
    nowhere: list[str] = field(default_factory=list)


class Changed(NamedTuple):
    id: str
    was: str
    now: Status


@dataclass
class GapChanges:
    previous_parity: float | None
    opened: list[str] = field(default_factory=list)
    """All of `regressed`, `new` and `newly_counted`, and those of which the earlier report does not say."""
    closed: list[str] = field(default_factory=list)
    """These pass on the candidate now."""
    dropped: list[str] = field(default_factory=list)
    """These still do not, but no longer count: they left the reference, or stopped passing there."""
    regressed: list[str] = field(default_factory=list)
    """These passed on the candidate."""
    new: list[str] = field(default_factory=list)
    """Neither side had these."""
    newly_counted: list[str] = field(default_factory=list)
    """These did not pass on the candidate then either, but the reference has begun to pass them."""
    changed: list[Changed] = field(default_factory=list)
    """A gap then and now, of another status."""

    def words(self) -> dict[str, str]:
        """What happened to each test, in a word or two."""
        kinds = {
            "opened": self.opened,
            "regressed": self.regressed,
            "new": self.new,
            "newly counted": self.newly_counted,
            "closed": self.closed,
            "dropped": self.dropped,
            "changed": [change.id for change in self.changed],
        }
        return {test: word for word, tests in kinds.items() for test in tests}


def other_tests(candidate: Candidate) -> Iterator[OtherTests]:
    """For a later comparison, which has to know what passed and what existed."""
    joined = candidate.joined
    for table, own in ((candidate.diff.reference, joined.table), (joined.rest, joined.rest)):
        for scope, tests in table.items():
            here = own.get(scope, {})
            # Most records are plain passes, which need no call.
            passed = [name for name, record in here.items() if type(record) is float or passes(record)]
            neither = [
                name
                for name, record in tests.items()
                if type(record) is not float and not passes(record) and not passes(here.get(name))
            ]
            prefix, suffix = scope._replace(variant=()).id("?")[:-1], with_variant("", scope.variant)
            for names in filter(None, (passed, neither)):
                yield OtherTests(passed=names is passed, prefix=prefix, suffix=suffix, names=names)


def read_previous(path: Path) -> dict[str, EarlierCandidate]:
    """The earlier candidates, by label."""
    problem = "not the output of `disttest parity --format json`"
    try:
        data = json.loads(read_text(path, MAX_BYTES))
        if (version := from_json(data, _Versioned).version) > JSON_VERSION:
            raise InputError(f"{path} has parity format {version}; upgrade disttest")
        output = from_json(data, _Output)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: {problem}: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {problem}: {error}") from None
    for candidate in output.candidates:
        candidate.nowhere = output.nowhere
    return {candidate.label: candidate for candidate in output.candidates}


def changes_since(previous: Mapping[str, EarlierCandidate], parity: Parity) -> dict[str, GapChanges]:
    """By label. A lone candidate needs no equal label, since labels come from file names that hold dates."""
    candidates = {candidate.side.label: candidate for candidate in parity.candidates}
    if len(previous) == len(candidates) == 1:
        previous = dict(zip(candidates, previous.values(), strict=True))
    return {label: _changes(previous[label], each) for label, each in candidates.items() if label in previous}


def _changes(earlier: EarlierCandidate, candidate: Candidate) -> GapChanges:
    """Compares the candidate with its own past, which stands as the reference."""
    now, before, earlier_gaps = _now_and_before(earlier, candidate)
    diff = TableDiff(now, before)
    # Tests whose names differ only in an address cannot be told apart. If all were gaps, nothing changed.
    ids = {gap.id for gap in earlier.gaps}
    alike = (doubt for doubt in diff.joined.ambiguities if ids.issuperset(doubt.references))
    unchanged = {test for ours, theirs in alike for test in (*ours, *theirs)}
    doubtful = {test for doubt in diff.joined.ambiguities for test in doubt.candidates}

    changes, gaps = GapChanges(earlier.parity), {gap.test for gap in candidate.gaps}
    past = {}
    for difference in diff:
        test, old = diff.joined.origin(*difference.test), earlier_gaps.get(difference.test)
        if test in gaps and None not in (difference.record, difference.reference):
            past[test] = difference.status, old
        elif old and old.id not in unchanged:
            (changes.closed if difference.status == "ahead" else changes.dropped).append(old.id)
    for gap in (gap for gap in candidate.gaps if gap.id not in unchanged):
        status, old = past.get(gap.test, (None, None))
        if old is None:
            changes.opened.append(gap.id)
            if status:
                (changes.regressed if status in GAP_STATUSES else changes.newly_counted).append(gap.id)
            elif earlier.others is not None and gap.id not in doubtful:
                changes.new.append(gap.id)
        elif old.status not in (gap.status, ""):
            changes.changed.append(Changed(gap.id, old.status, gap.status))
    return changes


def _now_and_before(
    earlier: EarlierCandidate, candidate: Candidate
) -> tuple[Table, Table, dict[Test, _EarlierGap]]:
    """The candidate's results on every test of both comparisons, and its earlier gaps among them.

    A test that the reference lacks has the candidate's spelling. So that one which has since joined or left
    the reference is found, every class that the reference has now is spelled as there.
    """
    joined, reference = candidate.joined, candidate.diff.reference
    spelling = {own: scope for scope, own in joined.scopes.items() if own not in reference}
    now: Table = {scope: dict.fromkeys(tests, _NOT_PASSED) for scope, tests in reference.items()}
    before: Table = {}

    def add(table: Table, scope: Scope, tests: Mapping[str, Record]) -> None:
        table.setdefault(spelling.get(scope, scope), {}).update(tests)

    for scope, tests in (*joined.table.items(), *joined.rest.items()):
        add(now, scope, tests)
    for scope, names, passed in _others(earlier):
        add(before, scope, dict.fromkeys(names, 0.0 if passed else _NOT_PASSED))
    gaps = {}
    for gap in earlier.gaps:
        test, own = locate(gap.id), locate(gap.candidate_id or gap.id)
        scope, name = own if test[0] not in now and own[0] in now else test
        add(before, scope, {name: _NOT_PASSED})
        gaps[spelling.get(scope, scope), name] = gap
    return now, before, gaps


def _others(earlier: EarlierCandidate) -> Iterator[tuple[Scope, Sequence[str], bool]]:
    """The tests that were no gap, and whether they passed."""
    for group in earlier.others or ():
        yield locate(f"{group['prefix']}x{group['suffix']}")[0], group["names"], group["passed"]
    if earlier.others is None:
        passed = (*earlier.ahead, *earlier.flaky, *(test["id"] for test in earlier.slower))
        for ids, did_pass in ((passed, True), (earlier.nowhere, False)):
            yield from ((scope, [name], did_pass) for scope, name in map(locate, ids))
