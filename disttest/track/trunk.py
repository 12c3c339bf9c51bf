"""Which runs may forgive a failure, or show that a skip can go: those of committed code on the trunk.

A run's word that it was on the trunk is not enough, since its commit may since have been amended or
pushed away. So its commit must be shown to be the judged commit, or in its past.

A shallow clone lacks the past. There the proof is a chain of parents, which each run records.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property

from disttest.core.git import GitFailed, is_same_commit, is_shallow, plain_branch
from disttest.core.project import Project
from disttest.core.result import Origin
from disttest.core.suite import Suite
from disttest.track.ancestry import Ancestry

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


def links_to_parents(runs: Iterable[Origin]) -> Iterator[tuple[str, str]]:
    return ((run.commit, parent) for run in runs if run.commit for parent in (run.parents or "").split())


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
        self._runs, self._given = runs, judged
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
        commit = self._judged.commit
        if not (run.commit and commit) or self.ancestry.contains(commit, run.commit):
            return ""
        if self.ancestry.contains(run.commit, commit):
            return "it is a run of a later commit"
        if not self.knows_the_past():
            return f"nothing here shows that its commit comes before this one; {HOW_TO_SHOW_THE_PAST}"
        return "this code lacks its commit, which was amended or has not been merged into it"

    def doubt(self, run: Origin) -> str:
        """Why a run of a history does not count, or "". Such a run must also name its commit and branch."""
        unknown = [name for name, value in (("commit", run.commit), ("branch", run.branch)) if not value]
        if not unknown or run.dirty or run.pull_request:
            return self.objection(run)
        flags = " and ".join(f"--{name}" for name in unknown)
        remedy = f"run on a branch of a git checkout, or give {flags} to `history add`"
        return f"it names no {' and no '.join(unknown)}; {remedy}"

    def knows_the_past(self) -> bool:
        """Whether git has the judged commit and all before it."""
        repository, commit = self._repository, self._judged.commit
        return bool(repository and commit and not is_shallow(repository) and self.ancestry.is_in_git(commit))

    def may_hide_newer_than(self, newest: Origin) -> bool:
        """Whether a merge may have brought in a newer run of the trunk, by a way that this clone lacks."""
        commit, contains = self._judged.commit, self.ancestry.contains
        if self.knows_the_past() or not self.ancestry.has_merge_between(commit, newest.commit):
            return False
        others = (run.commit for run in self._runs if run.commit and self._has(run))
        return not all(contains(commit, other) or contains(other, commit) for other in others)

    def has_overtaken(self, run: Origin, other: Origin) -> bool:
        """Whether `run` has gone past `other`, on that one's branch or the trunk. One is the judged run."""
        contains = self.ancestry.contains
        if is_same_commit(run.commit, other.commit) or not contains(run.commit, other.commit):
            return False
        # What a branch has lost, as by a reset, or what only other branches have, is not ahead of it.
        is_near = run.branch in (other.branch, self.name) and not run.pull_request
        return not other.branch or (is_near and any(contains(tip, run.commit) for tip in self._tips))

    @cached_property
    def ancestry(self) -> Ancestry:
        commits = [run.commit for run in (self._judged, *self._runs) if run.commit]
        # Only the trunk's runs lead further: a branch may have merged fixes that its own chain passes by.
        links = links_to_parents([self._judged, *filter(self._has, self._runs)])
        return Ancestry([*commits, *self._tips], self._repository, links)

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
    def _tips(self) -> list[str]:
        """The last commits of the trunk and of the judged branch."""
        names, repository = {self.name, self._judged.branch}, self._repository
        return [tip for name in names if name and repository and (tip := repository.tip(name))]
