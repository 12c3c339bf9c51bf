"""What `hunt` and `run --delay` need of the scheduler: a say in each attempt of a test."""

from collections.abc import Sequence
from typing import Protocol

from disttest.core.result import Attempt


class Delayer(Protocol):
    def wants_attempt(self) -> bool | None:
        """Whether the test is to run, or run again. None leaves that to the policy."""

    def time_limit(self, usual: float) -> float: ...

    def prepare(self, folder: str) -> None:
        """The test is about to run, and its processes look into that folder."""

    def review(self, folder: str, attempts: Sequence[Attempt], failed_at: float) -> Sequence[str]:
        """It has run, more than once if a plugin has retried it. Returns warnings.

        `failed_at` is when a process first raised an error, on the monotonic clock.
        """
