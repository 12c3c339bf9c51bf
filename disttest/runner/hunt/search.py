"""The hunt in one test: which attempt comes next, and what they all show. It starts no process.

Each step is a generator, which yields the attempt that it wants and is sent what came of it.
"""

import math
import re
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import median_low
from typing import Literal, NamedTuple, TypeVar

from disttest.core.result import Attempt
from disttest.runner.hunt.places import LONGEST, Places
from disttest.runner.protocol.delays import Delay, Meeting, Trial

_BY_CHANCE = 0.005
"""A race is reported only if luck would give its two failure rates less often than this."""
_LEAST_ROUNDS, _MOST_ROUNDS = 4, 12
_MOST_STEPS_ON = 4
_LEAST_PATIENCE = 10.0
_TIMED_OUT = re.compile(r"time[ds]? ?out|queue\.Empty|deadline", re.IGNORECASE)

Delays = tuple[Delay, ...]
State = Literal["race", "steady", "broken", "skipped"]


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
    """The first error was raised before the last delay was over."""

    @property
    def failed(self) -> bool:
        return self.attempt.outcome == "failed"

    @property
    def hung(self) -> bool:
        return self.attempt.kind == "timeout"


_T = TypeVar("_T")
Steps = Generator[Ask, Answer, _T]


@dataclass
class Rate:
    failed: int = 0
    runs: int = 0

    def add(self, has_failed: bool) -> None:
        self.failed += has_failed
        self.runs += 1


class Race(NamedTuple):
    delays: Delays
    failure: Attempt
    rate: Rate
    hang_limit: float | None
    """The seconds after which it was taken for hung, if that is how it fails."""


def chance_of(delayed: Rate, plain: Rate) -> float:
    """Fisher's exact test: how often so many failures would fall on the delayed runs by luck."""
    failed, runs = delayed.failed + plain.failed, delayed.runs + plain.runs
    counts = range(delayed.failed, min(failed, delayed.runs) + 1)
    ways = sum(math.comb(delayed.runs, each) * math.comb(plain.runs, failed - each) for each in counts)
    return ways / math.comb(runs, failed)


@dataclass(eq=False)
class Search:
    """Several `search`es may share it. Once one has met a failure, it goes on alone."""

    tell: Callable[[str], None]
    skipped: str = ""
    """Why the test is not hunted."""
    attempts: int = 0
    places: Places | None = None
    race: Race | None = None
    plain: Rate = field(default_factory=Rate)
    """Of all its runs without a delay."""
    plain_failure: Attempt | None = None
    strays: list[Attempt] = field(default_factory=list)
    """Failures that no delay accounts for."""
    timed: Attempt | None = None
    """A failure that came from the time that had passed."""
    _durations: list[float] = field(default_factory=list)
    """Of its passes, without the delays."""
    _slowest: float = 0.0
    """Of a pass that a delay has made slow, as when the test waits before it tries again."""
    _is_explaining: bool = False
    _hides_time: bool = False
    """The test measures time, so all further delays are hidden from its clocks."""
    _alone: object = None

    @property
    def state(self) -> State:
        if self.race:
            return "race"
        if self.failure:
            return "broken"
        return "steady" if self.places and self.places.tried else "skipped"

    @property
    def failure(self) -> Attempt | None:
        """Other tests, or our short limit, may have caused a stray failure. It then counts against nobody."""
        own = (each for each in self.strays if not each.crowded and each.kind != "timeout")
        return self.race.failure if self.race else self.plain_failure or next(own, None)

    @property
    def is_open(self) -> bool:
        return bool(self.places and self.places.are_left() and not self.race)

    @property
    def is_searching(self) -> bool:
        return self.is_open and not self._is_explaining

    def learn(self) -> Steps[None]:
        for _ in range(3):
            answer = yield from self._run(Ask(Trial(learns=True)))
            if (outcome := answer.attempt.outcome) == "passed":
                self.plain.add(answer.failed)
                return self._plan(answer)
            if outcome != "failed":
                self.skipped = f"it is {outcome}: {answer.attempt.message or 'no reason given'}"
                return
            if (yield from self._run_plain(math.inf)).failed:
                self.plain.add(answer.failed)
                return
        self.skipped = f"it fails whenever its meetings are watched: {answer.attempt.message}"

    def _plan(self, answer: Answer) -> None:
        starts = {each.call.rank for each in answer.meetings if each.kind == "start"}
        if len(starts) > 1 or any(each.kind != "start" for each in answer.meetings):
            self.places = Places(answer.meetings, answer.ended)
        else:
            self.skipped = "it has no ranks or streams that meet"

    def search(self, has_time: Callable[[], bool]) -> Steps[None]:
        """A failure is looked into to the end, even if that takes longer than there is time."""
        assert self.places
        me = object()
        while self.is_open and self._alone in (None, me) and has_time():
            # Delays that take about twice as long as the test itself cost little, and are quick to shrink.
            delays = self.places.take(max(1.0, 2 * median_low(self._durations)))
            answer = yield from self._run_delayed(delays, self._hides_time, self._limit())
            if answer.failed and self._alone in (None, me):
                self._alone, self._is_explaining = me, True
                yield from self._explain(answer.happened or delays, answer)
                self._is_explaining = False
            elif answer.failed:
                self.places.put_back(delays)
        if self._alone is me:
            self._alone = None

    def _explain(self, delays: Delays, first: Answer) -> Steps[None]:
        if _is_own_timeout(first):
            self.timed = self.timed or first.attempt
            return
        self.tell(f"failed under delays, and will run again: {first.attempt.message}")
        limit = self._limit() * (2 if first.hung else 1)
        # The delays may have been only just long enough.
        for again in (delays, self._longer(delays) or delays):
            if (yield from self._fails(again, limit=limit)):
                delays = again
                break
        else:
            if not self._hides_time and (yield from self._needs_real_time(delays)):
                self._hides_time, self.timed = True, first.attempt
            else:
                self.strays.append(first.attempt)
            return
        fewest = yield from self._move_on((yield from self._shrink(delays)))
        self.tell("checking " + ", ".join(f"'{each}'" for each in fewest))
        race = yield from self._check(fewest)
        if (not race or race.rate.failed < race.rate.runs) and (longer := self._longer(fewest)):
            race = (yield from self._check((yield from self._shrink(longer)))) or race
        self.race = race
        self.strays += [] if race else [first.attempt]

    def _needs_real_time(self, delays: Delays) -> Steps[bool]:
        for hides_time in (False, True, False):
            if (yield from self._fails(delays, hides_time=hides_time)) == hides_time:
                return False
        return True

    def _shrink(self, delays: Delays) -> Steps[Delays]:
        """Delta debugging. Later delays go first, since they are closer to the fault."""
        count = 2
        while len(delays) > 1:
            size = math.ceil(len(delays) / count)
            parts = [delays[start : start + size] for start in range(0, len(delays), size)][::-1]
            rests = [tuple(x for x in delays if x not in part) for part in parts] if len(parts) > 2 else []
            for fewer in (*parts, *rests):
                if (yield from self._fails(fewer)):
                    delays, count = fewer, 2 if fewer in parts else count - 1
                    break
            else:
                if size == 1:
                    break
                count *= 2
        # Several may only add up to one that is long enough.
        total = round(sum(each.seconds for each in delays), 2)
        for each in reversed(delays) if len(delays) > 1 else ():
            if (yield from self._fails(one := (Delay(each.place, total),))):
                return one
        return delays

    def _move_on(self, delays: Delays) -> Steps[Delays]:
        """The last place at which one delay still does it is next to the line that is at fault."""
        assert self.places
        for place in islice(self.places.after(delays[0].place), _MOST_STEPS_ON if len(delays) == 1 else 0):
            if not (yield from self._fails(later := (Delay(place, delays[0].seconds),))):
                break
            delays = later
        return delays

    def _longer(self, delays: Delays) -> Delays:
        assert self.places
        room = min(LONGEST, self.places.most_seconds) / sum(each.seconds for each in delays)
        factor = min(3.0, room)
        return tuple(Delay(x.place, round(x.seconds * factor, 2)) for x in delays) if factor > 1.2 else ()

    def _check(self, delays: Delays) -> Steps[Race | None]:
        """Take turns with and without the delays. Only these runs count, since luck has chosen the others."""
        delayed, plain, failure, hangs = Rate(), Rate(), None, False
        patience = math.ceil(max(_LEAST_PATIENCE, 3 * self._limit()))
        for number in range(1, _MOST_ROUNDS + 1):
            # Until one has hung, runs wait much longer, so that a slow test is not taken for one that hangs.
            answer = yield from self._run_delayed(
                delays, self._hides_time, self._limit() if hangs else patience
            )
            delayed.add(has_failed := answer.failed and not _is_own_timeout(answer))
            failure, hangs = failure or (answer.attempt if has_failed else None), hangs or answer.hung
            for _ in range(2):
                plain.add((yield from self._run_plain(patience)).failed)
            # A test that fails by itself comes here often, and so gets more chances to be lucky.
            most = _BY_CHANCE / (20 if self.plain.failed or self.strays else 1)
            if failure and number >= _LEAST_ROUNDS and chance_of(delayed, plain) < most:
                return Race(delays, failure, delayed, patience if hangs else None)
            # Give up once the delays do not seem to add a quarter to the failure rate.
            if number > 1 and delayed.failed / delayed.runs - plain.failed / plain.runs < 0.25:
                break
        return None

    def _fails(self, delays: Delays, *, hides_time: bool = True, limit: float = 0.0) -> Steps[bool]:
        answer = yield from self._run_delayed(delays, hides_time, limit or self._limit())
        return answer.failed and not _is_own_timeout(answer)

    def _limit(self) -> float:
        """The seconds after which an attempt is suspected of hanging."""
        return 2 * max(median_low(self._durations), self._slowest) + 1

    def _run_delayed(self, delays: Delays, hides_time: bool, limit: float) -> Steps[Answer]:
        assert self.places
        answer = yield from self._run(Ask(trial := Trial(delays, hides_time=hides_time), limit))
        self.places.tried.update(each.place for each in answer.happened)
        if (
            not answer.failed
            and (seconds := answer.attempt.duration - trial.added_seconds) > self._limit() - 1
        ):
            self._slowest = seconds
        return answer

    def _run_plain(self, limit: float) -> Steps[Answer]:
        answer = yield from self._run(Ask(None, limit))
        self.plain.add(answer.failed)
        self.plain_failure = self.plain_failure or (answer.attempt if answer.failed else None)
        return answer

    def _run(self, ask: Ask) -> Steps[Answer]:
        answer = yield ask
        self.attempts += 1
        if answer.attempt.outcome == "passed" and not (ask.trial and ask.trial.holds_streams):
            ranks = {each.place.call.rank for each in answer.happened}
            added = sum(each.seconds for each in answer.happened) / max(1, len(ranks))
            self._durations.append(max(0.0, answer.attempt.duration - added))
        return answer


def _is_own_timeout(answer: Answer) -> bool:
    """A deadlock outlasts the delay. A limit that expires during one was only too short for it."""
    return answer.failed_in_delay and bool(_TIMED_OUT.search(answer.attempt.message))
