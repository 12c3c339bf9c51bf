"""A year of nights, added in a shuffled order, in which all that was planted is found and nothing else."""

import os
import random

import pytest

from support.histories import Histories
from support.planted_year import Year, commit, day

SEEDS = os.environ.get("DISTTEST_YEAR_SEEDS", "16").split(",")


@pytest.fixture(scope="module", params=SEEDS)
def planted(request, tmp_path_factory):
    year, history = Year(int(request.param), tests=300), Histories(tmp_path_factory.mktemp("year"))
    nights = [(night, year.junit(night)) for night in range(year.nights)]
    for night, text in random.Random(0).sample(nights, len(nights)):
        history.add(night, text)
    answer = history.json("tests")
    return year, {test["id"]: test for test in answer["tests"]}, answer["breakages"], history


def at(night):
    return {"date": day(night), "commit": commit(night), "torch_commit": commit(night, "torch")}


def lasts(nights, year):
    return year.nights - 1 in nights


def test_every_test_has_its_state(planted):
    year, found, _, _ = planted
    expected = {test.id(0): "gone" for test in year.tests if test.renamed}
    for test in year.tests:
        planted = {"skipped": test.skipped, "broken": test.broken, "flaky": test.flaky}
        state = next((state for state, nights in planted.items() if lasts(nights, year)), "passing")
        expected[test.id()] = state if lasts(test.exists, year) else "gone"
    assert {name: test["state"] for name, test in found.items()} == expected
    assert set(expected.values()) == {"passing", "broken", "flaky", "skipped", "gone"}


def test_breakages_have_their_commits_and_are_one_item_each(planted):
    year, _, breakages, _ = planted
    expected = {}
    for test in year.tests:
        if lasts(test.broken, year):
            expected.setdefault(test.error, (at(test.broken[0] - 1), at(test.broken[0]), set()))[2].add(
                test.id()
            )
    assert len(breakages) == len(expected) >= 10
    assert {
        each["error"]: (each["last_good"], each["first_bad"], set(each["tests"])) for each in breakages
    } == expected


def test_flakes_have_their_first_commit_and_their_count(planted):
    year, found, _, _ = planted
    for test in year.tests:
        if lasts(test.flaky, year):
            row = found[test.id()]
            assert row["first_bad"] == at(test.flakes[0])
            # An outage on the night after a flake is part of its stretch.
            assert 0 <= row["flakes"] - len(test.flakes) <= len(year.outages)
            assert row["flake_rate"] == pytest.approx(test.rate, abs=0.08)


def test_renames_and_removals_have_their_commits(planted):
    year, found, _, _ = planted
    renames = {
        name: (row["renamed_to"], row["renamed"]) for name, row in found.items() if "renamed_to" in row
    }
    assert renames == {test.id(0): (test.id(), at(test.renamed[0])) for test in year.tests if test.renamed}
    removed = [test for test in year.tests if not lasts(test.exists, year)]
    assert [found[test.id()]["since"] for test in removed] == [at(test.exists.stop) for test in removed]


def test_slowdowns_have_their_commits(planted):
    year, found, _, _ = planted
    slower = {name: row["slower"] for name, row in found.items() if row["slower"]}
    expected = {test.id(): at(test.slower_from) for test in year.tests if test.slower_from}
    assert {name: step["first_bad"] for name, step in slower.items()} == expected
    assert all(step["after"] / step["before"] == pytest.approx(2.5, rel=0.2) for step in slower.values())


def test_a_breakage_that_was_fixed_is_found_on_its_last_night(planted):
    year, _, _, history = planted
    fixed = {test.broken: test for test in year.tests if test.broken and not lasts(test.broken, year)}
    for test in list(fixed.values())[:6]:
        (row,) = history.json("tests", test.id(), "--until", day(test.broken[-1]))["tests"]
        assert (row["state"], row["first_bad"]) == ("broken", at(test.broken[0]))
