"""`bisect --python`: the same tests, in one environment after another."""

import os
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from disttest.core.errors import InputError
from disttest.runner.bisect.attempts import Place
from disttest.runner.bisect.search import Progress, Runs
from disttest.runner.spec import RunSpec


def interpreter(name: str) -> str:
    """Links stay as they are, since a venv's Python is a link to the one that it was made from."""
    found = shutil.which(os.path.join(name, "bin", "python") if os.path.isdir(name) else name)
    if not found or name.endswith(".py"):
        raise InputError(f"--python {name}: it is no Python and no environment; tests go before --python")
    return os.path.abspath(found)


class Pythons:
    """The first is the good end, and the last the bad one."""

    def __init__(self, names: Sequence[str], spec: RunSpec, scratch: Path) -> None:
        self._paths = {name: interpreter(name) for name in names}
        if len(self._paths) < max(2, len(names)):
            raise InputError("--python takes two or more different environments, the good one first")
        self._names, self._spec, self._scratch = list(names), spec, scratch
        self.good, self.bad = names[0], names[-1]

    def label(self, name: str) -> str:
        return name

    def subject(self, name: str) -> str:
        return ""

    def prepare(self, name: str) -> Runs:
        # A test that starts `python` or `torchrun` must get this environment's.
        path = os.pathsep.join([os.path.dirname(self._paths[name]), *os.get_exec_path()])
        return partial(
            Place(self._spec, Path.cwd(), self._paths[name], {"PATH": path}).attempts, self._scratch
        )

    def next(self, progress: Progress) -> str | None:
        untried = [name for name in self.left(progress) if not progress.step(name)]
        return untried[len(untried) // 2] if untried else None

    def left(self, progress: Progress) -> list[str]:
        after = max(map(self._names.index, progress.named("good")), default=-1)
        last = min(map(self._names.index, (self.bad, *progress.named("bad"))))
        return self._names[after + 1 : last + 1]
