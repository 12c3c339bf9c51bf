"""What a search asks of an attempt, what it hears back, and what such answers add up to. Pure."""

import math
import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from disttest.core.result import Attempt
from disttest.runner.protocol.delays import Delay, Meeting, Trial

_TIMED_OUT = re.compile(r"\btimed out\b|\btimeout(Error|Expired)?\b|queue\.Empty| in \d+ ms", re.IGNORECASE)
_NAMES = re.compile(r"'[^']*'|\S*/\S*")
"""Quoted text and paths, in which the word `timeout` says nothing."""

Delays = tuple[Delay, ...]


class Ask(NamedTuple):
    trial: Trial | None = None
    """None runs the test as it is."""
    limit: float = math.inf
    """The seconds after which it counts as hung, if its own limit is longer. Delays come on top."""


class Answer(NamedTuple):
    attempt: Attempt
    meetings: Sequence[Meeting] = ()
    ended: float = 0.0
    happened: Delays = ()
    failed_in_delay: bool = False
    """Its first error was raised while a delay lasted."""

    @property
    def failed(self) -> bool:
        return self.attempt.outcome == "failed"

    @property
    def hung(self) -> bool:
        return self.attempt.kind == "timeout"

    @property
    def ran_out_of_time(self) -> bool:
        """A deadlock outlasts the delay. A limit that expires during one was only too short for it."""
        is_error = self.failed_in_delay and self.attempt.kind == "error"
        return is_error and bool(_TIMED_OUT.search(_NAMES.sub("", self.attempt.message)))

    @property
    def counts(self) -> bool:
        return self.failed and not self.ran_out_of_time


_T = TypeVar("_T")
Steps = Generator[Ask, Answer, _T]
"""A part of a search. It yields each attempt that it wants, and is sent what came of it."""


@dataclass
class Rate:
    failed: int = 0
    runs: int = 0

    def add(self, has_failed: bool) -> None:
        self.failed += has_failed
        self.runs += 1


def chance_of(delayed: Rate, plain: Rate) -> float:
    """Fisher's exact test: how often so many failures would fall on the delayed runs by luck."""
    failed, runs = delayed.failed + plain.failed, delayed.runs + plain.runs
    counts = range(delayed.failed, min(failed, delayed.runs) + 1)
    ways = sum(math.comb(delayed.runs, each) * math.comb(plain.runs, failed - each) for each in counts)
    return ways / math.comb(runs, failed)
