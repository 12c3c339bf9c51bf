"""The search, against simulated tests whose races are known."""

import random

import pytest

from disttest.core.result import Attempt
from disttest.runner.hunt.attempts import Answer, Rate, chance_of
from disttest.runner.hunt.places import Places
from disttest.runner.hunt.search import Search
from disttest.runner.protocol.delays import Call, Delay, Meeting, Place


def meetings_of(ranks=2, lines=6, **more):
    return [
        Meeting(
            Call(rank, "barrier", f"t.py:{line}"),
            "meeting",
            "barrier",
            1,
            line / 100,
            (line + 0.5) / 100,
            **more,
        )
        for rank in range(ranks)
        for line in range(1, lines + 1)
    ]


def place(rank, line, side="after"):
    return Place(Call(rank, "barrier", f"t.py:{line}"), side)


def hunt(behave, meetings=None, most=2000, is_crowded=False):
    """`behave` gets the seconds by place and the `Ask`. It gives an error, an `Answer` or nothing."""
    search, asks = Search(lambda text: None), []

    def steps():
        yield from search.work(lambda: len(asks) < most, is_alone=not is_crowded)
        if is_crowded:
            asks.append("alone")
            yield from search.work(lambda: len(asks) < most, is_alone=True)

    running, answer = steps(), None
    while True:
        try:
            asks.append(ask := running.send(answer))
        except StopIteration:
            return search, asks
        delays = ask.trial.delays if ask.trial else ()
        if not isinstance(answer := behave(dict(delays), ask), Answer):
            seconds = 0.1 + sum(each.seconds for each in delays)
            answer = Answer(Attempt("failed" if answer else "passed", seconds, message=answer or ""))
        answer = answer._replace(meetings=meetings or meetings_of(), happened=delays)


@pytest.mark.parametrize("seed", range(30))
def test_a_planted_race_is_shrunk_to_its_place(seed):
    chance = random.Random(seed)
    ranks, lines = chance.randint(2, 6), chance.randint(1, 30)
    planted = place(chance.randrange(ranks), chance.randint(1, lines), chance.choice(["before", "after"]))
    by_itself = chance.choice([0, 0, 0.01])
    search, _ = hunt(
        lambda late, _: (planted in late or chance.random() < by_itself) and "x", meetings_of(ranks, lines)
    )
    assert (search.state, search.race.delays) == ("race", (Delay(planted, 0.2),))


def test_of_several_places_that_do_it_the_last_is_named():
    window = {place(1, 2), place(1, 3, "before"), place(1, 3), place(1, 4, "before")}
    search, _ = hunt(lambda late, _: window & late.keys() and "x")
    assert search.race.delays == (Delay(place(1, 4, "before"), 0.2),)


def test_a_late_stream_leads_on_to_the_collective_that_waits_for_it():
    waits, reduces = Call(0, "synchronize", "t.py:1"), Call(0, "all_reduce", "t.py:2")
    meetings = [
        Meeting(waits, "stream", "synchronize", 1, 0, 0),
        Meeting(reduces, "async", "allreduce", 1, 1, 1),
    ]
    search, _ = hunt(lambda late, _: any(each.stream for each in late) and "x", meetings)
    assert search.race.delays == (Delay(Place(reduces, "before", stream=True), 0.2),)


def test_delays_that_only_add_up_become_one():
    window = [place(0, 2), place(0, 3)]
    search, _ = hunt(lambda late, _: sum(late.get(each, 0) for each in window) > 0.3 and "x")
    assert search.race.delays == (Delay(place(0, 3), 0.4),)


def test_a_race_may_need_two_ranks_to_be_late():
    both = {place(1, 3), place(2, 3)}
    search, _ = hunt(lambda late, _: both <= late.keys() and "x", meetings_of(3))
    assert {each.place for each in search.race.delays} == both


def test_a_delay_that_does_it_only_at_times_is_made_longer():
    chance = random.Random(1)
    search, _ = hunt(lambda late, _: chance.random() < 4 * late.get(place(0, 2), 0) and "x")
    assert search.race.rate.failed == search.race.rate.runs and search.race.delays[0].seconds > 0.2


@pytest.mark.parametrize("rate", [0.05, 0.2, 0.5, 0.8])
def test_failures_by_chance_are_seldom_taken_for_a_race(rate):
    chance = random.Random(rate)
    states = [hunt(lambda late, _: chance.random() < rate and "x", most=60)[0].state for _ in range(200)]
    assert states.count("race") <= 1 and states.count("broken") > 100


def test_a_steady_test_has_had_every_place_tried():
    search, _ = hunt(lambda late, _: None)
    assert (search.state, len(search.places.tried), search.is_open) == ("steady", 24, False)


def test_a_test_that_always_fails_is_broken_at_once():
    search, asks = hunt(lambda late, _: "x")
    assert (search.state, search.plain, len(asks)) == ("broken", Rate(2, 2), 2)


def test_a_test_that_only_our_watching_breaks_is_not_blamed():
    search, _ = hunt(lambda late, ask: ask.trial and "x")
    assert search.state == "skipped" and "watched" in search.skipped


def test_a_test_that_measures_time_has_no_race_but_may_have_one_besides():
    def measures(late, ask):
        return place(0, 1) in late and ask.trial.clock != "hidden" and "too slow"

    search, _ = hunt(measures)
    assert (search.state, search.timed.message) == ("steady", "too slow")
    search, _ = hunt(lambda late, ask: measures(late, ask) or (place(1, 5) in late and "x"))
    assert search.race.delays == (Delay(place(1, 5), 0.2),)


def test_a_test_that_wants_some_time_to_have_passed_has_no_race():
    search, _ = hunt(lambda late, ask: place(0, 1) in late and ask.trial.clock != "fast" and "too quick")
    assert (search.state, search.timed.message) == ("steady", "too quick")


def test_a_failure_of_the_first_run_is_not_forgotten():
    outcomes = iter(["first"])
    search, _ = hunt(lambda late, _: next(outcomes, None))
    assert (search.state, search.failure.message) == ("broken", "first")


@pytest.mark.parametrize("passes", [0, 3])
def test_a_failure_beside_other_attempts_counts_only_if_it_comes_alone_too(passes):
    collision = Answer(Attempt("failed", message="EADDRINUSE", crowded=True))
    outcomes = iter([*[None] * passes, collision])
    search, asks = hunt(lambda late, _: next(outcomes, None), is_crowded=True)
    assert (search.state, search.crowded.message, asks.index("alone")) == ("steady", "EADDRINUSE", passes + 1)


def test_a_failure_that_spoils_all_later_runs_is_the_one_that_is_shown():
    left = []

    def behave(late, _):
        if left:
            return "FileExistsError"
        return place(0, 2) in late and (left.append("folder") or "the race")

    search, _ = hunt(behave)
    assert (search.state, search.failure.message) == ("broken", "the race")
    assert place(0, 2) in dict(search.spoiled.delays)


@pytest.mark.parametrize(
    ("message", "in_delay", "state"),
    [
        ("Timed out waiting 50ms", True, "steady"),
        ("Timed out waiting 50ms", False, "race"),
        ("FileNotFoundError: '/tmp/timeout.cfg'", True, "race"),
    ],
)
def test_a_timeout_is_a_race_only_if_it_outlasts_the_delay(message, in_delay, state):
    answer = Answer(Attempt("failed", kind="error", message=message), failed_in_delay=in_delay)
    assert hunt(lambda late, _: place(0, 2) in late and answer)[0].state == state


@pytest.mark.parametrize(("seconds", "state"), [(2, "steady"), (8, "steady"), (1e9, "race")])
def test_a_test_that_a_delay_makes_slow_does_not_hang(seconds, state):
    def behave(late, ask):
        if place(0, 2) in late:
            hung = Attempt("failed", kind="timeout", message="timed out")
            return Answer(hung if seconds > ask.limit else Attempt("passed", seconds + sum(late.values())))

    search, _ = hunt(behave)
    assert search.state == state
    assert state == "steady" or search.race.hang_limit >= 10


@pytest.mark.parametrize("limit", [0.03, 0.1, 0.3, 1.0])
def test_the_delays_of_a_rank_stay_short_of_any_timeout(limit):
    _, asks = hunt(lambda late, _: place(2, 6) in late and "x", meetings_of(3, limit=limit))
    for ask in (each for each in asks if each.trial):
        for rank in range(3):
            assert sum(x.seconds for x in ask.trial.delays if x.place.call.rank == rank) <= limit / 2 + 1e-9


def test_a_delay_outlasts_what_another_rank_is_busy_with():
    late = Meeting(Call(1, "barrier", "t.py:9"), "meeting", "barrier", 1, 0.5, 0.5)
    places = Places([*meetings_of(lines=1), late], 0.5)
    delays = [each for batch in iter(lambda: places.take(1), ()) for each in batch]
    assert max(each.seconds for each in delays if each.place == place(0, 1)) > 0.5
    assert max(each.seconds for each in delays if each.place == place(1, 1)) <= 1.2


def test_of_a_loop_the_first_two_times_and_the_last_come_first():
    loop = [Meeting(Call(0, "get", "t.py:1", n), "meeting", "get", 1, n / 1e4, n / 1e4) for n in range(1, 50)]
    assert [each.place.call.number for each in Places(loop, 0).take(5)] == [1, 2, 49]


def test_fishers_exact_test():
    assert chance_of(Rate(4, 4), Rate(0, 8)) == pytest.approx(1 / 495)
    assert chance_of(Rate(3, 4), Rate(1, 4)) == pytest.approx(17 / 70)
    assert chance_of(Rate(0, 4), Rate(0, 8)) == 1
