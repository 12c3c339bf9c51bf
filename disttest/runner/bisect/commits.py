"""`bisect --good --bad`: git's bisection, in a worktree of our own."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from disttest.core.errors import CannotRun, InputError
from disttest.core.git import GitFailed, Repository, is_shallow, without_repository
from disttest.core.text import some_of
from disttest.runner.bisect.attempts import last_lines
from disttest.runner.bisect.moving import Move, installed_from
from disttest.runner.bisect.search import Progress, Runs, Untestable
from disttest.runner.inputs import Inputs

_PREFIX = "disttest-bisect-"
_LINES_OF_A_BUILD = 20
_ENDS_WITH_ITS_INPUT = 'exec 3<&0; (read _ <&3; kill 0) & exec sh -c "$1" </dev/null 3<&-'
"""Runs a command, and ends its process group once our pipe closes, as it does however we end."""


def _git(top: Path, *arguments: str) -> list[str]:
    """The user's hooks are not for our checkouts, and a large one may take minutes."""
    return Repository(top).git("-c", "core.hooksPath=/dev/null", *arguments, seconds=None).splitlines()


def commit_of(repository: Repository, flag: str, name: str) -> str:
    if commit := repository.commit_named(name):
        return commit
    hint = "; this clone is shallow, so try `git fetch --unshallow`" if is_shallow(repository) else ""
    raise InputError(f"{flag} {name}: {repository.top} has no such commit{hint}")


class Commits:
    def __init__(
        self, repository: Repository, good: str, bad: str, setup: str | None, inputs: Inputs, scratch: Path
    ) -> None:
        self.good, self.bad = good, bad
        self._checkout, self._setup, self._inputs, self._scratch = repository.top, setup, inputs, scratch
        if not _git(self._checkout, "rev-list", "--max-count=1", bad, f"^{good}"):
            how = "the same commit as" if good == bad else "older than"
            raise InputError(f"--bad {self.label(bad)} is {how} --good {self.label(good)}")
        # In a shallow clone, the oldest commit would take the blame for all that are missing before it.
        roots = _git(self._checkout, "rev-list", "--max-parents=0", bad, f"^{good}")
        if any(map(repository.parents, roots)):
            raise InputError("this shallow clone lacks commits between the ends; run `git fetch --unshallow`")

    @contextmanager
    def worktree(self, progress: Progress) -> Iterator[None]:
        """It lies outside the checkout, whose `conftest.py` and settings would apply to it otherwise.

        After an interruption it stays if it may hold a build.
        """
        self._top = Path(progress.worktree)
        is_listed = f"worktree {self._top}" in _git(self._checkout, "worktree", "list", "--porcelain")
        if not (is_listed and self._top.parent.name.startswith(_PREFIX) and (self._top / ".git").exists()):
            self._top = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve() / self._checkout.name
        is_kept = False
        try:
            if self._top.is_relative_to(self._checkout):
                raise CannotRun("TMPDIR is inside the checkout; set it to a folder outside")
            if not self._top.exists():
                _git(self._checkout, "worktree", "add", "--no-checkout", "--detach", str(self._top), self.bad)
            # An interruption may have killed git in mid-checkout.
            (self._top / _git(self._top, "rev-parse", "--git-path", "index.lock")[0]).unlink(missing_ok=True)
            progress.worktree = str(self._top)
            self._move = Move(self._checkout, self._top, self._inputs, builds=bool(self._setup))
            yield
            if edited := self._move.edited_tests():
                progress.notes.append(f"no step had your uncommitted edits of {some_of(edited, 3)}")
            for package, _, is_editable in installed_from(self._top):
                how = f"pip install {'--editable ' * is_editable}{self._checkout}"
                progress.notes.append(
                    f"--setup has installed another commit's {package.name}; go back with `{how}`"
                )
        except KeyboardInterrupt:
            is_kept = bool(self._setup)
            raise
        finally:
            if not is_kept:
                self._remove()

    def _remove(self) -> None:
        shutil.rmtree(self._top.parent, ignore_errors=True)
        with suppress(GitFailed):
            _git(self._checkout, "worktree", "remove", "--force", str(self._top))

    def label(self, name: str) -> str:
        return name[:10]

    def subject(self, name: str) -> str:
        return "".join(_git(self._checkout, "rev-list", "--max-count=1", "--format=%s", name)[1:])

    def prepare(self, name: str) -> Runs:
        # What follows deletes files, and git would go upward from a worktree that a build has broken.
        if _git(self._top, "rev-parse", "--show-toplevel") != [str(self._top)]:
            raise CannotRun(f"{self._top} is no longer a worktree")
        # Ignored files stay, so builds can be incremental. Bytecode knows its source only to the second.
        _git(self._top, "checkout", "--force", "--no-recurse-submodules", "--detach", name)
        _git(self._top, "clean", "-fdx", "--", "*__pycache__*")
        _git(self._top, "clean", "-ffd")
        self._move.copy_new_tests()
        if self._setup:
            self._build(self._setup)
        return partial(self._move.place().attempts, self._scratch)

    def _build(self, command: str) -> None:
        with (
            (log := self._scratch / "setup.log").open("wb") as output,
            subprocess.Popen(
                ["sh", "-c", _ENDS_WITH_ITS_INPUT, "sh", command],
                cwd=self._top,
                env={**without_repository(), **self._move.variables()},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            ) as build,
        ):
            code = build.wait()
        if code:
            message = f"--setup exited with {code}: {last_lines(log, 1)}".removesuffix(": ")
            raise Untestable(message, last_lines(log, _LINES_OF_A_BUILD))

    def _ends(self, progress: Progress) -> tuple[str, list[str]]:
        return [self.bad, *progress.named("bad")][-1], [self.good, *progress.named("good")]

    def next(self, progress: Progress) -> str | None:
        """git is told all steps anew each time, so that it has no state that could differ from ours."""
        if not (left := self.left(progress)):
            return None
        bad, good = self._ends(progress)
        try:
            _git(self._top, "bisect", "start", "--no-checkout", bad, *good, "--")
            if skipped := [name for name in progress.named("skipped") if name != self.good]:
                _git(self._top, "bisect", "skip", *skipped)
        except GitFailed:  # git also fails where only skipped commits are left.
            if not all(map(progress.step, left)):
                raise
        (commit,) = _git(self._top, "rev-parse", "BISECT_HEAD")
        return None if progress.step(commit) else commit

    def left(self, progress: Progress) -> list[str]:
        bad, good = self._ends(progress)
        lines = _git(
            self._checkout, "rev-list", "--reverse", "--parents", bad, *(f"^{each}" for each in good)
        )
        parents = {commit: rest for commit, *rest in map(str.split, lines)}
        # git takes a good end, or a merge base, for good even where it could not be tested.
        before = {each for rest in parents.values() for each in rest} - parents.keys()
        return [*(name for name in progress.named("skipped") if name in before), *parents]
