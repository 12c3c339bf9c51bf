"""One test in several reports: tell the ranks of one execution from a series of retries.

Reports are of different ranks where their paths say so, or where they were written at the same time. A retry
can make a failure flaky. Another rank never can.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timezone
from functools import reduce
from typing import NamedTuple

from disttest.model.result import RankReport
from disttest.results.cases import Case, Record, as_case, retried
from disttest.results.junit.reader import Document

# `result.rank0.xml`, `local_rank_0/`, and torchrun's `attempt_0/0/`.
_RANK = re.compile(
    r"(?:(?<![a-z])(?:local|global)?ranks?[-_.= ]?|attempt_\d+/(?=\d+/))(\d{1,9})", re.IGNORECASE
)
_RETRY = re.compile(r"attempt|retry|rerun|(?<![a-z])try", re.IGNORECASE)
_QUICKEST_RETRY = 0.1
"""In seconds: no process ends and starts again sooner."""
_WORST_FIRST = ("failed", "xpassed", "not_run", "flaky", "xfailed", "passed", "skipped")


class Writer(NamedTuple):
    """The process that wrote a report."""

    rank: str
    """Empty where the path does not say."""
    start: float | None
    seconds: float
    is_known: bool
    """Its path or its time says whether it was a retry."""

    @classmethod
    def of(cls, document: Document) -> "Writer":
        rank = ".".join(str(int(number)) for number in _RANK.findall(document.name))
        start = epoch_seconds(document.timestamp)
        is_known = bool(rank or document.runs or start is not None or _RETRY.search(document.name))
        # disttest's own reports hold whole results, which merge by their own rule.
        if document.runs:
            return cls("", None, 0.0, is_known)
        return cls(rank, start, max(document.seconds, _QUICKEST_RETRY), is_known)

    def ran_beside(self, earlier: "Writer") -> bool:
        if self.start is None or earlier.start is None:
            return False
        return earlier.start - self.seconds < self.start < earlier.start + earlier.seconds


def epoch_seconds(timestamp: str) -> float | None:
    try:
        moment = datetime.fromisoformat(timestamp.replace("Z", "+00:00"))
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    except (ValueError, OverflowError):
        return None


def one_result(seen: Sequence[tuple[Writer, Record]]) -> Record:
    """`seen` is in the order of time."""
    ranks: dict[str, list[list[tuple[Writer, Record]]]] = {}
    for writer, record in seen:
        executions = ranks.setdefault(writer.rank, [])
        if executions and any(writer.ran_beside(other) for other, _ in executions[-1]):
            executions[-1].append((writer, record))
        else:
            executions.append([(writer, record)])
    return _worst(
        [
            (rank, reduce(retried, (_worst([("", record) for _, record in each]) for each in executions)))
            for rank, executions in ranks.items()
        ]
    )


def _worst(ranks: Sequence[tuple[str, Record]]) -> Record:
    if len(ranks) == 1:
        return ranks[0][1]
    cases = [as_case(record) for _, record in ranks]
    worst = min(cases, key=lambda case: (_WORST_FIRST.index(case.outcome), -case.duration))
    if worst.outcome != "failed" or not worst.attempts or worst.result:
        return worst
    reports = tuple(
        RankReport(f"rank {rank}" if rank else f"process {number}", case.outcome, _said(case, case is worst))
        for number, ((rank, _), case) in enumerate(zip(ranks, cases, strict=True), 1)
    )
    return worst._replace(attempts=(replace(worst.attempts[0], ranks=reports), *worst.attempts[1:]))


def _said(case: Case, is_shown: bool) -> str:
    """A rank's output, after its traceback unless the result shows that already."""
    if not case.attempts:
        return ""
    first = case.attempts[0]
    texts = ("" if is_shown else first.details or first.message, *(rank.output for rank in first.ranks))
    return "\n".join(filter(None, texts))
