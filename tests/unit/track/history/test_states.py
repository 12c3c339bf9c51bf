"""What each course of results amounts to."""

import pytest

from disttest.core.result import Shard
from support.histories import add_run
from support.planted_year import commit, day
from support.reports import case, failed, passed

A, B = "test_x.py::test_a", "test_x.py::test_b"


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
    "r.....AAAA": ("broken", 5, 6),
    ".A..A.AAAA": ("flaky", 0, 1),
    "A.A..AAAAA": ("broken", 4, 5),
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


def test_names_with_addresses_stay_the_same_tests(history):
    for night in range(2):
        history.add(night, [case(f"test_f[<Op at 0x7f00000{night}000{n}>]") for n in range(2)])
    assert [test["recent"] for test in history.tests().values()] == ["..", ".."]
