"""What a run with `--lift` records of the tests under its skips, so that `--from` need import no test.

A survey is the project's collection while the skips were traced, as on a local `unskip --source`. It names
files by their digests and skips by their stamps, so it counts only for the text from which it was made.
Reports hold it as JSON in zlib's format and Base64.
"""

import base64
import json
import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path

from disttest.core.files import MAX_BYTES
from disttest.core.ids import Variant, with_variant
from disttest.core.plan import CollectedFile, CollectedTest, PlannedTest, Trace
from disttest.core.result import Attempt
from disttest.core.suite import Settings, Source, Suite
from disttest.hardware.machine import Machine
from disttest.report.journal import from_json
from disttest.report.output import warn
from disttest.runner.protocol.names import SHARING_MARKS
from disttest.skips.unskip.inventory import Inventory, ProjectFiles


@dataclass(frozen=True)
class _Test:
    name: str
    """Its id without the file and the variant."""
    skips: tuple[str, ...]
    """The stamps of the skips that it is under."""
    marks: tuple[str, ...]
    is_collected: bool
    """False where an option or a hook deselects it."""
    is_planned: bool


@dataclass(frozen=True, eq=False)
class _File:
    suite: str
    has_manifest: bool
    is_plain: bool
    path: str
    """From the project's root."""
    name: str
    """As in ids."""
    variant: Variant
    digest: str
    tests: tuple[_Test, ...]
    problem: Attempt | None
    ignored: bool


@dataclass(frozen=True, eq=False)
class Survey:
    stamps: tuple[str, ...]
    files: tuple[_File, ...]

    @cached_property
    def ids(self) -> set[str]:
        tests = ((file, test) for file in self.files for test in file.tests if test.is_collected)
        return {with_variant(f"{file.name}::{test.name}", file.variant) for file, test in tests}


def recorded(inventory: Inventory, stamps: Sequence[str], project: ProjectFiles, root: Path) -> str:
    """`stamps` are those of the traced skips, in their order."""
    planned = {(test.source.path, test.id) for test in (*inventory.selected, *inventory.unselected)}

    def noted(file: CollectedFile, *, is_plain: bool) -> _File:
        source, under = file.source, {trace.node: trace.skips for trace in file.traces}
        marks = {test.node: tuple(sorted(SHARING_MARKS.intersection(test.marks))) for test in file.tests}
        tests = (
            _Test(
                node.partition("::")[2],
                tuple(stamps[at] for at in under.get(node, ())),
                marks.get(node, ()),
                is_collected=node in marks,
                is_planned=(source.path, with_variant(node, source.variant)) in planned,
            )
            for node in (*marks, *file.deselected)
        )
        return _File(
            *(source.suite.name, bool(source.suite.manifest), is_plain, os.path.relpath(source.path, root)),
            *(source.file, source.variant, project.digests.get(source.path, ""), tuple(tests)),
            problem=file.problem and Attempt(file.problem.outcome, message=file.problem.message),
            ignored=file.ignored,
        )

    files = [noted(each, is_plain=False) for each in inventory.files]
    files += (noted(each, is_plain=True) for each in inventory.plain)
    data = json.dumps(asdict(Survey(tuple(stamps), tuple(files)))).encode()
    return base64.b64encode(zlib.compress(data)).decode()


@cache
def read_survey(text: str) -> Survey:
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), 16 * MAX_BYTES)
        return from_json(json.loads(data), Survey)
    except (ValueError, zlib.error, RecursionError):
        warn(["a report's list of the tests under its skips is damaged, so its passes do not count"])
        return Survey((), ())


class Replay:
    """Reads surveys against the files as they are here."""

    def __init__(self, stamps: Sequence[str], project: ProjectFiles, root: Path) -> None:
        """`stamps` are those of the skips to judge. A trace has their positions."""
        self._numbers = {stamp: number for number, stamp in enumerate(stamps)}
        self._project, self._root = project, root
        self.skips_of = cache(self._skips_of)
        self._path_of = cache(self._locate)

    def _skips_of(self, survey: Survey) -> set[int]:
        """The numbers of the skips whose tests it knows, for the text that is here."""
        changed = (file for file in survey.files if not self._path_of(file))
        stamps = set(survey.stamps).difference(*(test.skips for file in changed for test in file.tests))
        return {self._numbers[stamp] for stamp in stamps if stamp in self._numbers}

    def _locate(self, file: _File) -> Path | None:
        """None where it has changed. One outside the project may be installed in another place here."""
        digests, path = self._project.digests, Path(os.path.normpath(self._root / file.path))
        if digests.get(path, "") == file.digest:
            return path
        same = (each for each, digest in digests.items() if digest == file.digest)
        return next((each for each in same if file.path.startswith("..") and each.match(file.name)), None)

    def inventory(self, surveys: Iterable[Survey], machine: Machine) -> Inventory:
        """All the tests that any of them has. None of these is selected yet."""
        versions: dict[tuple[Source, str, bool], list[tuple[_File, set[int]]]] = defaultdict(list)
        for survey in filter(self.skips_of, dict.fromkeys(surveys)):
            for file in survey.files:
                if path := self._path_of(file):
                    root = Path(str(path).removesuffix(file.name))
                    suite = Suite(file.suite, root, (".",), manifest=Path() if file.has_manifest else None)
                    source = Source(suite, path, file.name, file.variant, Settings())
                    versions[source, file.suite, file.is_plain].append((file, self.skips_of(survey)))
        files: list[CollectedFile] = []
        plain: list[CollectedFile] = []
        planned: dict[tuple[Path, str], PlannedTest] = {}
        for (source, _, is_plain), own in versions.items():
            (plain if is_plain else files).append(self._merged(source, own))
            for test in (test for file, _ in own for test in file.tests if test.is_planned and not is_plain):
                test_id = with_variant(node := f"{source.file}::{test.name}", source.variant)
                planned.setdefault((source.path, test_id), PlannedTest(test_id, node, source, Settings()))
        return Inventory(machine, files, (), list(planned.values()), plain=plain)

    def _merged(self, source: Source, versions: Sequence[tuple[_File, set[int]]]) -> CollectedFile:
        """A file that one machine could not collect is known if another has, with the same skips traced."""
        seen = {skip for file, skips in versions if not (file.problem or file.ignored) for skip in skips}
        blind = next((file for file, skips in versions if not skips <= seen), None)
        tests: dict[str, CollectedTest] = {}
        under: dict[str, set[int]] = defaultdict(set)
        for test, skips in ((test, skips) for file, skips in versions for test in file.tests):
            node = f"{source.file}::{test.name}"
            under[node] |= skips.intersection(map(self._numbers.get, test.skips))
            if test.is_collected:
                tests[node] = CollectedTest(node, marks=test.marks)
        return CollectedFile(
            source,
            tuple(tests.values()),
            problem=blind.problem if blind else None,
            deselected=tuple(node for node in under if node not in tests),
            ignored=bool(blind and blind.ignored),
            traces=tuple(Trace(node, tuple(skips), "") for node, skips in under.items()),
        )
