"""What each course of results amounts to."""

from datetime import datetime, timedelta, timezone

import pytest

from disttest.core.machine import Machine
from disttest.core.result import Attempt, Origin, Result, Shard
from disttest.track.history.gone import is_rewording
from support.histories import Histories
from support.planted_year import commit, day
from support.reports import case, failed, passed, write_run


@pytest.fixture
def history(tmp_path):
    return Histories(tmp_path)


COURSES = {
    # A stretch is a breakage, however it ends.
    "..........": ("passing", 9, None),
    ".....AAAAA": ("broken", 4, 5),
    ".........A": ("broken", 8, 9),
    "AAAAAAAAAA": ("broken", None, 0),
    "..AAAA....": ("passing", 9, None),
    "....A.....": ("passing", 9, None),
    "..AA_sAA_A": ("broken", 1, 2),
    ".AAA..AAA.": ("passing", 9, None),
    "..A....B..": ("passing", 9, None),
    # Flakiness takes a retry, one error twice, or three short stretches.
    "....r.....": ("flaky", 3, 4),
    "..A....A..": ("flaky", 1, 2),
    ".A..B..C..": ("flaky", 0, 1),
    ".A.A..A..A": ("flaky", 0, 1),
    "B...A..A..": ("flaky", 3, 4),
    # A flaky test can break too.
    ".A..A....B": ("broken", 8, 9),
    ".A..A..ABB": ("broken", 7, 8),
    ".....sssss": ("skipped", 4, None),
    "...AAsssss": ("skipped", 2, 3),
    ".....xxxxx": ("skipped", 4, None),
    "......____": ("gone", 5, None),
    "...__.....": ("passing", 9, None),
}


@pytest.mark.parametrize("course", COURSES)
def test_a_course_of_results(history, course):
    test = history.nights(test_a=course, test_b="." * 10, test_c="." * 10).tests()["test_a"]
    state, *nights = COURSES[course]
    found = [each and (each["date"], each["commit"]) for each in (test["last_good"], test["first_bad"])]
    assert (test["state"], found) == (state, [n if n is None else (day(n), commit(n)) for n in nights])
    assert test["recent"] == course.translate(str.maketrans("ABC", "FFF"))


def test_flakiness_has_a_rate_ends_and_does_not_hide_a_long_stretch(history):
    found = history.nights(
        test_rate="....A" * 8, test_over=".B.B.B" + "." * 34, test_long=".C..C..C.." * 3 + "C" * 10
    ).tests()
    assert (found["test_rate"]["state"], found["test_rate"]["flake_rate"]) == ("flaky", 0.2)
    assert found["test_over"]["state"] == "passing"
    assert (found["test_long"]["state"], found["test_long"]["first_bad"]["date"]) == ("broken", day(30))


def test_outages_are_not_flakiness_until_they_are_frequent(history):
    history.nights(**{f"test_{n}": "..A...A...A...A." for n in range(4)})
    assert set(history.states("--until", day(12)).values()) == {"passing"}
    assert set(history.states().values()) == {"flaky"}


def test_one_error_on_one_night_is_one_item(history):
    history.nights(test_a="..AA", test_b="..AA", test_c="..BB", test_d="...A")
    items = [
        (each["error"], [test[-1] for test in each["tests"]]) for each in history.json("tests")["breakages"]
    ]
    assert items == [("Error: A", ["d"]), ("Error: A", ["a", "b"]), ("Error: B", ["c"])]


def test_a_file_that_fails_to_import_breaks_its_tests(history):
    broken = case("test_a", "error", "collection failure", classname="")
    others = [case(f"test_{n}", classname="test_b.TestB") for n in range(20)]
    history.add(0, [case("test_x"), case("test_y"), *others])
    history.add(1, [broken, *others])
    answer = history.json("tests", "test_a.py")
    assert [(test["id"], test["state"]) for test in answer["tests"]] == [
        (f"test_a.py::TestA::test_{name}", "broken") for name in "xy"
    ]
    assert [each["error"] for each in answer["breakages"]] == ["collection failure"]
    history.add(2, [case("test_x"), case("test_y"), *others])
    assert history.states("test_a.py") == {"test_x": "passing", "test_y": "passing"}


def test_a_lost_shard_or_a_rerun_of_failures_takes_no_test_away_at_once(history):
    one, other = ([case(f"test_{file}{n}", classname=f"test_{file}.T") for n in range(5)] for file in "ab")
    history.add(0, [*one, *other])
    history.add(1, one[:1])
    history.add(2, one)
    assert set(history.states().values()) == {"passing"}
    history.add(3, one)
    assert [name for name, state in history.states().items() if state == "gone"] == [
        f"test_b{n}" for n in range(5)
    ]


def add_run(history, hours, results, *, at="c1", dirty=False, **info):
    started = (datetime(2026, 1, 1, tzinfo=timezone.utc) + timedelta(hours=hours)).isoformat()
    origin = Origin(at, "main", dirty, "t1", "host")
    info = {"suites": ("one",), "machine": Machine("cpu"), "origin": origin, **info}
    history("add", write_run(history.path / f"run{hours}", results, started=started, **info))


A, B = "test_x.py::test_a", "test_x.py::test_b"


@pytest.mark.parametrize(
    ("later", "state"),
    [
        ({}, "gone"),
        ({"selection": "digest"}, "passing"),
        ({"suites": ("other",)}, "passing"),
        ({"shard": Shard(1, 2, "plan")}, "passing"),
        ({"end": False}, "passing"),
        ({"only_listed": True}, "passing"),
    ],
)
def test_only_a_run_that_would_have_had_it_makes_a_test_gone(history, later, state):
    add_run(history, 0, [passed(A), passed(B)])
    add_run(history, 24, [passed(A)], at="c2", **later)
    assert history.states()["test_b"] == state


@pytest.mark.parametrize(("dirty", "state"), [(False, "flaky"), (True, "passing")])
def test_two_results_for_one_commit_are_flakiness_unless_there_were_edits(history, dirty, state):
    for hour, result in enumerate([passed(A), failed(A), passed(A)]):
        add_run(history, hour, [result], dirty=dirty)
    assert history.states() == {"test_a": state}


def test_shards_and_their_merged_report_are_one_night(history):
    add_run(history, 0, [passed(A)], shard=Shard(1, 2, "plan"))
    add_run(history, 1, [failed(B)], shard=Shard(2, 2, "plan"))
    merged = history.path / "merged.xml"
    history.disttest("report", history.path / "run0", history.path / "run1", "--junit", merged, code=1)
    history("add", merged)
    assert [test["recent"] for test in history.tests().values()] == [".", "F"]


def test_a_run_that_never_reached_a_test_leaves_its_state(history):
    add_run(history, 0, [failed(A), passed(B)])
    add_run(history, 24, [], at="c2", unfinished=[A, B], end=False)
    assert history.states() == {"test_a": "broken", "test_b": "passing"}


def test_cold_starts_are_no_slowdown(history):
    for night in range(8):
        cold = Result(A, "passed", attempts=(Attempt("passed", 9.0, start="cold"),))
        add_run(
            history,
            24 * night,
            [cold, passed(B, 9.0)] if night > 3 else [passed(A), passed(B)],
            at=f"c{night}",
        )
    found = history.tests()
    assert found["test_a"]["slower"] is None
    assert (found["test_b"]["slower"]["after"], found["test_b"]["slower"]["first_bad"]["commit"]) == (9, "c4")


def test_a_slow_spell_that_is_over_or_tiny_is_no_slowdown(history):
    for night, (over, tiny) in enumerate(zip("1111999991", "1111999999", strict=True)):
        history.add(night, [case("test_over", time=over), case("test_tiny", time=f"0.0{tiny}")])
    assert history.tests("--state", "slower") == {}


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("test_allreduce", "test_all_reduce", True),
        ("test_ring", "test_ring_async", True),
        ("test_send_recv", "testRecvSend", True),
        ("test_reduce_min", "test_reduce_max", False),
        ("test_case_12", "test_case_13", False),
        ("test_a", "test_a_with_many_more_words", False),
    ],
)
def test_what_counts_as_a_new_name(old, new, same):
    assert is_rewording(old, new) == same


def test_an_ambiguous_rename_and_other_parameters_are_gone_and_new(history):
    strips = {
        "test_ring": "A_",
        "test_ring_a": "_A",
        "test_ring_b": "_A",
        "test_p[1]": "._",
        "test_p[2]": "_.",
    }
    assert not any("renamed" in test for test in history.nights(**strips).tests().values())


def test_names_with_addresses_stay_the_same_tests(history):
    for night in range(2):
        history.add(night, [case(f"test_f[<Op at 0x7f00000{night}000{n}>]") for n in range(2)])
    assert [test["recent"] for test in history.tests().values()] == ["..", ".."]
