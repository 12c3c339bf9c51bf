"""What a hunt has found in a test, in words and as JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, get_args

from disttest.core.result import Result, RunInfo
from disttest.core.text import counted, one_line
from disttest.report.outline import bold
from disttest.report.rerun import rerun_command
from disttest.report.summary import detail_lines
from disttest.runner.environment import steering_variables
from disttest.runner.hunt.attempts import Delays
from disttest.runner.hunt.hunt import Hunted
from disttest.runner.hunt.places import LONGEST
from disttest.runner.hunt.search import State
from disttest.runner.inputs import Inputs
from disttest.runner.prepare import rerun_of
from disttest.runner.protocol.delays import MAIN_RANK, Delay

_COLOURS = {"race": "red", "broken": "red", "steady": "green", "skipped": "yellow"}


def _late(delay: Delay) -> str:
    place = delay.place
    who = "the test's process" if place.call.rank == MAIN_RANK else f"rank {place.call.rank}"
    if place.stream:
        who = f"the {'backend' if place.side == 'before' else 'current'} stream of {who}"
    where = place.where("`") if place.call.line else "to start"
    return f"{who} is {delay.seconds:g} s late {where}"


def _when(delays: Delays) -> str:
    return "when " + ", and ".join(map(_late, delays))


def reason(hunted: Hunted) -> str:
    """One sentence on why the test is in its state."""
    search = hunted.search
    if search.race:
        return f"{'hangs' if search.race.hang_limit else 'fails'} {_when(search.race.delays)}"
    plain = search.plain
    if hunted.test.import_error:
        return "its file cannot be imported"
    if search.spoiled:
        left = "and has failed without a delay ever since, so it may have left files behind"
        return f"it failed under {counted(len(search.spoiled.delays), 'delay')}, {left}"
    if plain.failed:
        flaky = ", so it is flaky from another cause" if plain.failed < plain.runs else ""
        return f"failed {plain.failed} of {counted(plain.runs, 'run')} by itself and without a delay{flaky}"
    if search.failure:
        failed = f"{len(search.strays)} of {counted(search.attempts, 'attempt')}"
        return f"failed {failed}, but no delay repeats that, so it is flaky from another cause"
    if search.suspect:
        return f"the hunt ended while it looked into a failure: {search.suspect.answer.attempt.message}"
    if search.places and search.places.tried:
        tried = f"{len(search.places.tried):,} of {counted(len(search.places.seen), 'place')}"
        more = "; a larger --budget tries more" if search.is_open else ""
        return f"no race with delays at {tried}, in {counted(search.attempts, 'attempt')}{more}"
    if search.places and not search.is_open:
        return "it never came to the same place twice"
    return search.skipped or "the hunt ended before it tried a delay here"


def _notes(hunted: Hunted) -> Iterator[str]:
    search = hunted.search
    if search.timed:
        message = search.timed.message
        yield f"it measures time, or waits with a short limit, so a delay alone fails it: {message}"
    if search.state != "steady" or not search.places:
        return
    if search.crowded:
        yield f"it failed beside other attempts, and not alone: {search.crowded.message}"
    if search.strays:
        yield f"an attempt took long and was ended, but no delay repeats that: {search.strays[0].message}"
    if (most := search.places.most_seconds) < LONGEST:
        yield f"no delay was longer than {most:g} s, which is half of its shortest timeout"


def replay(hunted: Hunted, inputs: Inputs, *, on_terminal: bool = False) -> str | None:
    """The `disttest run` that makes its race happen, or the failure that has spoiled it."""
    race = hunted.search.race
    if not (found := race or hunted.search.spoiled):
        return None
    timeout = race and race.hang_limit and min(race.hang_limit, hunted.test.settings.timeout)
    spec = replace(inputs.spec, delay=tuple(map(str, found.delays)), timeout=timeout or inputs.spec.timeout)
    suite = hunted.test.source.suite
    info = RunInfo(
        "", "", reruns=(rerun_of(replace(inputs, spec=spec), suite),), environment=steering_variables()
    )
    return rerun_command(info, Result(hunted.test.id, "failed", suite.name), on_terminal=on_terminal)


def terminal_lines(found: Sequence[Hunted], inputs: Inputs, seconds: float) -> Iterator[str]:
    """Races come last, where the eye falls."""
    for hunted in sorted(found, key=lambda each: -get_args(State).index(each.search.state)):
        search = hunted.search
        yield f"{bold(search.state.upper(), _COLOURS[search.state])} {one_line(hunted.test.id)}"
        yield f"  {one_line(reason(hunted))}"
        if (race := search.race) and search.places:
            if callers := search.places.seen[race.delays[-1].place].callers:
                yield f"  called from {one_line(', from '.join(callers))}"
            rates = f"{race.rate.failed} of {race.rate.runs} runs with the delay"
            yield f"  failed {rates}, and {search.plain.failed} of {search.plain.runs} without"
        if failure := search.failure:
            yield f"  {one_line(failure.message)}"
            yield from detail_lines(failure)
        yield from (f"  {one_line(note, 300)}" for note in _notes(hunted))
        if command := replay(hunted, inputs, on_terminal=True):
            yield f"  replay: {one_line(command)}"
    counts = Counter(each.search.state for each in found)
    said = (counted(n, "race") if x == "race" else f"{n:,} {x}" for x in get_args(State) if (n := counts[x]))
    colour = "red" if counts["race"] or counts["broken"] else "green"
    yield ""
    yield bold(f"{', '.join(said)} in {seconds:.1f}s", colour)


def as_json(hunted: Hunted, inputs: Inputs) -> dict[str, Any]:
    search, race, failure = hunted.search, hunted.search.race, hunted.search.failure
    return {
        "id": hunted.test.id,
        "suite": hunted.test.source.suite.name,
        "state": search.state,
        "reason": reason(hunted),
        "attempts": search.attempts,
        "seconds": round(hunted.seconds, 3),
        "places": len(search.places.seen) if search.places else 0,
        "places_tried": len(search.places.tried) if search.places else 0,
        "delays": [
            {
                "rank": None if delay.place.call.rank == MAIN_RANK else delay.place.call.rank,
                "stream": delay.place.stream,
                "place": delay.place.where(),
                "seconds": delay.seconds,
                "spec": str(delay),
            }
            for delay in (race.delays if race else ())
        ],
        "with_delays": race and vars(race.rate),
        "without_delays": vars(search.plain),
        "message": failure and failure.message,
        "details": failure and failure.details,
        "notes": list(_notes(hunted)),
        "replay": replay(hunted, inputs),
    }
