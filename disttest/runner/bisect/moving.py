"""What a step needs so that its tests, imports and delays are those of the worktree, and not the user's."""

import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from importlib import metadata
from pathlib import Path

from disttest.core.files import shown
from disttest.core.git import Repository
from disttest.core.ids import split_path
from disttest.runner.bisect.attempts import Place
from disttest.runner.environment import distributions, source_below
from disttest.runner.inputs import Inputs
from disttest.runner.protocol.delays import Delay
from disttest.runner.protocol.names import MOVED_VARIABLE, SITECUSTOMIZE_FOLDER
from disttest.runner.resume import defining_files


def installed_from(top: Path) -> Iterator[tuple[metadata.Distribution, Path, bool]]:
    """The packages that pip has installed from below that folder: from where, and whether as editable."""
    for path, *_ in distributions():
        if found := source_below(path, top):
            yield metadata.PathDistribution(path), *found


class Move:
    """With `builds`, an installed copy of the project is what `--setup` has installed, and stays in use."""

    def __init__(self, checkout: Path, worktree: Path, inputs: Inputs, *, builds: bool) -> None:
        self.worktree, self._checkout, self._inputs = worktree, checkout, inputs
        self._tracked = {checkout / name for name in self._listed("ls-tree", "-rtz", "--name-only", "HEAD")}
        files = (defining_files(suite, file.resolve()) for suite, paths in inputs.files for file in paths)
        self._tests = {path for each in files for path in each if path.is_file()}
        self._copies = {
            file.parts[0].partition(".")[0]: [str(self._moved(source / "src")), str(self._moved(source))]
            for each, source, is_editable in (() if builds else installed_from(checkout))
            for file in (() if is_editable else each.files or ())
            if file.suffix in (".py", ".so")
        }

    def _listed(self, *command: str) -> list[str]:
        return Repository(self._checkout).git(*command, seconds=None).split("\0")[:-1]

    def edited_tests(self) -> list[str]:
        """`git diff` would write to the user's index."""
        lines = self._listed("status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
        return sorted(map(shown, {self._checkout / line[3:] for line in lines} & self._tests & self._tracked))

    def _moved(self, path: Path) -> Path:
        real = path.resolve()
        return (
            self.worktree / real.relative_to(self._checkout) if real.is_relative_to(self._checkout) else real
        )

    def variables(self) -> dict[str, str]:
        """For `launchers/programs/disttest_redirect.py`, in every Python that the step starts."""
        path = os.pathsep.join(filter(None, (SITECUSTOMIZE_FOLDER, os.environ.get("PYTHONPATH"))))
        moved = json.dumps([str(self._checkout), str(self.worktree), self._copies])
        folders = map(Path, os.get_exec_path())
        programs = (self._moved(each) if each.resolve() in self._tracked else each for each in folders)
        return {"PATH": os.pathsep.join(map(str, programs)), "PYTHONPATH": path, MOVED_VARIABLE: moved}

    def copy_new_tests(self) -> None:
        """A test that was written to show the failure is in no commit, and nor may its `conftest.py` be."""
        for path in self._tests - self._tracked:
            if not (copy := self._moved(path)).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)

    def place(self) -> Place:
        spec, project = self._inputs.spec, self._inputs.project

        def moved(text: str) -> str:
            path, rest = split_path(text)
            return f"{self._moved(Path(path))}{rest}" if os.path.exists(path) else text

        spec = replace(
            spec,
            ids=tuple(self._inputs.ids if self._inputs.suites[0].manifest else map(moved, spec.ids)),
            pytest_args=tuple(moved(x) if Path(x) in self._tracked else x for x in spec.pytest_args),
            project=spec.project and moved(spec.project),
            suites=tuple(
                str(suite.manifest if suite.shipped else self._moved(suite.manifest))
                for suite in self._inputs.suites
                if suite.manifest
            ),
            # These two describe the machine of today, whatever the commit.
            machine=spec.machine and str(project.locate("machine", spec.machine)),
            skiplists=tuple(str(project.locate("skiplist", name)) for name in spec.skiplists),
            delay=tuple(str(self._followed(Delay.parse(text))) for text in spec.delay),
        )
        # Ids start at the current folder, so they are the same in any worktree only if that is inside.
        folder = self._moved(Path.cwd() if Path.cwd().is_relative_to(self._checkout) else self._checkout)
        folder.mkdir(parents=True, exist_ok=True)
        return Place(spec, folder, variables=self.variables(), checkout=str(self._checkout))

    def _followed(self, delay: Delay) -> Delay:
        """The delay at the line to which its own has moved in this commit."""
        call = delay.place.call
        name, _, number = call.line.rpartition(":")
        for path in sorted(each for each in self._tracked if name and str(each).endswith(f"/{name}")):
            if moved := _line_in(self._moved(path), path, int(number), call.name.rpartition(".")[2]):
                return delay._replace(place=delay.place._replace(call=call._replace(line=f"{name}:{moved}")))
        return delay


def _line_in(new: Path, old: Path, number: int, word: str) -> int | None:
    """The number of the line in `new` that stands for that of `old`, if that has the word."""
    if not (old.is_file() and new.is_file()):
        return None
    before, after = ([line.strip() for line in each.read_bytes().splitlines()] for each in (old, new))
    for _, start, end, new_start, new_end in SequenceMatcher(None, before, after, False).get_opcodes():
        is_line_for_line = end - start == new_end - new_start
        if start < number <= end and is_line_for_line and word.encode() in before[number - 1]:
            return number - start + new_start
    return None
