"""Many patterns against many test ids, at a cost for each id that does not grow with the patterns."""

from collections import Counter, deque
from collections.abc import Iterable

from disttest.core.ids import split_variant
from disttest.core.patterns import Pattern, holders, scope_ends
from disttest.core.wildcards import fits_up_to, pieces_of

# Up to this many wildcards, trying each is quicker than scanning the id.
_FEW = 4


class PatternIndex:
    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = [Pattern.parse(text) for text in patterns]
        self._exact: dict[str, list[int]] = {}
        self._pieces: dict[int, list[str]] = {}
        for position, pattern in enumerate(self.patterns):
            pieces = pieces_of(pattern.node)
            if pieces[1:]:
                self._pieces[position] = pieces
            else:
                self._exact.setdefault(pieces[0], []).append(position)
        self._finder = _PieceFinder(self._pieces) if len(self._pieces) > _FEW else None

    def find(self, test_id: str) -> list[int]:
        """The positions of the patterns that cover the test, in order."""
        if not self.patterns:
            return []
        node, variant = split_variant(test_id)
        found: list[int] = []
        if self._exact:
            for holder in holders(node):
                found += self._exact.get(holder, ())
        candidates = self._finder.candidates(test_id) if self._finder else self._pieces
        if candidates:
            ends = (*scope_ends(node), len(test_id))
            found += [p for p in candidates if fits_up_to(self._pieces[p], test_id, ends)]
            found = [p for p in found if not (name := self.patterns[p].pytorch_name) or name.covers(test_id)]
        return sorted(p for p in found if self.patterns[p].covers_variant(variant))

    def covers(self, test_id: str) -> bool:
        return bool(self.find(test_id))


class _PieceFinder:
    """An Aho-Corasick automaton over one literal piece of each wildcard: the piece that fewest share."""

    def __init__(self, wildcards: dict[int, list[str]]) -> None:
        self._next: list[dict[str, int]] = [{}]
        self._found: list[tuple[int, ...]] = [()]
        self._scanned: dict[str, tuple[int, frozenset[int]]] = {}
        shared = Counter(piece for pieces in wildcards.values() for piece in set(pieces))
        for position, pieces in wildcards.items():
            # A short piece, such as `::`, is in most ids however few patterns have it.
            self._insert(min(pieces, key=lambda p: (-min(len(p), 4), shared[p], -len(p))), position)
        self._always, self._found[0] = self._found[0], ()
        self._fallback = [0] * len(self._next)
        self._link()

    def candidates(self, test_id: str) -> set[int]:
        # Neighbouring tests share their file and class, which is most of an id.
        scope, separator, name = test_id.rpartition("::")
        if scope not in self._scanned:
            found = set(self._always)
            self._scanned[scope] = self._scan(scope, 0, found), frozenset(found)
        state, in_scope = self._scanned[scope]
        found = set(in_scope)
        self._scan(separator + name, state, found)
        return found

    def _scan(self, text: str, state: int, found: set[int]) -> int:
        following, fallback, ending = self._next, self._fallback, self._found
        for character in text:
            while state and character not in following[state]:
                state = fallback[state]
            state = following[state].get(character, 0)
            if ending[state]:
                found.update(ending[state])
        return state

    def _insert(self, piece: str, position: int) -> None:
        state = 0
        for character in piece:
            state = self._next[state].setdefault(character, len(self._next))
            if state == len(self._next):
                self._next.append({})
                self._found.append(())
        self._found[state] += (position,)

    def _link(self) -> None:
        queue = deque(self._next[0].values())
        while queue:
            parent = queue.popleft()
            for character, state in self._next[parent].items():
                fallback = self._fallback[parent]
                while fallback and character not in self._next[fallback]:
                    fallback = self._fallback[fallback]
                self._fallback[state] = self._next[fallback].get(character, 0)
                self._found[state] += self._found[self._fallback[state]]
                queue.append(state)
