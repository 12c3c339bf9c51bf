"""The hunt in one test: which attempt comes next, and what they all show. It starts no process."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median_low
from typing import Literal, NamedTuple

from disttest.core.result import Attempt
from disttest.runner.hunt.attempts import Answer, Ask, Delays, Rate, Steps, chance_of
from disttest.runner.hunt.places import LONGEST, Places
from disttest.runner.protocol.delays import Clock, Delay, Trial

_BY_CHANCE = 0.005
"""A race is reported only if luck would give its two failure rates less often than this."""
_LEAST_ROUNDS, _MOST_ROUNDS = 4, 12
_LEAST_PATIENCE = 10.0

State = Literal["race", "steady", "broken", "skipped"]


class Race(NamedTuple):
    delays: Delays
    failure: Attempt
    rate: Rate
    hang_limit: float | None
    """The seconds after which it was taken for hung, if that is how it fails."""


class Suspect(NamedTuple):
    """A failure, with the delays under which it came."""

    delays: Delays
    answer: Answer


@dataclass(eq=False)
class Search:
    """Several `work`s may share it. After a failure beside other attempts, it goes on alone."""

    tell: Callable[[str], None]
    skipped: str = ""
    """Why the test is not hunted."""
    attempts: int = 0
    places: Places | None = None
    race: Race | None = None
    plain: Rate = field(default_factory=Rate)
    """Of its runs without a delay."""
    plain_failure: Attempt | None = None
    crowded: Attempt | None = None
    """A failure beside other attempts, which they may have caused."""
    suspect: Suspect | None = None
    """The failure that is to be looked into next, or is being."""
    has_explained: bool = False
    spoiled: Suspect | None = None
    """A failure since which the test has always failed."""
    strays: list[Attempt] = field(default_factory=list)
    """Failures that no delay accounts for."""
    timed: Attempt | None = None
    """A failure that came from the time that had passed."""
    _clock: Clock = "real"
    _durations: list[float] = field(default_factory=list)
    """Of its passes, without the delays."""
    _slowest: float = 0.0
    """Of a pass that a delay has made slow, as when the test waits before it tries again."""

    @property
    def state(self) -> State:
        if self.failure:
            return "race" if self.race else "broken"
        return "steady" if self.places and self.places.tried and not self.suspect else "skipped"

    @property
    def failure(self) -> Attempt | None:
        """A stray hang does not count, since our limit for it is short."""
        if self.race:
            return self.race.failure
        if self.spoiled:
            return self.spoiled.answer.attempt
        return self.plain_failure or next((each for each in self.strays if each.kind != "timeout"), None)

    @property
    def is_open(self) -> bool:
        if self.places is None:
            return not (self.skipped or self.failure)
        return bool(self.suspect or self.places.are_left()) and not (self.race or self.spoiled)

    @property
    def owes_answer(self) -> bool:
        """It has met a failure, which is looked into even if the time is up."""
        return self.is_open and bool(self.suspect or (self.crowded and self.places is None))

    @property
    def is_untried(self) -> bool:
        """It has had its first run, and so gets one with delays even if the time is up."""
        return bool(self.places and self.places.is_untouched)

    def work(self, has_time: Callable[[], bool], *, is_alone: bool) -> Steps[None]:
        if self.places is None and (has_time() or self.owes_answer):
            yield from self.learn(is_alone=is_alone)
        while self.places and self.is_open and (is_alone or not self.crowded):
            if self.suspect:
                yield from self._explain(*self.suspect)
                self.suspect, self.has_explained = None, True
            elif self.is_untried or has_time():
                yield from self._try_next(self.places, is_alone)
            else:
                break

    def learn(self, *, is_alone: bool) -> Steps[None]:
        """Watch a run that passes. If only the watched runs fail, that is our doing."""
        failures = [self.crowded] if self.crowded and not self.crowded.crowded else []
        while len(failures) < 3:
            answer = yield from self._run(Ask(Trial(learns=True)))
            if answer.failed and not is_alone:
                self.crowded = answer.attempt
                return
            if not answer.failed:
                self._note_plain(*failures, answer.attempt)
                return self._plan(answer)
            failures.append(answer.attempt)
            if (yield from self._run_plain(math.inf)).failed:
                return self._note_plain(*failures)
        self.skipped = f"it fails whenever its meetings are watched: {failures[0].message}"

    def _plan(self, answer: Answer) -> None:
        starts = {each.call.rank for each in answer.meetings if each.kind == "start"}
        if (outcome := answer.attempt.outcome) != "passed":
            self.skipped = f"{outcome}: {answer.attempt.message or 'no reason given'}"
        elif len(starts) > 1 or any(each.kind != "start" for each in answer.meetings):
            self.places = Places(answer.meetings, answer.ended)
        else:
            self.skipped = "it has no ranks or streams that meet"

    def _try_next(self, places: Places, is_alone: bool) -> Steps[None]:
        # Delays that take about twice as long as the test itself cost little, and are quick to shrink.
        delays = places.take(max(1.0, 2 * median_low(self._durations)))
        answer = yield from self._run_delayed(delays, self._clock, self._limit())
        if answer.ran_out_of_time:
            self.timed = self.timed or answer.attempt
        elif answer.failed and is_alone:
            self.suspect = Suspect(answer.happened or delays, answer)
        elif answer.failed:
            self.crowded = answer.attempt
            self.suspect = self.suspect or Suspect(delays, answer)
            if self.suspect.answer is not answer:
                places.put_back(delays)

    def _explain(self, delays: Delays, first: Answer) -> Steps[None]:
        self.tell(f"failed under delays, and will run again: {first.attempt.message}")
        for _ in range(3):
            if not (yield from self._run_plain(self._patience())).failed:
                break
        else:
            self.spoiled = Suspect(delays, first)
            return
        # The delays may have been only just long enough.
        for again in (delays, self._longer(delays) or delays):
            if (yield from self._fails(again, limit=self._limit() * (2 if first.hung else 1))):
                break
        else:
            self.strays += [] if first.attempt.crowded else [first.attempt]
            return
        fewest = yield from self._move_on((yield from self._shrink(again)))
        if (yield from self._depends_on_the_clock(fewest, first.hung)):
            self.timed, self._clock = self.timed or first.attempt, "hidden"
            return
        self.tell("checking " + ", ".join(f"'{each}'" for each in fewest))
        race = yield from self._check(fewest)
        if (not race or race.rate.failed < race.rate.runs) and (longer := self._longer(fewest)):
            race = (yield from self._check((yield from self._shrink(longer)))) or race
        self.race = race
        self.strays += [] if race else [first.attempt]

    def _depends_on_the_clock(self, delays: Delays, hangs: bool) -> Steps[bool]:
        """A race fails whatever the clocks say. One pass may be luck, so the two clocks take turns."""
        clocks: list[Clock] = ["hidden" if self._clock == "real" else "real"]
        for other in clocks if hangs else [*clocks, "fast"]:
            for clock in (other, self._clock, other, self._clock, other):
                if (yield from self._fails(delays, clock)) != (clock == self._clock):
                    break
            else:
                return True
        return False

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
        total = min(round(sum(each.seconds for each in delays), 3), self._most_seconds)
        for each in reversed(delays) if len(delays) > 1 else ():
            if (yield from self._fails(one := (Delay(each.place, total),))):
                return one
        return delays

    def _move_on(self, delays: Delays) -> Steps[Delays]:
        """The last place at which one delay still does it is next to the line that is at fault."""
        assert self.places
        later = [Delay(place, delays[0].seconds) for place in self.places.after(delays[0].place)]
        step = 1
        while later and len(delays) == 1:  # Steps grow while it fails, and start over after a pass.
            step = min(step, len(later))
            if (yield from self._fails(one := (later[step - 1],))):
                delays, later, step = one, later[step:], 2 * step
            else:
                later, step = later[: step - 1], 1
        return delays

    @property
    def _most_seconds(self) -> float:
        assert self.places
        return min(LONGEST, self.places.most_seconds)

    def _longer(self, delays: Delays) -> Delays:
        factor = min(3.0, self._most_seconds / sum(each.seconds for each in delays))
        return tuple(Delay(x.place, round(x.seconds * factor, 3)) for x in delays) if factor > 1.2 else ()

    def _check(self, delays: Delays) -> Steps[Race | None]:
        """Take turns with and without the delays. Only these runs count, since luck has chosen the others."""
        delayed, plain, failure, hangs, patience = Rate(), Rate(), None, False, self._patience()
        for number in range(1, _MOST_ROUNDS + 1):
            # Until one has hung, runs wait much longer, so that a slow test is not taken for one that hangs.
            answer = yield from self._run_delayed(delays, self._clock, self._limit() if hangs else patience)
            delayed.add(answer.counts)
            failure, hangs = failure or (answer.attempt if answer.counts else None), hangs or answer.hung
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

    def _fails(self, delays: Delays, clock: Clock | None = None, *, limit: float = 0.0) -> Steps[bool]:
        return (yield from self._run_delayed(delays, clock or self._clock, limit or self._limit())).counts

    def _limit(self) -> float:
        """The seconds after which an attempt is suspected of hanging."""
        return 2 * max(median_low(self._durations), self._slowest) + 1

    def _patience(self) -> float:
        """The seconds after which it is taken for hung."""
        return math.ceil(max(_LEAST_PATIENCE, 3 * self._limit()))

    def _run_delayed(self, delays: Delays, clock: Clock, limit: float) -> Steps[Answer]:
        assert self.places
        answer = yield from self._run(Ask(trial := Trial(delays, clock=clock), limit))
        self.places.tried.update(each.place for each in answer.happened)
        seconds = answer.attempt.duration - trial.added_seconds
        if not answer.failed and seconds > self._limit() - 1:
            self._slowest = seconds
        return answer

    def _run_plain(self, limit: float) -> Steps[Answer]:
        answer = yield from self._run(Ask(None, limit))
        self._note_plain(answer.attempt)
        return answer

    def _note_plain(self, *attempts: Attempt) -> None:
        for attempt in attempts:
            self.plain.add(has_failed := attempt.outcome == "failed")
            self.plain_failure = self.plain_failure or (attempt if has_failed else None)

    def _run(self, ask: Ask) -> Steps[Answer]:
        answer = yield ask
        self.attempts += 1
        if answer.attempt.outcome == "passed" and not (ask.trial and ask.trial.holds_streams):
            ranks = {each.place.call.rank for each in answer.happened}
            added = sum(each.seconds for each in answer.happened) / max(1, len(ranks))
            self._durations.append(max(0.0, answer.attempt.duration - added))
        return answer
