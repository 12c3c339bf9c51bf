"""Find each test of one report in another, however their producers spell it.

Scopes are paired in rounds, the surest first: equal ids, the same path from another root, then a class
without a file; within each, equal variants before those that merely do not contradict each other. A test is
joined only where it has exactly one partner in its round. With several it is ambiguous, and joins none.

The one exception is PyTorch's `run_test.py`, which runs the same tests twice, as `init=env` and `init=file`.
A test that has no such key joins both.
"""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from disttest.core.ids import Variant, without_addresses
from disttest.core.text import counted
from disttest.track.compare import SLOWER_SECONDS
from disttest.track.table import Record, Scope, Table, Test, as_case, badness, count_tests, records_in

Guessed = tuple[Collection[str], Collection[str]]
"""The `Report.guessed` of the candidate and of the reference."""

_PASSES = frozenset({("init", "env"), ("init", "file")})
_Pair = tuple[Scope, Scope]
_Steps = tuple[str, ...]
_Place = tuple[str, tuple[str, ...]]


class Ambiguity(NamedTuple):
    """The ids of tests on each side that could be each other."""

    candidates: tuple[str, ...]
    references: tuple[str, ...]


class _Root(NamedTuple):
    """The leading folders that one side has and the other lacks."""

    candidate: _Steps
    reference: _Steps

    def extends(self, other: "_Root") -> bool:
        return all(mine[: len(theirs)] == theirs for mine, theirs in zip(self, other, strict=True))


class Join:
    """A candidate's table set against a reference. The table is used up, since a copy doubles the memory."""

    def __init__(
        self,
        candidate: Table,
        reference: Table,
        guessed: Guessed = ((), ()),
        ignored: Collection[str] = (),
        *,
        has_results: bool = True,
    ) -> None:
        """`ignored` are the keys in which the variants of one test may differ.

        Without `has_results`, the records do not tell which of the candidate's two passes went worse.
        """
        self.reference, self.candidate_size = reference, count_tests(candidate)
        self.table: Table = {}
        """The candidate's records, under the reference's scopes and names."""
        self.rest = candidate
        """The candidate's tests that the reference does not have."""
        self.ambiguities: list[Ambiguity] = []
        self.unsure: set[Test] = set()
        """The reference's tests among the ambiguities."""
        self.scopes: dict[Scope, Scope] = {}
        """The candidate's scope for each joined one of the reference."""
        self._tests: dict[Test, Test] = {}
        """The candidate's spelling of the joined tests for which `scopes` does not give it."""
        rounds: dict[tuple[int, int], list[_Pair]] = defaultdict(list)
        for distance, ours, theirs in _places(candidate, reference, guessed):
            unpaired = [scope for scope in theirs if scope not in candidate]
            for scope in ours:
                for other in unpaired if scope in reference else theirs:
                    if (looseness := _looseness(scope.variant, other.variant, ignored)) is not None:
                        rounds[distance, looseness].append((scope, other))
        rounds[-1, 0] = [(scope, scope) for scope in candidate if scope in reference]
        for _, pairs in sorted(rounds.items()):
            self._join_round(self._join_passes(pairs, has_results))
        self.rest = {scope: tests for scope, tests in candidate.items() if tests}

    def __len__(self) -> int:
        return count_tests(self.table)

    def origin(self, scope: Scope, name: str) -> Test:
        """What the candidate calls a test of the reference, or would call it, judging by its neighbours."""
        return self._tests.get((scope, name)) or (self.scopes.get(scope, scope), name)

    def own_test(self, test: Test) -> Test:
        """Likewise, but with the reference's file where the candidate names none."""
        own, name = self.origin(*test)
        return (own if own.file else test[0]._replace(variant=own.variant)), name

    def differences(self) -> Iterator[tuple[Test, Record | None, Record | None]]:
        """Each test with the candidate's record and the reference's, or None for a side that lacks it.

        Leaves out the tests that simply pass on both sides in about the same time, which are most.
        """
        for scope, tests in self.reference.items():
            own = self.table.get(scope, {})
            for name, other in tests.items():
                record = own.get(name)
                if not (type(record) is float and type(other) is float and record - other < SLOWER_SECONDS):
                    yield (scope, name), record, other
        yield from ((test, record, None) for test, record in records_in(self.rest))

    def doubt(self) -> str:
        """The words for its ambiguities, of which it must have some."""
        ours, theirs = self.ambiguities[0]
        return (
            f"{counted(len(self.unsure), 'test')} could not be joined, because the join is ambiguous: "
            f"{' and '.join(ours[:3])} could be {' or '.join(theirs[:3])}"
        )

    def _join_passes(self, pairs: list[_Pair], has_results: bool) -> list[_Pair]:
        """Join the scopes that face both passes of `run_test.py` and nothing else. Returns the rest."""
        groups: dict[_Pair, list[_Pair]] = defaultdict(list)
        for pair in pairs:
            if _has_pass(pair[0]) != _has_pass(pair[1]):
                groups[_without_pass(pair[0]), _without_pass(pair[1])].append(pair)
        if not groups:
            return pairs
        ours, theirs = (Counter(_without_pass(pair[side]) for pair in pairs) for side in (0, 1))
        joined: set[_Pair] = set()
        for (own, other), both in groups.items():
            is_clear = len(both) == ours[own] == theirs[other] == 2 and not any(
                x in self.table for _, x in both
            )
            if not is_clear or (_has_pass(both[0][0]) and not has_results):
                continue
            joined.update(both)
            for scope, partner in both:
                found = self.table.setdefault(partner, {})
                for name in self.rest[scope].keys() & self.reference[partner].keys():
                    record = self.rest[scope][name]
                    if name not in found or badness(as_case(record)) > badness(as_case(found[name])):
                        found[name], self._tests[partner, name] = record, (scope, name)
                self.scopes.setdefault(partner, scope)
            for scope, partner in both:
                self.rest[scope] = {n: x for n, x in self.rest[scope].items() if n not in self.table[partner]}
        return [pair for pair in pairs if pair not in joined]

    def _join_round(self, pairs: list[_Pair]) -> None:
        ours, theirs = Counter(scope for scope, _ in pairs), Counter(other for _, other in pairs)
        crowded = []
        for scope, other in pairs:
            if ours[scope] > 1 or theirs[other] > 1 or other in self.table or self.unsure:
                crowded.append((scope, other))
                continue
            # The usual case, a whole class at a time.
            tests = self.rest[scope]
            extra = tests.keys() - self.reference[other].keys()
            self.rest[scope] = {n: tests.pop(n) for n in list(tests) if n in extra} if extra else {}
            self.table[other], self.scopes[other] = tests, scope
        self._join_tests(crowded, by_address=False)
        self._join_tests(pairs, by_address=True)

    def _join_tests(self, pairs: list[_Pair], *, by_address: bool) -> None:
        """Joins single tests by name or, with `by_address`, by their names without memory addresses."""

        def by_key(names: Iterable[str]) -> dict[str, list[str]]:
            keys = defaultdict(list)
            for name in names:
                if not by_address or "0x" in name:
                    keys[without_addresses(name) if by_address else name].append(name)
            return keys

        @cache
        def free_names(other: Scope) -> dict[str, list[str]]:
            taken = self.table.get(other, {})
            return by_key(
                n for n in self.reference[other] if n not in taken and (other, n) not in self.unsure
            )

        open_names = cache(lambda scope: by_key(self.rest[scope]))
        # Tests of one scope that share a key cannot be told apart, so they join as a group or not at all.
        partners: dict[Test, dict[Scope, list[str]]] = defaultdict(dict)
        claims: Counter[Test] = Counter()
        for scope, other in pairs:
            ours = open_names(scope)
            theirs = free_names(other) if ours else {}
            # Go through the smaller side, since one class without a file can face thousands of its name.
            for key in min(ours, theirs, key=len):
                if key in ours and key in theirs:
                    partners[scope, key][other] = theirs[key]
                    claims[other, key] += 1

        doubts: dict[tuple[Test, ...], list[str]] = defaultdict(list)
        for (scope, key), found in partners.items():
            names = open_names(scope)[key]
            records = [self.rest[scope].pop(name) for name in names]
            matches = tuple((other, name) for other, others in found.items() for name in others)
            other, name = matches[0]
            if len(names) == len(matches) == claims[other, key] == 1:
                self.table.setdefault(other, {})[name] = records[0]
                if self.scopes.setdefault(other, scope) != scope or name != names[0]:
                    self._tests[other, name] = (scope, names[0])
            else:
                doubts[matches] += map(scope.id, names)
        for matches, ids in doubts.items():
            self.unsure.update(matches)
            self.ambiguities.append(Ambiguity(tuple(ids), tuple(other.id(name) for other, name in matches)))


def variant_keys(values: Iterable[str]) -> list[str]:
    """Those that `--ignore-variant` names, several at a time if it has commas."""
    return [key.strip() for keys in values for key in keys.split(",")]


def _has_pass(scope: Scope) -> bool:
    return not _PASSES.isdisjoint(scope.variant)


def _without_pass(scope: Scope) -> Scope:
    return scope._replace(variant=tuple(each for each in scope.variant if each not in _PASSES))


def _looseness(ours: Variant, theirs: Variant, ignored: Collection[str]) -> int | None:
    """0 for equal variants, 1 where one only lacks keys, 2 where ignored keys differ, and else None."""
    if ours == theirs:
        return 0
    values = dict(theirs)
    differing = [key for key, value in ours if values.get(key, value) != value]
    if not differing:
        return 1
    return 2 if all(key in ignored for key in differing) else None


def _places(
    candidate: Table, reference: Table, guessed: Guessed
) -> Iterator[tuple[int, list[Scope], list[Scope]]]:
    """Files and classes that may be the same, each with its variants, and how far apart they are spelled."""
    ours, theirs = _by_place(candidate), _by_place(reference)
    shifted = []
    votes: dict[tuple[bool, bool], Counter[_Root]] = defaultdict(Counter)
    for place, other, root in _overlaps(ours, theirs):
        if not (place[0] and other[0]):
            yield 0 if place == other else 3, ours[place], theirs[other]
            continue
        # A report can mix producers, each with a root of its own.
        producers = (place[0] in guessed[0], other[0] in guessed[1])
        votes[producers][root] += 1
        shifted.append((place, other, root, producers))
    usual = {producers: _usual_root(counts) for producers, counts in votes.items()}
    for place, other, root, producers in shifted:
        expected = usual[producers]
        if place == other or root == expected:
            yield int(root != expected), ours[place], theirs[other]
        # Once the roots are known, `test_nn.py` and `distributed/test_nn.py` are two files.
        elif expected is None or not root.extends(expected):
            yield 2, ours[place], theirs[other]


def _usual_root(votes: Counter[_Root]) -> _Root | None:
    """The difference in roots that most classes agree on. None for a tie, unless equal roots are in it."""
    most = max(votes.values())
    leaders = [root for root, count in votes.items() if count == most]
    if _Root((), ()) in leaders:
        return _Root((), ())
    return leaders[0] if len(leaders) == 1 else None


def _by_place(table: Table) -> dict[_Place, list[Scope]]:
    """Absolute paths lose the folder that they all share, which differs from machine to machine."""
    absolute = {posixpath.dirname(scope.file) for scope in table if scope.file.startswith("/")}
    shared = posixpath.commonpath(absolute).rstrip("/") + "/" if absolute else ""
    places = defaultdict(list)
    for scope in table:
        places[scope.file.removeprefix(shared), scope.classes].append(scope)
    return places


def _overlaps(ours: Collection[_Place], theirs: Collection[_Place]) -> Iterator[tuple[_Place, _Place, _Root]]:
    """Pairs in which one path is the end of the other."""
    our_paths, their_paths = _by_path(ours), _by_path(theirs)
    for longer, shorter, first_cut in ((our_paths, their_paths, 0), (their_paths, our_paths, 1)):
        for path, places in longer.items():
            for cut in range(first_cut, len(path) + 1):
                for short in shorter.get(path[cut:], ()):
                    for long in places:
                        if cut == len(path) and long[1]:
                            continue  # A function without a file is not a method.
                        if longer is our_paths:
                            yield long, short, _Root(path[:cut], ())
                        else:
                            yield short, long, _Root((), path[:cut])


def _by_path(places: Collection[_Place]) -> dict[_Steps, list[_Place]]:
    paths = defaultdict(list)
    for place in places:
        paths[Scope(*place).steps()].append(place)
    return paths
