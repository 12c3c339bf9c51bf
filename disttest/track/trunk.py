"""Which runs may forgive a failure, or show that a skip can go: those of committed code on the trunk.

A run's word that it was on the trunk is not enough, since its commit may since have been amended or
pushed away. So its commit must be shown to be in the past of the code that is judged. For code on another
branch, a commit that is on the trunk as it stands will also do, unless it builds on that code.

A shallow clone lacks the past. There the proof is a chain of parents, which each run records.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property

from disttest.core.git import GitFailed, is_same_commit, plain_branch
from disttest.core.project import Project
from disttest.core.result import Origin
from disttest.core.suite import Suite

USUAL_NAMES = ("main", "master", "trunk")
HOW_TO_NAME_IT = "set `trunk:` in configs/disttest.yaml"
HOW_TO_SHOW_THE_PAST = "use a full clone of the tests' repository, with `fetch-depth: 0` in actions/checkout"


def is_same_code(one: Origin, other: Origin) -> bool:
    """Whether two runs tested the same commits. A commit of torch that is unknown may be the same."""
    torch = one.torch_commit, other.torch_commit
    return (
        is_same_commit(one.commit, other.commit)
        and bool(one.dirty) == bool(other.dirty)
        and (not all(torch) or is_same_commit(*torch))
    )


def overruled(origin: Origin, stated: Origin) -> Origin:
    """`origin` with whatever `stated` knows. Its parents are forgotten if it gets another commit."""
    if stated.commit and not is_same_commit(stated.commit, origin.commit):
        origin = replace(origin, parents=None)
    return replace(origin, **{name: value for name, value in asdict(stated).items() if value is not None})


class Trunk:
    """Decides which of some runs count for the code that is judged."""

    def __init__(
        self,
        project: Project,
        runs: Collection[Origin],
        judged: Origin | None = None,
        suites: Sequence[Suite] = (),
    ) -> None:
        """Without `judged`, the code is what is checked out."""
        self._repository = repository = project.repository(suites)
        self._runs, self._commits = runs, {run.commit for run in runs if run.commit}
        self._given = judged
        branches = {plain_branch(run.branch) for run in runs if run.branch and not run.pull_request}
        usual = next((name for name in USUAL_NAMES if name in branches), None)
        named = project.defaults.trunk
        self.name = plain_branch(named) if named else (repository and repository.default_branch()) or usual

    def objection(self, run: Origin) -> str:
        """Why a report that the user names does not count, or "". What it does not say is no objection."""
        if run.dirty:
            return "it is not of committed code"
        if run.pull_request:
            return "it is of a pull request"
        if run.branch and not self._has(run):
            known = f"the trunk is {self.name}" if self.name else "the trunk is unknown"
            return f"it is of the branch {run.branch}, and {known}; to name another, {HOW_TO_NAME_IT}"
        if not (run.commit and self._judged.commit) or run.commit in self._counted:
            return ""
        if self._later is None:
            return f"nothing here shows that its commit comes before this one; {HOW_TO_SHOW_THE_PAST}"
        if run.commit in self._later:
            return "it is a run of a later commit"
        return f"its commit was amended, has left {self.name or 'the trunk'}, or has not been fetched"

    def doubt(self, run: Origin) -> str:
        """Why a run of a history does not count, or "". Such a run must also name its commit and branch."""
        unknown = [name for name, value in (("commit", run.commit), ("branch", run.branch)) if not value]
        if not unknown or run.dirty or run.pull_request:
            return self.objection(run)
        flags = " and ".join(f"--{name}" for name in unknown)
        remedy = f"run on a branch of a git checkout, or give {flags} to `history add`"
        return f"it names no {' and no '.join(unknown)}; {remedy}"

    def commits_that_overtook(self) -> tuple[str, ...] | None:
        """The commits that have gone past the judged one, on its branch or the trunk. None if unknown."""
        later, branch, repository = self._later, self._judged.branch, self._repository
        if later and branch and repository:
            # What a branch has lost, as by a reset, or what only other branches have, is not ahead of it.
            names = {branch, self.name or branch}
            later = later & {run.commit for run in self._runs if run.branch in names and not run.pull_request}
            later = repository.ancestors([tip for name in names if (tip := repository.tip(name))], later)
        return None if later is None else tuple(sorted(later))

    def _has(self, run: Origin) -> bool:
        return bool(run.branch and plain_branch(run.branch) == self.name and not run.pull_request)

    @cached_property
    def _judged(self) -> Origin:
        judged, repository = self._given or Origin(), self._repository
        with suppress(GitFailed):
            if repository and not self._given:
                judged = repository.checkout(())
            if repository and judged.commit and judged.parents is None:
                judged = replace(judged, parents=repository.parents(judged.commit))
        return judged

    @cached_property
    def _later(self) -> set[str] | None:
        """The commits that build on the judged one, and so have whatever it broke. None if unknown."""
        commit = self._judged.commit
        return self._repository.descendants(commit, self._commits) if self._repository and commit else None

    @cached_property
    def _counted(self) -> set[str]:
        """The commits of the runs that meet the rule in this module's docstring."""
        judged, repository = self._judged, self._repository
        tips = [judged.commit or "", *(judged.parents or "").split()]
        if repository and self.name and not self._has(judged) and self._later is not None:
            tips.append(repository.tip(self.name) or "")
        found = {commit for commit in self._commits for tip in tips if is_same_commit(commit, tip)}
        found |= repository.ancestors(tips, self._commits) if repository else set()

        # Only the trunk's runs lead further: a branch may have merged fixes that its own chain passes by.
        parents = {run.commit: run.parents.split() for run in self._runs if run.parents and self._has(run)}
        newest = found
        while newest := {parent for commit in newest for parent in parents.get(commit, ())} - found:
            found |= newest
        return found - (self._later or set())
