"""Leave out the runs that would give a false picture of the present: of older commits, or of a few tests."""

from collections.abc import Sequence
from itertools import islice, takewhile

from disttest.track.history.nights import Part
from disttest.track.history.records import RECENT


def without_older_commits(parts: Sequence[Part]) -> list[Part]:
    """A run goes if a later commit has already run the same tests. `parts` are oldest first."""
    kept = []
    by_commit: dict[tuple[str, str], list[Part]] = {}
    order: dict[tuple[str, str], dict[str, int]] = {}
    for part in parts:
        about, origin = part.about, part.about.origin
        later = about.later_commits
        if origin.commit and origin.branch and not origin.pull_request:
            # Where git could not tell, the commits of a branch are in the order of their first runs.
            seen = order.setdefault((about.full_label, origin.branch), {})
            place = seen.setdefault(origin.commit, len(seen))
            later = tuple(islice(reversed(seen), len(seen) - place - 1)) if later is None else later
        rivals = (rival for commit in later or () for rival in by_commit.get((about.full_label, commit), ()))
        if not any(map(part.has_same_tests, rivals)):
            kept.append(part)
            by_commit.setdefault((about.full_label, origin.commit or ""), []).append(part)
    return kept


def without_few_tests(parts: Sequence[Part]) -> list[Part]:
    """A run of selected tests goes if a run near it in time has them among twice as many."""

    def is_few(part: Part) -> bool:
        about = part.about
        return any(
            (other.about.full_label, other.about.finished) == (about.full_label, True)
            and other.about.selection != about.selection
            and abs(other.about.started - about.started) <= RECENT
            and part.shared(other).size
            for other in takewhile(lambda other: _size(other) >= 2 * _size(part), largest_first)
        )

    largest_first = sorted(parts, key=_size, reverse=True)
    return [part for part in parts if not (part.about.selection and is_few(part))]


def _size(part: Part) -> int:
    return part.run.tests * (part.about.shard.count if part.about.shard else 1)
