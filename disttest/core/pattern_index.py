"""Many patterns against many test ids, at a cost for each id that does not grow with the patterns."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import ahocorasick

from disttest.core.ids import split_variant
from disttest.core.patterns import Pattern, holders, scope_ends
from disttest.core.wildcards import fits_up_to, pieces_of


class PatternIndex:
    """Exact patterns are looked up. A wildcard is tried only on ids that have its rarest piece of text."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = [Pattern.parse(text) for text in patterns]
        self._pieces = [pieces_of(pattern.node) for pattern in self.patterns]
        self._exact: dict[str, list[int]] = defaultdict(list)
        by_piece = defaultdict(list)
        sharers = Counter(piece for pieces in self._pieces if pieces[1:] for piece in set(pieces))
        for position, pieces in enumerate(self._pieces):
            if pieces[1:]:
                # A short piece, such as `::`, is in most ids however few patterns have it.
                by_piece[min(pieces, key=lambda p: (-min(len(p), 4), sharers[p], -len(p)))].append(position)
            else:
                self._exact[pieces[0]].append(position)
        self._only_stars = by_piece.pop("", [])
        self._automaton = ahocorasick.Automaton()
        for piece, positions in by_piece.items():
            self._automaton.add_word(piece, positions)
        self._automaton.make_automaton()

    def find(self, test_id: str) -> list[int]:
        """The positions of the patterns that cover the test, in order."""
        if not self.patterns:
            return []
        node, variant = split_variant(test_id)
        found = list(self._only_stars)
        if self._exact:
            for holder in holders(node):
                found += self._exact.get(holder, ())
        if self._automaton and (candidates := {p for _, each in self._automaton.iter(test_id) for p in each}):
            ends = (*scope_ends(node), len(test_id))
            found += [p for p in candidates if fits_up_to(self._pieces[p], test_id, ends)]
            found = [p for p in found if not (name := self.patterns[p].pytorch_name) or name.covers(test_id)]
        return sorted(p for p in found if self.patterns[p].covers_variant(variant))

    def covers(self, test_id: str) -> bool:
        return bool(self.find(test_id))
