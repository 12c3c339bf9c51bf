"""What the project's files say today about the tests of a history: area, owner, entry and note."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from disttest.core.accelerators import platforms
from disttest.core.patterns import Pattern
from disttest.core.skiplists.entries import Entry
from disttest.core.skiplists.match import SkipIndex
from disttest.track.gap_notes import GapNote, GapNotes
from disttest.track.history import columns as stored
from disttest.track.history.areas import areas_of
from disttest.track.history.nights import Array
from disttest.track.history.records import VIRTUAL
from disttest.track.history.states import States
from disttest.track.history.timeline import Tests
from disttest.track.owners import Owners


class Account(NamedTuple):
    """Who answers for a test that does not pass, and what they say. Empty where nobody has said."""

    owner: str = ""
    issue: str = ""
    note: str = ""
    category: str = ""
    assignee: str = ""
    never_applies: bool = False


def facts_of(states: States) -> dict[str, Any]:
    """Those of the label's latest machine. A label such as `rocm` says that much by itself."""
    machines = (part.about.machine for night in reversed(states.nights) for part in night.parts)
    if machine := next(filter(None, machines), None):
        return machine.facts()
    platform = states.label.removesuffix(VIRTUAL).lower()
    return {"platform": platform} if platform in platforms() else {}


@dataclass
class Ownership:
    tests: Tests
    owners: Owners
    skiplists: SkipIndex | None = None
    notes: GapNotes = field(default_factory=GapNotes)
    own_areas: Sequence[tuple[str, Pattern]] = ()

    @cached_property
    def areas(self) -> list[str]:
        """For each scope."""
        return areas_of(self.tests.scopes, self.own_areas)

    @cached_property
    def file_owners(self) -> list[str]:
        """For each scope."""
        return [str(self.owners.of(scope.file) or "") for scope in self.tests.scopes]

    @cached_property
    def scope_of(self) -> list[int]:
        return list(self.tests.scope_of.tolist())

    def _facts(self, test: int, facts: Mapping[str, Any]) -> Mapping[str, Any]:
        variant = self.tests.scopes[self.scope_of[test]].variant
        return {**facts, **dict(variant)} if variant else facts

    def entry(self, test: int, facts: Mapping[str, Any]) -> Entry | None:
        listing = self.skiplists and self.skiplists.find(self.tests.ids[test], self._facts(test, facts))
        return listing[0] if listing else None

    def _note(self, test: int, facts: Mapping[str, Any]) -> GapNote | None:
        return self.notes.find(self.tests.ids[test], self._facts(test, facts)) if self.notes.tests else None

    def account(self, test: int, facts: Mapping[str, Any], then: stored.Note) -> Account:
        """`then` has what the entry said at the time of the run, for a history that is read elsewhere."""
        entry, note = self.entry(test, facts), self._note(test, facts)
        owner = (entry.owner if entry else then.owner) or self.file_owners[self.scope_of[test]]
        issue = (note and note.issue) or (entry and entry.issue) or then.issue or ""
        if note is None:
            return Account(owner, issue)
        return Account(
            owner, issue, note.note or "", note.category or "", note.assignee or "", note.never_applies
        )

    def never_apply(self, facts: Mapping[str, Any]) -> Array:
        """For each test, whether it is marked so."""
        marked = np.zeros(len(self.tests), bool)
        patterns = [
            Pattern.parse(test.pattern) for test in self.notes.tests if test.fields.get("never_applies")
        ]
        wide = [pattern for pattern in patterns if "::" not in pattern.node or pattern.is_wildcard]
        files = {pattern.file for pattern in patterns}
        for scope, tests in self.tests:
            if scope.file in files or any(pattern.may_cover_file(scope.file) for pattern in wide):
                notes = (self._note(test, facts) for test in tests)
                marked[tests.start : tests.stop] = [note is not None and note.never_applies for note in notes]
        return marked
