"""Which runs may forgive a failure, or show that a skip can go: those of committed code on the trunk."""

from collections.abc import Collection
from functools import cached_property

from disttest.core.git import Repository, is_same_commit, plain_branch
from disttest.core.result import Origin

USUAL_NAMES = ("main", "master", "trunk")
HOW_TO_NAME_IT = "set `trunk:` in configs/disttest.yaml"


def is_same_code(one: Origin, other: Origin) -> bool:
    """A commit of torch that is unknown may be the same."""
    torch = one.torch_commit, other.torch_commit
    return (
        is_same_commit(one.commit, other.commit)
        and bool(one.dirty) == bool(other.dirty)
        and (not all(torch) or is_same_commit(*torch))
    )


def trunk_name(named: str | None, repository: Repository | None, runs: Collection[Origin]) -> str | None:
    """The branch that the defaults name, or else git's `origin/HEAD`, or else one with a usual name."""
    branches = {plain_branch(run.branch) for run in runs if run.branch and not run.pull_request}
    usual = next((name for name in USUAL_NAMES if name in branches), None)
    return plain_branch(named) if named else (repository and repository.default_branch()) or usual


def later_commits(
    run: Origin, others: Collection[Origin], named_trunk: str | None, repository: Repository | None
) -> tuple[str, ...] | None:
    """Those of `others` that have gone past the run, on its branch or the trunk. None if git cannot tell."""
    commits = {other.commit for other in others if other.commit}
    later = repository.after(run.commit, commits) if repository and run.commit and commits else None
    if not (later and repository):
        return None if later is None else ()
    if run.branch:
        branches = run.branch, trunk_name(named_trunk, repository, others)
        later &= {other.commit for other in others if other.branch in branches and not other.pull_request}
        later -= repository.dropped(later, run.branch)
    return tuple(sorted(later))


class Trunk:
    def __init__(self, named: str | None, repository: Repository | None, runs: Collection[Origin]) -> None:
        """`runs` are those that it will be asked about."""
        self.name = trunk_name(named, repository, runs)
        self._repository, self._runs = repository, runs
        self._commits = {run.commit for run in runs if run.commit}

    @cached_property
    def _dropped(self) -> set[str]:
        return self._repository.dropped(self._commits, self.name) if self._repository and self.name else set()

    def objection(self, run: Origin) -> str:
        """What a run says against itself. A report that the user names counts where there is nothing."""
        if run.dirty:
            return "it is not of committed code"
        if run.pull_request:
            return "it is of a pull request"
        if run.branch and plain_branch(run.branch) != self.name:
            known = f"the trunk is {self.name}" if self.name else "the trunk is unknown"
            return f"it is of the branch {run.branch}, and {known}; to name another, {HOW_TO_NAME_IT}"
        return f"its commit is no longer on {self.name}" if run.commit in self._dropped else ""

    def doubt(self, run: Origin) -> str:
        """The objection, or else what the run leaves open. One of a history counts where there is nothing."""
        if objection := self.objection(run):
            return objection
        unknown = [name for name, value in (("commit", run.commit), ("branch", run.branch)) if not value]
        flags = " and ".join(f"--{name}" for name in unknown)
        remedy = f"run on a branch of a git checkout, or give {flags} to `history add`"
        return f"it names no {' and no '.join(unknown)}; {remedy}" if unknown else ""

    def commits_after(self, run: Origin) -> set[str]:
        """Those that build on the run's. They have whatever it broke."""
        if not (run.commit and self._commits):
            return set()
        if self._repository and (later := self._repository.after(run.commit, self._commits)) is not None:
            return later
        # Where git cannot tell, the trunk's commits are in the order of their times.
        made = run.committed
        if made is None or self.doubt(run):
            return set()
        return {each.commit for each in self._runs if each.commit and (each.committed or 0) > made}
