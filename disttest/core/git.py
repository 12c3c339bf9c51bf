"""What git knows about a checkout and its commits."""

import os
import re
import subprocess
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from disttest.core.result import Origin

_SECONDS, _BLAME_SECONDS = 20, 30
_STATUS = ("--porcelain=v2", "-z", "--branch", "--untracked-files=normal", "--ignore-submodules=untracked")
_NAME_A_REPOSITORY = ("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
_HASH = re.compile(r"[0-9a-f]{4,64}")


class GitFailed(Exception):
    pass


def without_repository() -> dict[str, str]:
    """Our environment, in which git goes by its folder. Hooks and aliases get variables against that."""
    return {name: value for name, value in os.environ.items() if name not in _NAME_A_REPOSITORY}


def is_hash(text: str) -> bool:
    return bool(_HASH.fullmatch(text))


def is_same_commit(one: str | None, other: str | None) -> bool:
    """Whether both name one commit. Either may be a short hash."""
    if not (one and other):
        return False
    short, long = sorted((one, other), key=len)
    return long.startswith(short) if is_hash(short) and is_hash(long) else one == other


def plain_branch(name: str) -> str:
    """A branch's name without the ref or remote before it. Jenkins, for one, says `origin/main`."""
    return re.sub(r"^(refs/heads/|(refs/)?(remotes/)?origin/)", "", name)


def repository_top(folder: Path) -> Path | None:
    return next((up for up in (folder, *folder.parents) if os.path.exists(up / ".git")), None)


def find_repository(folders: Iterable[Path]) -> "Repository | None":
    """The repository of the first folder that is in one."""
    tops = (repository_top(folder.resolve()) for folder in folders)
    return next((Repository(top) for top in tops if top), None)


def _may_change_tests(untracked: Collection[Path], test_files: Collection[Path]) -> bool:
    """Whether an untracked file is Python beside or above the tests. Others may be a run's own reports."""
    own = [folder.resolve() for folder in {file.parent for file in test_files}]
    folders = {up for folder in own for up in (folder, *folder.parents)}
    # git names an untracked folder, and not the files in it.
    return any(path in folders or (path.suffix == ".py" and path.parent in folders) for path in untracked)


@dataclass(frozen=True)
class Repository:
    top: Path

    def checkout(self, test_files: Collection[Path]) -> Origin:
        """The commit, branch and parents of what is checked out, and whether it is dirty."""
        lines = self.git("status", *_STATUS).split("\0")[:-1]
        headers = dict(line[2:].partition(" ")[::2] for line in lines if line.startswith("# "))
        untracked = [self.top / line[2:] for line in lines if line.startswith("? ")]
        commit, branch = headers.get("branch.oid"), headers.get("branch.head")
        is_edited = len(lines) > len(headers) + len(untracked)
        is_dirty = is_edited or bool(untracked and _may_change_tests(untracked, test_files))
        commit = None if commit == "(initial)" else commit
        parents = commit and self.parents(commit)
        return Origin(commit, None if branch == "(detached)" else branch, is_dirty, parents=parents)

    def parents(self, commit: str) -> str | None:
        """Their hashes, with spaces between. The commit's own object names them even in a shallow clone."""
        header = self._ask("cat-file", "commit", "--end-of-options", commit).partition("\n\n")[0]
        return " ".join(re.findall(r"^parent (\w+)$", header, re.MULTILINE)) or None

    def commit_named(self, name: str) -> str | None:
        return self._ask("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}") or None

    def default_branch(self) -> str | None:
        prefix = "refs/remotes/origin/"
        return self._ask("symbolic-ref", "--quiet", f"{prefix}HEAD").removeprefix(prefix) or None

    def tip(self, branch: str) -> str | None:
        """The branch's last commit. The remote's comes first, since it is the one that everybody shares."""
        return self.commit_named(f"refs/remotes/origin/{branch}") or self.commit_named(f"refs/heads/{branch}")

    def graph(self, commits: Collection[str]) -> dict[str, list[str]]:
        """The parents of those commits that git has, and of all between them. Empty where git fails."""
        # With --missing, a partial clone does not go to its remote for a commit that it lacks.
        command = ("rev-list", "--ignore-missing", "--missing=allow-any", "--stdin")
        try:
            known = self.git(*command, "--no-walk", lines=filter(is_hash, commits)).split()
            # Nothing before their common ancestor bears on their order.
            base = self._ask("merge-base", "--octopus", *known).split()
            listed = self.git(*command, "--parents", lines=[*known, *(f"^{each}" for each in base)])
        except GitFailed:
            return {}
        return {commit: parents for commit, *parents in map(str.split, (*known, *listed.splitlines()))}

    def blame(self, path: Path, lines: Iterable[int]) -> str:
        """git's porcelain blame of these lines, or else of all. Empty where git cannot tell."""
        command = ("blame", "--line-porcelain", "-w", *(f"-L{line},{line}" for line in lines))
        return "" if is_shallow(self) else self._ask(*command, "--", str(path), seconds=_BLAME_SECONDS)

    def _ask(self, *arguments: str, seconds: float = _SECONDS) -> str:
        """git's answer, or nothing where it fails."""
        try:
            return self.git(*arguments, seconds=seconds).removesuffix("\n")
        except GitFailed:
            return ""

    def git(self, *arguments: str, lines: Iterable[str] = (), seconds: float | None = _SECONDS) -> str:
        try:
            done = subprocess.run(
                ["git", "--no-optional-locks", *arguments],
                cwd=self.top,
                env=without_repository(),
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
def is_shallow(repository: Repository) -> bool:
    return repository._ask("rev-parse", "--is-shallow-repository") != "false"
