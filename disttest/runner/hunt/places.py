"""From the meetings of one run to the delays that are worth a try, the likeliest first. Pure."""

import random
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from disttest.runner.protocol.delays import Call, Delay, Meeting, Place

USUAL = 0.2
"""Seconds. Long against the scheduler's noise on a busy machine, and short enough for hundreds of tries."""
_AGAIN = 0.6
LONGEST = 5.0
_SHORT = (0.02, 0.06)
"""The range of the delays in a random mix."""
_MIXES = 6
_BACKEND = "backend"
_SHORTEST_LIMIT = 0.02
"""A shorter timeout would leave no room for a delay, and is most likely meant to expire."""


class Order(IntEnum):
    """The kinds of delay, in the order in which they are tried."""

    AFTER = auto()
    """After a call, inside the setting up of a group, at a start, or on a stream."""
    BEFORE = auto()
    OTHER_THREADS = auto()
    """Each needs an attempt of its own, since two threads of a rank may race with each other."""
    LONG = auto()
    """Long enough to outlast what another rank is busy with."""
    INSIDE = auto()
    SEVERAL_RANKS = auto()
    AGAIN = auto()
    """The likely places once more and for longer, since a delay need not show a race each time."""
    LATER_TIMES = auto()


class Seen(NamedTuple):
    """A place as the test has passed it."""

    place: Place
    time: float
    order: Order
    actor: Hashable
    """Delays of one actor only add up, so they can be tried together. Those of two might cancel."""
    callers: tuple[str, ...]


class Places:
    """Hands out each delay once."""

    def __init__(self, meetings: Sequence[Meeting], ended: float) -> None:
        limits = [each.limit for each in meetings if each.limit >= _SHORTEST_LIMIT]
        self.most_seconds = min([2 * LONGEST, *(round(limit / 2, 3) for limit in limits)])
        """What the delays of one attempt may add up to."""
        seen = sorted(_places_of(meetings), key=lambda each: each.time)
        self.seen = {each.place: each for each in seen}
        self.tried: set[Place] = set()
        self.is_untouched = True
        self._again: list[tuple[Delay, ...]] = []
        self._queues: dict[Order, deque[deque[Delay]]] = {order: deque() for order in Order}
        usual, pauses = min(USUAL, self.most_seconds), list(_pauses(meetings, ended))
        lines: defaultdict[tuple[Order, Hashable], deque[Delay]] = defaultdict(deque)
        for each in seen:
            lines[each.order, each.actor].append(Delay(each.place, usual))
            if each.order < Order.LONG and (long := self._to_outlast(each, pauses)) > usual:
                lines[Order.LONG, each.actor].append(Delay(each.place, long))
            elif each.order <= Order.BEFORE:
                lines[Order.AGAIN, each.actor].append(Delay(each.place, min(_AGAIN, self.most_seconds)))
        for (order, _), line in sorted(lines.items(), key=lambda item: item[1][0].place.call.rank):
            self._queues[order].append(line)
        first = [each.place for each in seen if each.order <= Order.BEFORE and not each.place.stream]
        self._several = deque([*_all_but_one(first, usual, self.most_seconds), *self._mixes(first)])

    def take(self, seconds: float) -> tuple[Delay, ...]:
        """The delays for the next attempt, which add up to about that long. None are left if it is empty."""
        self.is_untouched = False
        if self._again:
            return self._again.pop()
        for order, queue in self._queues.items():
            if order is Order.SEVERAL_RANKS and self._several:
                return self._several.popleft()
            if queue:
                line, room = queue.popleft(), min(seconds, self.most_seconds)
                taken = [line.popleft()]
                while line and sum(each.seconds for each in taken) + line[0].seconds <= room + 1e-9:
                    taken.append(line.popleft())
                queue.extend([line] if line else [])  # The actors take turns.
                return tuple(taken)
        return ()

    def put_back(self, delays: tuple[Delay, ...]) -> None:
        self._again.append(delays)

    def are_left(self) -> bool:
        return bool(self._again or self._several or any(self._queues.values()))

    def after(self, place: Place) -> Iterator[Place]:
        """The places to which the same actor comes next, outside of calls.

        A late stream makes the backend's late too, which waits for it.
        """
        actors = {self.seen[place].actor, *([(place.call.rank, _BACKEND)] if place.stream else [])}
        later = list(self.seen.values())[list(self.seen).index(place) + 1 :]
        return (each.place for each in later if each.actor in actors and not each.place.inner)

    def _to_outlast(self, seen: Seen, pauses: Iterable[tuple[int, float, float]]) -> float:
        """Twice the time until the others meet again, where they are busy while the usual delay lasts."""
        rank, time = seen.place.call.rank, seen.time
        ends = [end for other, start, end in pauses if other != rank and start < time + USUAL]
        busy = max(ends, default=time) - time
        return min(round(2 * busy + USUAL, 1), LONGEST, self.most_seconds) if busy > USUAL / 2 else 0.0

    def _mixes(self, places: Sequence[Place]) -> Iterator[tuple[Delay, ...]]:
        """Many short delays on all ranks."""
        chance, most = random.Random(0), int(min(self.most_seconds, 2) / _SHORT[1])
        for _ in range(_MIXES if len({each.call.rank for each in places}) > 1 else 0):
            chosen = set(chance.sample(places, max(1, min(len(places) // 3, most))))
            lengths = (min(round(chance.uniform(*_SHORT), 2), self.most_seconds) for _ in chosen)
            yield tuple(map(Delay, (each for each in places if each in chosen), lengths))


def _places_of(meetings: Sequence[Meeting]) -> Iterator[Seen]:
    calls: defaultdict[Call, list[Meeting]] = defaultdict(list)
    for meeting in meetings:
        calls[meeting.call].append(meeting)
    known: set[Hashable] = set()
    for call, steps in calls.items():
        # In a loop, the first two times and the last stand for the others.
        way, callers = (call.rank, call.name, call.line), steps[0].callers
        is_last = call._replace(number=call.number + 1) not in calls
        is_likely = (way, callers) not in known or call.number == 2 or is_last
        known.add((way, callers))
        for place, time, order, actor in _places_in(call, steps):
            order = order if steps[0].in_main_thread else max(order, Order.OTHER_THREADS)
            yield Seen(place, time, order if is_likely else Order.LATER_TIMES, actor, callers)


def _places_in(call: Call, steps: Sequence[Meeting]) -> Iterator[tuple[Place, float, Order, Hashable]]:
    actor = call.rank if steps[0].in_main_thread else call
    met = [each for each in steps if each.kind != "stream"]
    is_awaited = bool(met) and met[-1].name == "wait"
    if met:
        yield (
            Place(call, "before"),
            met[0].began,
            Order.AFTER if met[0].kind == "start" else Order.BEFORE,
            actor,
        )
    if met and met[0].kind != "start":
        # Most calls only start an operation and wait for it, and nothing happens between the two.
        for step in () if is_awaited and len(met) == 2 else met[:-1]:
            order = Order.AFTER if step.name[0].isupper() else Order.INSIDE
            yield Place(call, "after", step.name, step.number), step.ended, order, actor
        yield Place(call, "after"), met[-1].ended, Order.AFTER, actor
    for position, step in enumerate(each for each in steps if each.kind in ("async", "stream")):
        inner = (step.name, step.number) if position else ("", 1)
        if step.kind == "stream":
            yield Place(call, "after", *inner, True), step.ended, Order.AFTER, (call.rank, step.stream)
        elif not is_awaited:
            yield Place(call, "before", *inner, True), step.began, Order.AFTER, (call.rank, _BACKEND)


def _pauses(meetings: Sequence[Meeting], ended: float) -> Iterator[tuple[int, float, float]]:
    """Each rank's long stretches between two meetings, with their starts and ends."""
    last: dict[int, float] = {}
    for meeting in sorted((each for each in meetings if each.in_main_thread), key=lambda each: each.began):
        rank = meeting.call.rank
        if meeting.began - last.get(rank, meeting.began) > USUAL / 2:
            yield rank, last[rank], meeting.began
        last[rank] = meeting.ended
    yield from ((rank, start, ended) for rank, start in last.items() if ended - start > USUAL)


def _all_but_one(places: Sequence[Place], seconds: float, most: float) -> Iterator[tuple[Delay, ...]]:
    """One rank runs ahead of all the others. Of two ranks, that is one rank held back."""
    alike: defaultdict[Place, list[Place]] = defaultdict(list)
    for place in places:
        alike[place._replace(call=place.call._replace(rank=0))].append(place)
    shared = [group for group in alike.values() if len(group) > 2]
    at_once = max(1, int(min(most, 1.0) / seconds))
    for start in range(0, len(shared), at_once):
        held = [place for group in shared[start : start + at_once] for place in group]
        for ahead in sorted({place.call.rank for place in held}):
            yield tuple(Delay(place, seconds) for place in held if place.call.rank != ahead)
