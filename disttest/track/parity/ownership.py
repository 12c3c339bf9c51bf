"""Whose each gap is, what the team has noted about it, and which tests will never apply."""

from collections.abc import Iterator, Mapping
from typing import Any

from disttest.track.gap_notes import GapNotes, Note
from disttest.track.join import Test
from disttest.track.owners import Owners
from disttest.track.parity.causes import FindEntry
from disttest.track.parity.compare import Candidate, Comparison, Gap, passes
from disttest.track.table import Case, Scope


def add_ownership(
    comparison: Comparison, owners: Owners, notes: GapNotes, find_entry: FindEntry | None = None
) -> None:
    for candidate in comparison.candidates:
        lookup = _Lookup(candidate, comparison, owners, notes, find_entry)
        candidate.gaps = list(map(lookup.described, candidate.gaps))
        if notes.marks_any:
            candidate.inapplicable_matches = sum(
                bool((note := lookup.note(test)) and note.never_applies) for test in lookup.matches()
            )
        if not candidate.side.facts and any(test.when for test in notes.tests):
            comparison.warnings.append(
                f"the platform of {candidate.side.label} is unknown, so notes for one platform were left "
                "out; name it, as in rocm=report.xml, or give --machine"
            )
    comparison.warnings += owners.warnings


class _Lookup:
    """Finds one candidate's tests in files whose ids start at a suite's root, which a report may not know."""

    def __init__(
        self,
        candidate: Candidate,
        comparison: Comparison,
        owners: Owners,
        notes: GapNotes,
        find_entry: FindEntry | None,
    ) -> None:
        self._candidate = candidate
        self._reference = comparison.reference.report
        self._owners = owners
        self._notes = notes
        self._find_entry = find_entry
        self._scopes: dict[tuple[Scope, Scope], tuple[list[Scope], Mapping[str, Any]]] = {}

    def matches(self) -> Iterator[Test]:
        for scope, tests in self._candidate.joined.table.items():
            expected = self._reference.table[scope]
            yield from ((scope, n) for n, record in tests.items() if passes(record) and passes(expected[n]))

    def described(self, gap: Gap) -> Gap:
        test = gap.scope, gap.name
        note = self.note(test)
        owner = self._owners.of(gap.scope.file, self._entry_owner(gap))
        owner = owner or self._owners.of(self._candidate.joined.origin(*test)[0].file)
        if not (owner or note):
            return gap
        why = gap.why._replace(issue=gap.why.issue or note.issue) if note else gap.why
        if note and note.never_applies:
            why = why._replace(cause="explained", in_source=False)
        return gap._replace(why=why, owner=owner, note=note)

    def note(self, test: Test) -> Note | None:
        if not self._notes.tests:
            return None
        ids, facts = self._ids(test)
        return next(filter(None, (self._notes.find(test_id, facts) for test_id in ids)), None)

    def _entry_owner(self, gap: Gap) -> str | None:
        if gap.why.cause != "explained":
            return None
        record = self._candidate.record(gap)
        if isinstance(record, Case) and record.result and record.result.owner:
            return record.result.owner
        if not self._find_entry:
            return None
        ids, facts = self._ids((gap.scope, gap.name))
        entry = next(filter(None, (self._find_entry(test_id, facts) for test_id in ids)), None)
        return entry.owner if entry else None

    def _ids(self, test: Test) -> tuple[Iterator[str], Mapping[str, Any]]:
        """The ids that a file may use for the test, and the facts that hold for it."""
        own, name = self._candidate.joined.origin(*test)
        if (key := (own, test[0])) not in self._scopes:
            spellings = [each for scope in key for each in self._from_any_root(scope)]
            facts = {**self._candidate.side.facts, **dict(own.variant)}
            self._scopes[key] = list(dict.fromkeys(spellings)), facts
        scopes, known = self._scopes[key]
        return (scope.id(name) for scope in scopes), known

    def _from_any_root(self, scope: Scope) -> list[Scope]:
        guessed = scope.file in self._candidate.side.report.guessed or scope.file in self._reference.guessed
        folders = scope.file.split("/")
        cuts = len(folders) if guessed or scope.file.startswith("/") else 1
        return [scope._replace(file="/".join(folders[cut:])) for cut in range(cuts)]
