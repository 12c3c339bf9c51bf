"""What changed since an earlier `parity --format json`, and what that output keeps for the purpose."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from disttest.core.errors import InputError
from disttest.core.files import read_text
from disttest.core.ids import with_variant
from disttest.report.journal import from_json
from disttest.report.json_output import JSON_VERSION
from disttest.track.join import Join
from disttest.track.parity.gaps import CHANGES, Candidate, GapChanges, Parity
from disttest.track.table import Case, Records, Scope, Table, Test, locate, passes

MAX_BYTES = 512 * 2**20

_NOT_PASSED = Case("not_run")


class OtherTests(TypedDict):
    """Tests of one class that were no gap. Each id is `prefix + name + suffix`, to keep the file small."""

    passed: bool
    """On the candidate."""
    prefix: str
    suffix: str
    names: list[str]


@dataclass(frozen=True)
class _EarlierTest:
    id: str
    status: str = ""
    candidate_id: str = ""


@dataclass
class _EarlierCandidate:
    label: str
    parity: float | None
    gaps: list[_EarlierTest]
    others: list[OtherTests] | None = None
    """None in the output of version 0.1.0, where the fields below name only a few of those tests."""
    ahead: list[str] = field(default_factory=list)
    flaky: list[str] = field(default_factory=list)
    slower: list[_EarlierTest] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not 0 <= (self.parity or 0) <= 100:
            raise ValueError("`parity` is no percentage")


@dataclass
class EarlierParity:
    version: int
    candidates: list[_EarlierCandidate]
    nowhere: list[str] = field(default_factory=list)


def other_tests(joined: Join) -> Iterator[OtherTests]:
    """For a later comparison, which has to know what passed and what existed."""
    for table, own in ((joined.reference, joined.table), (joined.rest, joined.rest)):
        for scope, tests in table.items():
            here = own.get(scope, {})
            # Most records are plain passes, which need no call.
            passed = [name for name, record in here.items() if type(record) is float or passes(record)]
            failed = (name for name, each in tests.items() if type(each) is not float and not passes(each))
            neither = [name for name in failed if not passes(here.get(name))]
            prefix, suffix = scope.node and f"{scope.node}::", with_variant("", scope.variant)
            for names in filter(None, (passed, neither)):
                yield OtherTests(passed=names is passed, prefix=prefix, suffix=suffix, names=names)


def read_previous(path: Path) -> EarlierParity:
    problem = "not the output of `disttest parity --format json`"
    try:
        match data := json.loads(read_text(path, MAX_BYTES)):
            case {"version": int(version)} if version > JSON_VERSION:
                raise InputError(f"{path} has parity format {version}; upgrade disttest")
        return from_json(data, EarlierParity)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: {problem}: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {problem}: {error}") from None


def note_changes(previous: EarlierParity, parity: Parity) -> None:
    """A lone candidate needs no equal label, since labels come from file names that hold dates."""
    for earlier in previous.candidates:
        for candidate in parity.candidates:
            if earlier.label == candidate.label or len(previous.candidates) == len(parity.candidates) == 1:
                candidate.changes = _changes(earlier, previous.nowhere, candidate)


def _changes(earlier: _EarlierCandidate, nowhere: Sequence[str], candidate: Candidate) -> GapChanges:
    """Compares the candidate with its own past, which stands as the reference."""
    joined, earlier_gaps = _join_with_past(earlier, nowhere, candidate.joined)
    # Tests whose names differ only in an address cannot be told apart. If all were gaps, nothing changed.
    ids = {gap.id for gap in earlier.gaps}
    alike = (doubt for doubt in joined.ambiguities if ids.issuperset(doubt.references))
    unchanged = {test for ours, theirs in alike for test in (*ours, *theirs)}
    doubtful = {test for doubt in joined.ambiguities for test in doubt.candidates}

    changes = GapChanges(earlier.parity, {word: [] for word in CHANGES}, {})
    gaps, past = {gap.test for gap in candidate.gaps}, {}
    for then, now, before in joined.differences():
        test, old = joined.origin(*then), earlier_gaps.get(then)
        if test in gaps and None not in (now, before):
            past[test] = "regressed" if passes(before) else "newly counted", old
        elif old and old.id not in unchanged:
            changes.tests["closed" if passes(now) else "dropped"].append(old.id)
    for gap in (gap for gap in candidate.gaps if gap.id not in unchanged):
        is_new = earlier.others is not None and gap.id not in doubtful
        word, old = past.get(gap.test, ("new" if is_new else "opened", None))
        if old is None:
            changes.tests[word].append(gap.id)
        elif old.status not in (gap.status, ""):
            changes.tests["changed"].append(gap.id)
            changes.was[gap.id] = old.status
    return changes


def _join_with_past(
    earlier: _EarlierCandidate, nowhere: Sequence[str], joined: Join
) -> tuple[Join, dict[Test, _EarlierTest]]:
    """The candidate's results on every test of both comparisons, and its earlier gaps among them.

    A test that the reference lacks has the candidate's spelling. So that one which has since joined or left
    the reference is found, every class that the reference has now is spelled as there.
    """
    spelling = {own: scope for scope, own in joined.scopes.items() if own not in joined.reference}
    now: Table = {scope: dict.fromkeys(tests, _NOT_PASSED) for scope, tests in joined.reference.items()}
    before: Table = {}

    def tests_in(table: Table, scope: Scope) -> Records:
        return table.setdefault(spelling.get(scope, scope), {})

    for scope, tests in (*joined.table.items(), *joined.rest.items()):
        tests_in(now, scope).update(tests)
    for group in earlier.others or ():
        scope, _ = locate(f"{group['prefix']}x{group['suffix']}")
        tests_in(before, scope).update(dict.fromkeys(group["names"], 0.0 if group["passed"] else _NOT_PASSED))
    if earlier.others is None:
        for scope, name in map(locate, (*earlier.ahead, *earlier.flaky, *(t.id for t in earlier.slower))):
            tests_in(before, scope)[name] = 0.0
        for scope, name in map(locate, nowhere):
            tests_in(before, scope)[name] = _NOT_PASSED
    gaps = {}
    for gap in earlier.gaps:
        test, own = locate(gap.id), locate(gap.candidate_id or gap.id)
        scope, name = own if test[0] not in now and own[0] in now else test
        tests_in(before, scope)[name] = _NOT_PASSED
        gaps[spelling.get(scope, scope), name] = gap
    return Join(now, before), gaps
