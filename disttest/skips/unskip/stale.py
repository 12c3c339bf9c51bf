"""Whether a listed pattern that fits no test here is gone, renamed, or may exist on another machine."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from disttest.core.accelerators import device_type
from disttest.core.ids import split_id, split_path, with_variant
from disttest.core.patterns import Pattern, holders
from disttest.core.plan import CollectedFile
from disttest.core.skiplists import SkipIndex
from disttest.core.suite import Source
from disttest.core.text import nearest
from disttest.runner.suites.lost_paths import LostPaths, reach_of
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.unskip.inventory import Inventory

_DEVICES = "cuda|xpu|mps|hpu|npu|xla|mtia|privateuse1"
_DEVICE_IN_NAME = re.compile(rf"(?<=[_\[*-])({_DEVICES})(?![a-z])|({_DEVICES.upper()})(?=$|::|\*)")


class StaleSearch:
    """Its methods take a pattern that fits no test, and the collected `files` that the pattern may cover."""

    def __init__(self, inventory: Inventory, skips: SourceSkips, index: SkipIndex, lost: LostPaths) -> None:
        self.inventory, self.skips, self.index, self._lost = inventory, skips, index, lost
        self._uncollected = cache(self._find_uncollected)
        self._names_by_class: dict[str, set[str]] = defaultdict(set)
        for part in (split_id(test.node) for file in inventory.files for test in file.tests):
            if part.classes:
                self._names_by_class[part.classes[-1]].add(part.name)

    def name_for(self, pattern: Pattern, source: Source) -> str | None:
        return self.index.name_for(pattern, source.file, source.path)

    def why_it_may_exist(self, pattern: Pattern, files: Sequence[CollectedFile]) -> str:
        """Empty where the test is gone."""
        if not files and self._lost.exists(reach_of(pattern)):
            return "no selected suite runs its file"
        if not files:
            return self._lost.advice(with_variant(pattern.node, pattern.variant))
        function = pattern if pattern.pytorch_name else Pattern.parse(pattern.node.partition("[")[0])
        for source in (file.source for file in files):
            nodes = self._uncollected(source.path, self.name_for(pattern, source))
            if written := next(filter(function.covers, nodes), None):
                return f"{written} stands in its file, but pytest does not collect it here"
        own_device = device_type(self.inventory.machine.platform) or "cpu"
        for found in _DEVICE_IN_NAME.finditer(pattern.node.removeprefix(pattern.file or "")):
            if (device := found[0].lower()) != own_device:
                return f"not found here, but it may be generated only where there is a {device} device"
        if pattern.pytorch_name and not self._classes_from(pattern.pytorch_name.class_prefix):
            return "no suite has its class here, which may exist on other hardware or in other files"
        return ""

    def likely_name(self, pattern: Pattern, files: Sequence[CollectedFile]) -> str | None:
        """A similar name in the same place, or else the same name in another class."""
        if name := pattern.pytorch_name:
            close = nearest(name.test, set().union(*self._classes_from(name.class_prefix)), cutoff=0.75)
            return close and f"{close} (__main__.{name.class_prefix})"
        if pattern.is_wildcard:
            return None
        if not files:
            path, colons, rest = pattern.node.partition("::")
            sources = (*(file.source for file in self.inventory.files), *self.inventory.unopened)
            names = {name for each in sources for name in (each.file, *self.index.roots.names_of(each.path))}
            close = nearest(path, names, cutoff=0.8)
            return close and with_variant(close + colons + rest, pattern.variant)
        scope, last = _scope_and_last(pattern.node)
        named = ((self.name_for(pattern, file.source), test.node) for file in files for test in file.tests)
        nodes = {holder for name, node in named for holder in holders(f"{name}{split_path(node)[1]}")}
        known = sorted(_scope_and_last(node) for node in nodes if "::" in node)
        if (scope, last) in known:
            return None  # Only its variant is gone.
        if close := nearest(last, (inner for outer, inner in known if outer == scope), cutoff=0.75):
            return with_variant(f"{scope}::{close}", pattern.variant)
        moved = nearest(scope, (outer for outer, inner in known if inner == last), cutoff=0)
        return moved and with_variant(f"{moved}::{last}", pattern.variant)

    def _classes_from(self, prefix: str) -> list[set[str]]:
        """The names of the tests of each class whose name starts so."""
        return [names for cls, names in self._names_by_class.items() if cls.startswith(prefix)]

    def _find_uncollected(self, path: Path, name: str) -> list[str]:
        """The tests that a file's text defines, and that a hook has silently kept from every suite."""
        written = self.skips.written
        files = (file for file in self.inventory.files if file.source.path == path)
        parts = (split_id(test.node) for file in files for test in file.tests)
        functions = {(part.classes, part.name.partition("[")[0]) for part in parts}
        collected = {written.find(path, *function) for function in functions}
        return [test.node(name) for test in written.of(path) if test not in collected]


def _scope_and_last(node: str) -> tuple[str, str]:
    scoped, bracket, parameters = node.partition("[")
    scope, _, last = scoped.rpartition("::")
    return scope, last + bracket + parameters
