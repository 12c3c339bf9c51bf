"""What git knows about a checkout and its commits."""

import os
import re
import subprocess
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

_SECONDS, _BLAME_SECONDS = 20, 30
_STATUS = ("--porcelain=v2", "-z", "--branch", "--untracked-files=normal", "--ignore-submodules=untracked")
_HASH = re.compile(r"[0-9a-f]{4,64}")


class GitFailed(Exception):
    pass


class Checkout(NamedTuple):
    commit: str | None
    branch: str | None
    dirty: bool


def is_hash(text: str) -> bool:
    return bool(_HASH.fullmatch(text))


def is_same_commit(one: str | None, other: str | None) -> bool:
    """Either may be a short hash."""
    if not (one and other):
        return False
    short, long = sorted((one, other), key=len)
    return long.startswith(short) if is_hash(short) and is_hash(long) else one == other


def _among(hashes: Collection[str], commits: Collection[str]) -> set[str]:
    """Those of `commits`, which may be short, that are among the full `hashes`."""
    sizes = {len(commit) for commit in commits if is_hash(commit)}
    return {each[:size] for size in sizes for each in hashes}.intersection(commits)


def repository_top(folder: Path) -> Path | None:
    return next((up for up in (folder, *folder.parents) if os.path.exists(up / ".git")), None)


def find_repository(folders: Iterable[Path]) -> "Repository | None":
    """That of the first folder which is in one."""
    tops = (repository_top(folder.resolve()) for folder in folders)
    return next((Repository(top) for top in tops if top), None)


def _is_any_beside(untracked: Collection[Path], test_files: Collection[Path]) -> bool:
    """Whether one is Python, beside the tests or above them. A run's own reports are untracked too."""
    own = [folder.resolve() for folder in {file.parent for file in test_files}]
    folders = {up for folder in own for up in (folder, *folder.parents)}
    # git names an untracked folder, and not the files in it.
    return any(path in folders or (path.suffix == ".py" and path.parent in folders) for path in untracked)


@dataclass(frozen=True)
class Repository:
    top: Path

    def checkout(self, test_files: Collection[Path]) -> Checkout:
        lines = self._git("status", *_STATUS).split("\0")[:-1]
        headers = dict(line[2:].partition(" ")[::2] for line in lines if line.startswith("# "))
        untracked = [self.top / line[2:] for line in lines if line.startswith("? ")]
        commit, branch = headers.get("branch.oid"), headers.get("branch.head")
        is_edited = len(lines) > len(headers) + len(untracked)
        return Checkout(
            None if commit == "(initial)" else commit,
            None if branch == "(detached)" else branch,
            dirty=is_edited or bool(untracked and _is_any_beside(untracked, test_files)),
        )

    def commit_time(self, commit: str) -> int:
        return int(self._git("rev-list", "--max-count=1", "--timestamp", commit, "--").split()[0])

    def commit_named(self, name: str) -> str | None:
        try:
            return self._git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").strip()
        except GitFailed:
            return None

    def default_branch(self) -> str | None:
        prefix = "refs/remotes/origin/"
        try:
            return self._git("symbolic-ref", "--quiet", f"{prefix}HEAD").strip().removeprefix(prefix)
        except GitFailed:
            return None

    def after(self, commit: str, among: Collection[str]) -> set[str] | None:
        """Those that build on `commit`. None where git cannot tell."""
        try:
            return self._beyond([commit], among, "--ancestry-path") if is_hash(commit) else None
        except GitFailed:
            return None

    def dropped(self, among: Collection[str], branch: str) -> set[str]:
        """Those at which the branch once stood here, and which it has lost, as to an amend or a reset."""
        refs = (f"refs/heads/{branch}", f"refs/remotes/origin/{branch}")
        try:
            found = self._git("for-each-ref", "--format=%(refname)", *refs).split() if among else []
            # A commit that is merely ahead of a stale ref is in no reflog.
            once = self._git("rev-list", "--walk-reflogs", *found, "--").split() if found else []
            return self._beyond(found, had) if (had := _among(once, among)) else set()
        except GitFailed:
            return set()

    def blame(self, path: Path, lines: Iterable[int]) -> str:
        """Of these lines, or else of all. Empty where git cannot tell."""
        command = (
            "blame",
            "--line-porcelain",
            "-w",
            *(f"-L{line},{line}" for line in lines),
            "--",
            str(path),
        )
        try:
            return "" if _is_shallow(self) else self._git(*command, seconds=_BLAME_SECONDS)
        except GitFailed:
            return ""

    def _beyond(self, tips: Collection[str], among: Collection[str], *flags: str) -> set[str]:
        """Those that git has, and that are not in the past of `tips`."""
        if _is_shallow(self):
            raise GitFailed("a shallow clone does not know the past")
        # With --missing, a partial clone does not go to its remote for a commit that it lacks.
        command = ("rev-list", "--ignore-missing", "--missing=allow-any", *flags, "--stdin")
        listed = self._git(*command, lines=[*filter(is_hash, among), *(f"^{tip}" for tip in tips)])
        return _among(listed.split(), among)

    def _git(self, *arguments: str, lines: Iterable[str] = (), seconds: float = _SECONDS) -> str:
        try:
            done = subprocess.run(
                ["git", "--no-optional-locks", *arguments],
                cwd=self.top,
                input=os.fsencode("".join(f"{line}\n" for line in lines)),
                capture_output=True,
                timeout=seconds,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise GitFailed(str(error)) from None
        if done.returncode:
            raise GitFailed(" ".join(os.fsdecode(done.stderr).split()))
        return os.fsdecode(done.stdout)


@cache
def _is_shallow(repository: Repository) -> bool:
    return repository._git("rev-parse", "--is-shallow-repository").strip() != "false"


def plain_branch(name: str) -> str:
    """Jenkins, for one, says `origin/main`."""
    return re.sub(r"^(refs/heads/|(refs/)?(remotes/)?origin/)", "", name)
