"""What each skip in the source stands for today: the tests under it, and what could not be looked at."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from disttest.core.ids import split_id, with_variant
from disttest.core.plan import CollectedFile, PlannedTest
from disttest.core.suite import Source
from disttest.runner.protocol.events import SHARING_MARKS
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.source.skip import SourceSkip
from disttest.skips.unskip.project_files import ProjectFiles
from disttest.skips.unskip.rounds import key_of
from disttest.skips.unskip.survey import Inventory, blind_spots


@dataclass(eq=False)
class SkipUse:
    skip: SourceSkip
    tests: list[PlannedTest] = field(default_factory=list)
    unselected: list[PlannedTest] = field(default_factory=list)
    """Those that only a suite runs which was not selected, or that the ids leave out."""
    files: set[Path] = field(default_factory=set)
    """The test files that hold its tests or import its module."""
    written: list[str] = field(default_factory=list)
    """Its tests as the syntax trees show them."""
    gaps: list[str] = field(default_factory=list)
    """Why there are or may be more tests under it, which no suite runs here."""
    absent: list[str] = field(default_factory=list)
    """Those of `written` of which this machine collects nothing."""
    is_traced: bool = False
    """Some test that is collected here carries it, though perhaps one for another device."""
    is_generated: bool = False
    """PyTorch generates its tests for each device that a machine has."""

    @property
    def untried(self) -> list[str]:
        """Why a rerun of `tests` is not enough."""
        others = (f"{test.id} of suite {test.source.suite.name} was not selected" for test in self.unselected)
        return [*self.gaps, *others]


def survey_source(
    found: Sequence[SourceSkip],
    traced: Sequence[SourceSkip],
    inventory: Inventory,
    plain: Sequence[CollectedFile],
    skips: SourceSkips,
    project: ProjectFiles,
) -> list[SkipUse]:
    """`traced` are those of `found` that can be lifted. `plain` is what pytest collects without a suite."""
    uses = {skip: SkipUse(skip) for skip in found}
    liftable = [uses[skip] for skip in traced]
    _add_traced_tests(liftable, inventory, plain)
    # Nothing is decided about the others, so their text is enough to name their tests.
    for test, covering in skips.on_tests(inventory.selected, inventory.files):
        for skip in covering:
            if skip in uses and skip.unliftable:
                uses[skip].tests.append(test)

    seen = {file.source.path for file in inventory.files if not (file.problem or file.ignored)}
    blind = blind_spots(inventory.files)
    blind += (spot for spot in blind_spots(plain) if spot[0].path not in seen)
    for use in liftable:
        for source, why in blind:
            if project.imports(source.path, use.skip.path):
                use.gaps.append(why)
            elif doubt := project.doubt_about(source.path):
                use.gaps.append(f"{source.file} may import this skip's module, since {doubt}, and {why}")

    names = {file.source.path: file.source.file for file in (*plain, *inventory.files)}
    modules = {skip.path for skip in traced}
    near = {module: {path for path in names if project.imports(path, module)} for module in modules}
    for use in liftable:
        use.files = near[use.skip.path] | {test.source.path for test in use.tests}

    # Another machine may collect what this one does not, such as a subclass under `if TEST_CUDA:`.
    for path in (path for path in names if any(path in each for each in near.values())):
        for skip, nodes in skips.tests_under([(path, names[path])]).items():
            if skip in uses:
                uses[skip].written += nodes
                _compare(uses[skip], nodes, path)
    return list(uses.values())


def _add_traced_tests(uses: Sequence[SkipUse], inventory: Inventory, plain: Sequence[CollectedFile]) -> None:
    planned = defaultdict(list)
    for tests, is_selected in ((inventory.selected, True), (inventory.unselected, False)):
        for test in tests:
            planned[place_of(test.source, test.node)].append((test, is_selected))
    added = set()
    for file, is_plain in (*((each, False) for each in inventory.files), *((each, True) for each in plain)):
        deselected = set(file.deselected)
        waiting = next((test for test in file.tests if SHARING_MARKS.intersection(test.marks)), None)
        for node, use in ((trace.node, uses[number]) for trace in file.traces for number in trace.skips):
            use.is_traced = True
            if not use.skip.is_for_device_of(split_id(node).classes):
                continue
            test_id, in_suites = with_variant(node, file.source.variant), planned[place_of(file.source, node)]
            if node in deselected and not (is_plain and in_suites):
                use.gaps.append(f"an option or a hook deselects {test_id}")
            elif not in_suites:
                use.gaps.append(f"{test_id} is under it too, and was not selected")
            elif waiting:
                use.gaps.append(f"the marks of {waiting.node} let one test's skip decide about others")
            for test, is_selected in in_suites:
                if (is_plain or test.source == file.source) and (use, key_of(test)) not in added:
                    added.add((use, key_of(test)))
                    (use.tests if is_selected else use.unselected).append(test)


def place_of(source: Source, node: str) -> tuple[Path, str]:
    """The same for a test under any root."""
    return source.path, node.partition("::")[2]


def _compare(use: SkipUse, written: Sequence[str], path: Path) -> None:
    tests = (test for test in (*use.tests, *use.unselected) if test.source.path == path)
    collected = {"::".join(split_id(test.node).classes) for test in tests}
    for node in written:
        cls = "::".join(split_id(node).classes)
        use.is_generated |= cls + "CPU" in collected
        if not any(each.startswith(cls) for each in collected):
            use.absent.append(node)
