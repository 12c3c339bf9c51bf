"""Everything about each test of a history, with what the project's files and the flags say of it today."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import PurePosixPath
from typing import NamedTuple, TypeVar

import numpy as np

from disttest.core.environment import Difference
from disttest.core.errors import InputError
from disttest.core.patterns import Pattern
from disttest.track.checkout import Checkout, Facts
from disttest.track.explain import Explainer, Explanation, facts_of
from disttest.track.history.encoding import OUTCOME_BITS, rounded
from disttest.track.history.failures import Flakiness
from disttest.track.history.nights import Array
from disttest.track.history.slowdowns import Slowdown
from disttest.track.history.states import FLAKY, GONE, PASSING, States
from disttest.track.history.timeline import Tests
from disttest.track.join import Join
from disttest.track.table import Scope

# Whole words of a path in PyTorch's tree. The first that fits counts, since a test of FSDP may name DTensor.
_PYTORCH = {
    "Checkpoint": r"(?<=/)checkpoint(?=/)",
    "FSDP": r"fsdp2?|fully_shard",
    "RPC": r"rpc|tensorpipe|dist_autograd",
    "Tensor parallel": r"tensor/parallel",
    "DTensor": r"dtensor|(?:(?<=distributed/)|(?<=distributed/_))tensor(?=/)|device_mesh",
    "Pipelining": r"pipelining",
    "Elastic": r"elastic|(?<=distributed/)launcher",
    "Symmetric memory": r"symmetric_memory|nvshmem",
    "DDP": r"ddp|data_parallel",
    "c10d": r"c10d|nccl|gloo|distributed_spawn|(?<=distributed/)test_store",
}
_WORDS = {area: re.compile(rf"(?<![a-z\d])(?:{words})(?![a-z\d])") for area, words in _PYTORCH.items()}

STRIP = 30
"""How many of the last nights a row shows."""
LETTERS = "_.FrsxX?"
"""For each stored outcome."""
LEGEND = ". passed, F failed, r passed on a retry, s skipped, x xfailed, X xpassed, ? not run, _ absent"
_LETTER_OF = bytes(ord(LETTERS[code & OUTCOME_BITS]) for code in range(256))

_Item = TypeVar("_Item")
Chosen = Sequence[tuple[States, list[int]]]
"""Each label with some of its tests."""


class Detail(NamedTuple):
    """What more there is to say about a test. A test that simply passes has only an owner."""

    owner: str = ""
    message: str = ""
    why: Explanation | None = None
    flaky: Flakiness | None = None
    slower: Slowdown | None = None
    renamed_from: str = ""
    renamed_to: str = ""
    renamed: int = -1
    changed: tuple[Difference, ...] = ()
    """Between its last good and its first bad run."""


class HistoryContext:
    def __init__(self, tests: Tests, checkout: Checkout, areas: Sequence[str]) -> None:
        """`areas` are the values of `--area`."""
        self.tests, self.checkout = tests, checkout
        self.explainer = cache(self.explainer_for)
        self.warnings = []
        self._own_areas = []
        for text in areas:
            name, _, ids = text.partition("=")
            if not (name and ids):
                raise InputError(f"--area {text}: expected NAME=PATTERN, such as FSDP=distributed/fsdp")
            self._own_areas.append((name, pattern := Pattern.parse(ids)))
            if not any(pattern.covers(scope.id("")) for scope in tests.scopes):
                self.warnings.append(f"--area {name}: its pattern covers no folder, file or class")

    @cached_property
    def areas(self) -> list[str]:
        """For each scope."""
        return areas_of(self.tests.scopes, self._own_areas)

    @cached_property
    def file_owners(self) -> list[str]:
        """For each scope."""
        return [str(self.checkout.owners.of(scope.file) or "") for scope in self.tests.scopes]

    def explainer_for(self, states: States, joined: Join | None = None) -> Explainer:
        reruns = (each for night in states.nights for run in night.runs for each in run.about.reruns)
        return Explainer(self.checkout, latest_facts(states), self.tests.guessed, joined, reruns)

    def detail(self, states: States, test: int, explained: tuple[str, Explanation] | None = None) -> Detail:
        """`explained` is the test's message and its explanation, where those are known already."""
        state = states.state.item(test)
        message, why = explained or ("", None)
        if not explained:
            case = states.timeline.case(states.telling_row(test), test)
            message = case.message if case else ""
            if state < PASSING or state == GONE:
                why = self.explainer(states).explain(self.tests.test(test), None if state == GONE else case)
        old, new = states.renamed_from.get(test), states.renamed_to.get(test)
        return Detail(
            (why.owner or "") if why else self.file_owners[self.tests.scope_of.item(test)],
            message,
            why,
            states.failures.flaky.get(test),
            states.slowdowns.get(test),
            self.tests.ids[old.old] if old else "",
            self.tests.ids[new.new] if new else "",
            new.row if new else old.row if old else -1,
            states.timeline.changed(test, states.last_good.item(test), states.first_bad.item(test)),
        )

    def unlisted_flaky(self, states: States) -> list[int]:
        """The flaky tests that failed more than once, and that no entry covers yet."""
        spells = states.failures.flaky
        flaky = (test for test, spell in spells.items() if spell.flakes > 1 and states.state[test] == FLAKY)
        return sorted(test for test in flaky if self.explainer(states).entry(self.tests.test(test)) is None)


def latest_facts(states: States) -> Facts:
    """Those of the label's latest machine."""
    machines = (run.about.machine for night in reversed(states.nights) for run in night.runs)
    return facts_of(next(filter(None, machines), None), states.nights[0].runs[0].about.label)


def areas_of(scopes: Sequence[Scope], own: Sequence[tuple[str, Pattern]] = ()) -> list[str]:
    """The user's area, else PyTorch's, else the first folder or file in which the tests' paths differ."""
    paths = {scope.file: PurePosixPath(scope.file).parts for scope in scopes}
    folders = {parts[:-1] for parts in paths.values() if parts}
    shared = sum(
        len({folder[:end] for folder in folders}) == 1
        for end in range(1, max(map(len, folders), default=0) + 1)
    )
    by_file = {file: _by_path(file, parts[shared:]) for file, parts in paths.items() if parts}

    def area(scope: Scope) -> str:
        named = next((name for name, pattern in own if pattern.covers(scope.id(""))), None)
        return named or by_file.get(scope.file) or scope.shown_file

    return list(map(area, scopes))


def _by_path(file: str, below: Sequence[str]) -> str:
    if known := next((area for area, words in _WORDS.items() if words.search("/" + file.lower())), None):
        return known
    name = next((part for part in below[:-1] if part not in ("test", "tests", "/")), below[-1])
    return name.removesuffix(".py").removeprefix("test_")


class Rows:
    """Some tests of a label. Thousands have the same state, dates and detail, so each kind is kept once."""

    def __init__(
        self,
        states: States,
        chosen: Sequence[int] | Array,
        context: HistoryContext,
        nights: int = STRIP,
        explained: Mapping[int, tuple[str, Explanation]] = {},
    ) -> None:
        """`explained` is as for `HistoryContext.detail`, by test."""
        tests = np.array(chosen, int)
        self.states, self.tests, self._context = states, tests, context
        codes = states.timeline.codes[-nights:].take(tests, axis=1)
        text = codes.T.tobytes().translate(_LETTER_OF).decode()
        self.recent = [text[start : start + len(codes)] for start in range(0, len(text), len(codes))]
        """For each test, a letter for each of the last nights, oldest first."""
        seconds = states.seconds[states.last[tests], tests]
        examples, self.seconds_of = _distinct([seconds.view(np.uint16)])
        self.seconds = list(map(rounded, seconds[examples].tolist()))
        """The distinct durations. `seconds_of` has each test's place here."""

        numbers: dict[Detail, int] = {}
        plain = [numbers.setdefault(Detail(owner), len(numbers)) for owner in context.file_owners]
        detail_of = np.array(plain, int)[states.tests.scope_of]
        special = states.state != PASSING
        special[[*states.slowdowns, *states.renamed_from]] = True
        for test in tests[special[tests]].tolist():
            detail = context.detail(states, test, explained.get(test))
            detail_of[test] = numbers.setdefault(detail, len(numbers))
        arrays = (states.state, states.outcome, states.since, states.last_good, states.first_bad, states.last)
        examples, self.kind_of = _distinct([array[tests] for array in (*arrays, detail_of)])
        details = list(numbers)
        self.kinds = [(test, details[detail_of.item(test)]) for test in tests[examples].tolist()]
        """One test of each kind, with its detail. `kind_of` has each test's place here."""

    def ids(self) -> Iterator[str]:
        return pick(self.states.tests.ids, self.tests.tolist())

    def areas(self, encode: Callable[[str], str] = str) -> Iterator[str]:
        return pick(list(map(encode, self._context.areas)), self.states.tests.scope_of[self.tests].tolist())


def pick(items: Sequence[_Item], places: Iterable[int]) -> Iterator[_Item]:
    return map(items.__getitem__, places)


def _distinct(columns: Sequence[Array]) -> tuple[Array, list[int]]:
    """The place of an example of each distinct row, and for each row which of those it is."""
    keys = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        size = int(column.max(initial=0)) + 2
        if int(keys.max(initial=0)) * size >= 2**62:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * size + column + 1
    _, examples, which = np.unique(keys, return_index=True, return_inverse=True)
    return examples, which.tolist()
