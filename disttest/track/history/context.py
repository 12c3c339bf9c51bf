"""What the project's files and the flags say today about a history's tests: areas, owners and causes."""

import re
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from disttest.core.errors import InputError
from disttest.core.patterns import Pattern
from disttest.track.checkout import Checkout, Facts
from disttest.track.explain import Explainer, Explanation, facts_of
from disttest.track.history.failures import Flakiness
from disttest.track.history.slowdowns import Slowdown
from disttest.track.history.states import GONE, PASSING, States
from disttest.track.history.timeline import Tests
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


class Context:
    def __init__(self, tests: Tests, checkout: Checkout, areas: Sequence[str]) -> None:
        """`areas` are the values of `--area`."""
        self.tests, self.checkout = tests, checkout
        self.explainer = cache(lambda states: Explainer(checkout, latest_facts(states), tests.guessed))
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

    def detail(self, states: States, test: int, explained: tuple[str, Explanation] | None = None) -> Detail:
        """`explained` is the test's message and its explanation, where those are known already."""
        state, ids = states.state.item(test), self.tests.ids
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
            ids[old.old] if old else "",
            ids[new.new] if new else "",
            new.row if new else old.row if old else -1,
        )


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
        return named or by_file.get(scope.file) or (scope.classes[0] if scope.classes else "(no file)")

    return list(map(area, scopes))


def _by_path(file: str, below: Sequence[str]) -> str:
    if known := next((area for area, words in _WORDS.items() if words.search("/" + file.lower())), None):
        return known
    name = next((part for part in below[:-1] if part not in ("test", "tests", "/")), below[-1])
    return name.removesuffix(".py").removeprefix("test_")
