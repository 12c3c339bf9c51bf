"""Retries, repeats and confirmation: when a test runs again, and what its attempts add up to. Pure."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from disttest.core.accelerators import lacks_room
from disttest.core.config.nodes import SECONDS, Node
from disttest.core.files import shown
from disttest.core.plan import PlannedTest
from disttest.core.proof import Execution
from disttest.core.result import Attempt, Outcome, Purpose, Result
from disttest.core.suite import DefaultTimeout
from disttest.runner.attempt.observations import is_echo
from disttest.runner.attempt.state import MAX_LOST_TEMPLATES, Limits
from disttest.runner.protocol.events import Item
from disttest.runner.protocol.requests import CaseId
from disttest.runner.schedule.delayer import Delayer
from disttest.runner.sessions.final_reports import Reported, Seen
from disttest.runner.sessions.keys import SessionKey

CONFIRMED_FAILURES_A_FILE = 3
"""Once this many of a file's failures have stood cold, its others are believed without a slow cold run."""


@dataclass(frozen=True)
class Policy:
    retries: int | None = None
    """Overrides the `retries` of each test's settings, unless it is None."""
    repeat: int = 1
    cold: bool = False
    confirm: bool = True
    fail_fast: bool = False
    maxfail: int = 0
    """Overrides pytest's option, unless it is 0."""
    prove: bool = False
    """Gather the evidence that `unskip` needs: several attempts at each listed test, the last one cold."""
    verify_cold: float = 0.0
    """The percentage of warm passes to run again cold."""
    until_fail: bool = False
    """Run all tests in rounds until one fails, for at most `repeat` rounds."""
    splits_chains: bool = False
    """Tests that depend on each other may be parted, since the caller takes a skip for no pass."""
    delayer: Callable[[PlannedTest], Delayer] | None = None


@dataclass(eq=False)
class ScheduledTest:
    """One test's attempts so far. It is in one place at a time: queued, running, put off, or settled."""

    test: PlannedTest
    policy: Policy
    first_key: SessionKey | None = None
    """The session of its first attempt. None for a test that is skipped or could not be collected."""
    item: Item = field(default_factory=lambda: Item(CaseId("", "")))
    position: int = 0
    """Its position in pytest's order."""
    attempts: list[Attempt] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    purpose: Purpose | None = None
    """The purpose of its next attempt. None for an ordinary one."""
    verify: bool = False
    """Whether it is in the sample for `--verify-cold`."""
    reruns: int = 0
    """How many reruns a plugin would allow, where we do that plugin's job."""
    tries: int = 0
    """How often such a plugin has itself run it again."""
    templates_lost: int = 0
    """How often a template died while it ran, which may be its own doing."""
    starts_lost: int = 0
    """How often one died before it began. One death counts once for each idle slot that it broke."""
    reported: dict[bool, Reported] = field(default_factory=dict)
    """pytest's reports: under True of its last failed attempt, under False of its last other one."""
    seen: Seen | None = None
    properties: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def delayer(self) -> Delayer | None:
        return self.policy.delayer(self.test) if self.policy.delayer else None

    @property
    def is_wanted(self) -> bool:
        """False once a hunt needs no more of it."""
        return not self.delayer or self.delayer.wants_attempt() is not False

    @property
    def _seeks_failure(self) -> bool:
        """The user wants to see it fail, so nothing forgives that."""
        return bool(self.policy.until_fail or self.policy.delayer)

    @property
    def retries(self) -> int:
        """How many retries are allowed in all."""
        asked = self.test.settings.retries if self.policy.retries is None else self.policy.retries
        return max(asked, self.reruns) + self.tries

    @property
    def key(self) -> SessionKey:
        """The session for its next attempt. Only an isolated test is confirmed in a cold session."""
        assert self.first_key is not None
        proves_cold = self._proves and self._next_proof() == "cold"
        is_cold = (self.purpose and self.first_key.isolates) or proves_cold or self._loses_templates
        return replace(self.first_key, cold=True) if is_cold else self.first_key

    @property
    def limits(self) -> Limits:
        settings, given = self.test.settings, self.key.files.options.timeout
        if given is not None and isinstance(settings.timeout, DefaultTimeout):
            settings = replace(settings, timeout=SECONDS.read(Node.of(given, "--disttest-timeout")))
        limits = Limits.of(settings)
        return replace(limits, test=self.delayer.time_limit(limits.test)) if self.delayer else limits

    @property
    def has_cold_ranks(self) -> bool:
        return bool(self.purpose) or self.item.case.function in self.key.files.fallbacks.cold_ranks

    @property
    def holds_reports(self) -> bool:
        """Whether plugins must wait for its reports, because the runner may change its result."""
        may_run_again = self.retries or self.policy.repeat > 1 or self._proves or self.attempts or self.seen
        return bool(may_run_again or self._seeks_failure or self.test.decision != "run" or self.key.ranks)

    def goes_with(self, other: "ScheduledTest") -> bool:
        """Whether both tests can be in one order to a session."""
        return self.test.settings is other.test.settings and self.key == other.key and not self.holds_reports

    @property
    def _loses_templates(self) -> bool:
        return self.templates_lost >= MAX_LOST_TEMPLATES or self.starts_lost >= 5 * MAX_LOST_TEMPLATES

    @property
    def _passes(self) -> int:
        """The number of its ordinary attempts that passed. A pass in confirmation is no retry."""
        return sum(each.outcome == "passed" for each in self.attempts if each.purpose is None)

    @property
    def _proves(self) -> bool:
        return self.policy.prove and self.test.runs_needed is not None

    @property
    def _lacks_passes(self) -> bool:
        """On launched ranks we do the job of the package `flaky`, which can ask for several passes."""
        needed = self.item.min_passes
        return needed > 1 and self.key.ranks > 0 and self._passes < needed

    def _next_proof(self) -> str | None:
        needed = self.test.runs_needed
        return needed.next_start(list(map(Execution.of, self.attempts))) if needed else None

    def next_step(self) -> Literal["again"] | Purpose | None:
        last, count = self.attempts[-1], len(self.attempts)
        failed = last.outcome == "failed"
        if self.delayer and (is_wanted := self.delayer.wants_attempt()) is not None:
            return "again" if is_wanted else None
        if last.outcome == "skipped" or self.test.problem:
            return None
        if self.policy.until_fail:
            has_failed = self.test.decision != "xfail" and any(
                each.outcome == "failed" for each in self.attempts[-1 - self.tries :]
            )
            is_over = has_failed or last.outcome == "xpassed" or count - self.tries >= self.policy.repeat
            return None if is_over else "again"
        if last.outcome == "passed" and last.purpose is None and self._lacks_passes:
            return "again"
        if self._proves:
            return "again" if self._next_proof() else None
        if last.purpose == "confirmation":
            return None
        if last.purpose == "verification":
            return "confirmation" if failed and collided(last) and self.policy.confirm else None
        if count - self.tries < self.policy.repeat:
            return "again"
        if failed and self.policy.repeat == 1 and self.test.decision != "xfail":
            if sum(each.outcome == "failed" for each in self.attempts) <= self.retries:
                return "again"
            # Confirm only a failure that we may have caused, by a warm start or by other tests beside it.
            is_ours = last.warm or (last.crowded and not self.key.files.depends)
            return "confirmation" if is_ours and self.policy.confirm and self.test.decision == "run" else None
        passed_warm = all(each.outcome == "passed" and each.warm for each in self.attempts)
        return "verification" if self.verify and passed_warm and self.test.decision != "xfail" else None

    def result(self) -> Result:
        test, entry = self.test, self.test.entry
        outcome, remark = self._explained(self._outcome())
        reason, source = test.reason, test.skip_source
        if test.decision != "skip" and (outcome == "skipped" or not reason):
            reason = next((each.message for each in self.attempts if each.outcome == outcome != "failed"), "")
            source = "test" if outcome == "skipped" else None
        applied = entry if test.decision in ("xfail", "flaky") or source == "skiplist" else None
        forgiving = test.decision == "flaky" or (outcome == "flaky" and self.retries > 0 and self._passes > 0)
        return Result(
            id=test.id,
            outcome=outcome,
            suite=test.source.suite.name,
            attempts=tuple(self.attempts),
            reason=reason,
            skip_source=source,
            action=applied.action if applied else None,
            entry=f"{shown(applied.path)}:{(test.listed or applied).line}" if applied else None,
            properties=tuple((name, value) for name, values in self.properties.items() for value in values),
            lifted=tuple(each.key for each in test.lifted),
            issue=applied.issue if applied else None,
            owner=applied.owner if applied else None,
            tolerated=outcome in ("failed", "flaky") and forgiving and not self._seeks_failure,
            warnings=tuple(dict.fromkeys(filter(None, (*self.warnings, remark)))),
        )

    def _outcome(self) -> Outcome:
        seen = {attempt.outcome for attempt in self.attempts}
        if self.test.decision == "skip":
            return "skipped"
        if self._lacks_passes:
            if seen == {"passed"}:
                return "not_run"
            seen.discard("passed")
        if self.test.decision == "xfail" and seen != {"skipped"}:
            return "xpassed" if seen & {"passed", "xpassed"} else "xfailed"
        if "failed" in seen:
            return "flaky" if "passed" in seen else "failed"
        order: tuple[Outcome, ...] = ("xpassed", "xfailed", "skipped", "passed")
        return next(outcome for outcome in order if outcome in seen)

    def _explained(self, outcome: Outcome) -> tuple[Outcome, str]:
        """The final outcome and a remark, given what any cold attempt has shown."""
        if outcome == "not_run":
            return outcome, f"the run ended before it had passed {self.item.min_passes} times (`min_passes`)"
        if outcome == "failed" and _lost_only_peers_that_skipped(self.attempts):
            return "skipped", "a rank lost its connection to one that had skipped; on cold ranks, it skips"
        if outcome != "flaky" or not any(attempt.purpose for attempt in self.attempts):
            return outcome, ""
        failures = [attempt for attempt in self.attempts if attempt.outcome == "failed"]
        confirmed_pass = (self.attempts[-1].purpose, self.attempts[-1].outcome) == ("confirmation", "passed")
        if confirmed_pass and all(map(collided, failures)):
            return "passed", "collided with another test over a port or a GPU; give it a `lock`"
        if any(attempt.purpose == "verification" for attempt in self.attempts):
            return "failed", "passed warm, but failed in new interpreters (--verify-cold); set `start: cold`"
        if not confirmed_pass:
            return outcome, ""
        remedies = []
        if any(attempt.warm for attempt in failures):
            remedies.append("if the warm start is the cause, set `start: cold`")
        if any(attempt.crowded for attempt in failures):
            remedies.append("if other tests are, give it a `lock`")
        return outcome, "; ".join(["failed, then passed cold and alone", *remedies])


def _lost_only_peers_that_skipped(attempts: Sequence[Attempt]) -> bool:
    """A warm rank that skips is gone so soon that another may still be connecting to it."""
    *failures, last = attempts
    return (last.purpose, last.outcome) == ("confirmation", "skipped") and all(
        is_echo(each.message) and any(rank.status == "skipped" for rank in each.ranks) for each in failures
    )


def collided(attempt: Attempt) -> bool:
    lacks_port = re.search("address already in use|EADDRINUSE", attempt.message, re.IGNORECASE)
    return attempt.crowded and bool(lacks_port or lacks_room(attempt.message))
