"""One test in several reports: the worst result counts, unless the user says that they are retries."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from disttest.core.result import RankReport
from disttest.track.table import Case, Record, as_case, badness, retried, worse

# `result.rank0.xml`, `local_rank_0/`, and torchrun's `attempt_0/0/`.
_RANK = re.compile(
    r"(?:(?<![a-z])(?:local|global)?ranks?[-_.= ]?|attempt_\d+/(?=\d+/))(\d{1,9})", re.IGNORECASE
)


class Source(NamedTuple):
    """The report that holds a result."""

    name: str
    rank: str
    """Empty where the path does not say."""

    @classmethod
    def named(cls, name: str) -> "Source":
        return cls(name, ".".join(str(int(number)) for number in _RANK.findall(name)))


Seen = Sequence[tuple[Source, Record]]
"""A test's results, in the order of time."""


def one_result(seen: Seen, *, as_retries: bool) -> Case:
    if as_retries:
        seen = _after_retries(seen)
    cases = [as_case(record) for _, record in seen]
    worst = reduce(worse, cases)
    if len(cases) == 1 or worst.outcome != "failed" or not worst.attempts or worst.result:
        return worst
    shown = max(cases, key=badness)
    reports = tuple(
        RankReport(f"rank {rank}" if rank else name, case.outcome, _said(case, case is shown))
        for ((name, rank), _), case in zip(seen, cases, strict=True)
    )
    return worst._replace(attempts=(replace(worst.attempts[0], ranks=reports), *worst.attempts[1:]))


def _after_retries(seen: Seen) -> Seen:
    """A result for each rank, since one rank is never the retry of another."""
    ranks: dict[str, tuple[Source, Record]] = {}
    for source, record in seen:
        earlier = ranks.get(source.rank)
        ranks[source.rank] = source, retried(earlier[1], record) if earlier else record
    return list(ranks.values())


def _said(case: Case, is_shown: bool) -> str:
    """A report's output, after its traceback unless the result shows that already."""
    if not case.attempts:
        return ""
    first = case.attempts[0]
    texts = ("" if is_shown else first.details or first.message, *(rank.output for rank in first.ranks))
    return "\n".join(filter(None, texts))
