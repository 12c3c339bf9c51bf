"""Whether a listed test that pytest did not find is gone, and what it may be called now."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from disttest.core.accelerators import device_type
from disttest.core.ids import split_id, with_variant
from disttest.core.patterns import Pattern, holders
from disttest.core.plan import CollectedFile
from disttest.core.text import nearest
from disttest.runner.suites.discovery import find_test_files
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.unskip.inventory import Inventory

_DEVICES = "cuda|xpu|mps|hpu|npu|xla|mtia|privateuse1"
_DEVICE_IN_NAME = re.compile(rf"(?<=[_\[*-])({_DEVICES})(?![a-z])|({_DEVICES.upper()})(?=$|::|\*)")


def reach_of(pattern: Pattern) -> str:
    """The path or glob of the files that a pattern may cover."""
    return pattern.file or pattern.node.partition("*")[0] + "*"


def names_one_file(pattern: Pattern) -> bool:
    return "*" not in reach_of(pattern) and reach_of(pattern).endswith(".py")


class StaleSearch:
    """Its methods take a pattern that fits no test, and the collected `files` that the pattern may cover."""

    def __init__(self, inventory: Inventory, skips: SourceSkips, roots: Collection[Path]) -> None:
        """`roots` are all the folders from which a listed test's path may start."""
        self.inventory, self._skips = inventory, skips
        self._exists = cache(lambda reach: any(_holds(root, reach) for root in roots))
        self._uncollected = cache(self._find_uncollected)
        self._names_by_class: dict[str, set[str]] = defaultdict(set)
        for part in (split_id(test.node) for file in inventory.files for test in file.tests):
            if part.classes:
                self._names_by_class[part.classes[-1]].add(part.name)

    def why_it_may_exist(self, pattern: Pattern, files: Sequence[CollectedFile]) -> str:
        """Empty where the test is gone."""
        if not files:
            return "no selected suite runs its file" if self._exists(reach_of(pattern)) else ""
        function = pattern if pattern.pytorch_name else Pattern.parse(pattern.node.partition("[")[0])
        for source in (file.source for file in files):
            if written := next(filter(function.covers, self._uncollected(source.path, source.file)), None):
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
            close = nearest(path, {source.file for source in sources}, cutoff=0.8)
            return close and with_variant(close + colons + rest, pattern.variant)
        scope, last = _scope_and_last(pattern.node)
        nodes = {holder for file in files for test in file.tests for holder in holders(test.node)}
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
        module, written = self._skips.modules.get(path), self._skips.written
        if module is None:
            return []
        files = (file for file in self.inventory.files if file.source.path == path)
        parts = (split_id(test.node) for file in files for test in file.tests)
        functions = {(part.classes, part.name.partition("[")[0]) for part in parts}
        collected = {written.find(module, *function) for function in functions}
        return [test.node(name) for test in written.of(module) if test not in collected]


def _scope_and_last(node: str) -> tuple[str, str]:
    scoped, bracket, parameters = node.partition("[")
    scope, _, last = scoped.rpartition("::")
    return scope, last + bracket + parameters


def _holds(root: Path, reach: str) -> bool:
    if "*" not in reach:
        return os.path.exists(root / reach)
    pattern = Pattern.parse(reach)
    folder = root / os.path.dirname(reach.partition("*")[0])
    return any(pattern.may_cover_file(file.relative_to(root).as_posix()) for file in find_test_files(folder))
