"""Which commits come before which."""

from collections.abc import Collection, Iterable, Sequence
from itertools import chain

from disttest.core.git import Repository, is_hash


class Ancestry:
    """The order of some commits, as far as git and the recorded links can tell. Hashes may be short."""

    def __init__(
        self, commits: Sequence[str], repository: Repository | None, links: Iterable[tuple[str, str]] = ()
    ) -> None:
        """A link is a commit and one in its past. Where nothing tells, `commits` keep their order."""
        parents = repository.graph(commits) if repository else {}
        self._in_git, links = set(parents), list(links)
        hashes = sorted(filter(is_hash, {*commits, *parents, *chain(*links)}), key=len)
        sizes = set(map(len, hashes))
        self._full = {commit[:size]: commit for commit in hashes for size in sizes}
        for commit, earlier in links:
            parents.setdefault(self._name(commit), []).append(self._name(earlier))

        self._parents = parents
        self._places: dict[str, int] = {}
        self._pasts: dict[str, int] = {}
        """For each commit, a bit at its own place and at that of each commit in its past."""
        wanted = dict.fromkeys(map(self._name, commits))
        stack = list(reversed(wanted))
        entered = set()
        while stack:
            if (commit := stack[-1]) not in entered:
                entered.add(commit)
                stack += (parent for parent in parents.get(commit, ()) if parent not in entered)
            elif stack.pop() not in self._pasts:
                past = 1 << self._places.setdefault(commit, len(self._places)) if commit in wanted else 0
                for parent in parents.get(commit, ()):
                    past |= self._pasts.get(parent, 0)
                self._pasts[commit] = past

    def is_in_git(self, commit: str) -> bool:
        return self._name(commit) in self._in_git

    def place(self, commit: str | None) -> int:
        """Higher than that of any commit in its past. An unknown commit has -1."""
        return self._places.get(self._name(commit), -1)

    def contains(self, commit: str | None, other: str | None) -> bool:
        """Whether `other` is `commit`, or is in its past."""
        place = self.place(other)
        return place >= 0 and bool(self._pasts.get(self._name(commit), 0) >> place & 1)

    def has_merge_between(self, commit: str | None, earlier: str | None) -> bool:
        """Whether the way back from `commit` forks before it comes to `earlier`, which is in its past."""
        way = {self._name(commit)}
        while len(way) == 1 and self._name(earlier) not in way:
            way = set(self._parents[way.pop()])
        return len(way) > 1

    def last_line(self, commits: Collection[str]) -> set[str]:
        """The newest of them, back to where two lie side by side, so that neither is the newer."""
        line, earlier = set(), 0
        for commit in sorted(commits, key=self.place):
            line.add(commit)
            if earlier & ~self._pasts[self._name(commit)]:
                line.clear()
            earlier |= 1 << self.place(commit)
        return line

    def _name(self, commit: str | None) -> str:
        return self._full.get(commit or "", commit or "")
