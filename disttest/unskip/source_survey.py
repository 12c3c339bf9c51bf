"""What each skip in the source stands for today: the tests under it, and what could not be looked at."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from disttest.model.ids import split_id, with_variant
from disttest.model.plan import PlannedTest
from disttest.skiplists.source.inventory import SourceSkips
from disttest.skiplists.source.skip import SourceSkip
from disttest.unskip.survey import Inventory, blind_spots


@dataclass(eq=False)
class SkipUse:
    skip: SourceSkip
    tests: list[PlannedTest] = field(default_factory=list)
    unselected: list[PlannedTest] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    """Its tests as the syntax trees show them."""
    gaps: list[str] = field(default_factory=list)
    """Why there may be more tests under it."""
    absent: list[str] = field(default_factory=list)
    """Those of `written` of which this machine collects nothing."""
    is_generated: bool = False
    """PyTorch generates its tests for each device that a machine has."""


def survey_source(
    found: Sequence[SourceSkip], inventory: Inventory, skips: SourceSkips, outside: Mapping[Path, str]
) -> list[SkipUse]:
    """`outside` are the test files that no suite has, each with its name from a suite's root."""
    uses = {skip: SkipUse(skip) for skip in found}
    for planned, is_selected in ((inventory.selected, True), (inventory.unselected, False)):
        for test, covering in skips.on_tests(planned, inventory.files):
            for use in filter(None, map(uses.get, covering)):
                (use.tests if is_selected else use.unselected).append(test)
    for file in inventory.files:
        for node in file.deselected:
            for use in filter(None, map(uses.get, skips.covering(file.source.path, node))):
                use.gaps.append(f"an option or a hook deselects {with_variant(node, file.source.variant)}")

    blind: dict[Path, list[str]] = defaultdict(list)
    for source, why in blind_spots(inventory.files):
        blind[source.path].append(why)
    names = {file.source.path: file.source.file for file in inventory.files}
    for path, name in {**outside, **names}.items():
        under = skips.tests_under([(path, name)])
        # A file that makes its tests at import may make them from anything that it imports.
        makes_tests = path in blind and (module := skips.modules.get(path)) and not skips.written.of(module)
        for use in filter(None, map(uses.get, skips.within_reach(path) if makes_tests else under)):
            nodes = under.get(use.skip, [])
            use.written += nodes
            use.gaps += blind.get(path, ())
            if path not in names:
                use.gaps.append(f"{nodes[0]} is under it too, and its file was not selected")
            elif path not in blind:
                _compare(use, nodes, path)
    for use in uses.values():
        use.gaps += (
            f"{test.id} of suite {test.source.suite.name} was not selected" for test in use.unselected[:1]
        )
    return list(uses.values())


def _compare(use: SkipUse, written: Sequence[str], path: Path) -> None:
    tests = (test for test in (*use.tests, *use.unselected) if test.source.path == path)
    collected = {"::".join(split_id(test.node).classes) for test in tests}
    for node in written:
        cls = "::".join(split_id(node).classes)
        use.is_generated |= cls + "CPU" in collected
        if not any(each.startswith(cls) for each in collected):
            use.absent.append(node)
