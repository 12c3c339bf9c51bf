"""What reports have to show of the tests around a skip."""

import random

import pytest

from disttest.core.result import Attempt, Result
from disttest.skips.unskip.neighbours import (
    causes_in_reports,
    causes_of_effects,
    causes_of_failures,
)
from disttest.skips.unskip.reports import Evidence
from disttest.skips.unskip.source_skips import judge_source_by_reports
from support.source_skips import MACHINES, reported, surveyed

TEXT = """
    @unittest.skip("one")
    def test_own(): ...
    @unittest.skip("two")
    def test_other(): ...
    def test_near(): ...
"""
OWN, OTHER, NEAR = (f"test_a.py::test_{name}" for name in ("own", "other", "near"))
WHOLE = {OWN: "passed", OTHER: "skipped", NEAR: "passed"}
SKIPPING = WHOLE | {NEAR: "skipped"}


def judged(project, reports, serial=True):
    """The finding on the first skip. A report is a machine's name and the outcome of each test."""
    findings, skips = surveyed(project, TEXT, {OWN: (0,), OTHER: (1,), NEAR: ()})
    inventory, keys = findings[0].inventory, {OWN: (findings[0].skip.key,), OTHER: (findings[1].skip.key,)}

    def result(test, outcome):
        lifted = () if outcome == "skipped" else keys.get(test, ())
        attempts, source = (Attempt(outcome, start="cold"),) * 3, "test" if outcome == "skipped" else None
        return Result(test, outcome, attempts=attempts, lifted=lifted, skip_source=source)

    evidence = [
        Evidence([result(*each) for each in tests.items()], MACHINES[name], is_serial=serial)
        for name, tests in reports
    ]
    judge_source_by_reports(findings, evidence, files := reported(inventory), skips)
    while causes := causes_in_reports(findings, evidence, files, skips):
        for finding in (each for each in findings if each.skip in causes):
            finding.doubt(causes[finding.skip])
    return findings[0]


@pytest.mark.parametrize(
    ("reports", "detail"),
    [
        ([("cpu", WHOLE)], "passed"),
        ([("cpu", {OWN: "passed"}), ("cpu", WHOLE)], "passed"),
        ([("cpu", WHOLE | {OTHER: "passed"})], "passed"),
        # The other skip stays, so its test will not run between these two, as it did here.
        ([("cpu", WHOLE | {OTHER: "failed"})], f"{OWN} may need it"),
        ([("cpu", WHOLE | {OTHER: "failed"}), ("cpu", WHOLE)], "passed"),
        # Both skips would go, and no run was without both.
        ([("cpu", WHOLE), ("cpu", WHOLE | {OWN: "skipped", OTHER: "passed"})], f"{OWN} may need it"),
        ([("cpu", {OWN: "passed"})], f"{OTHER} may need it"),
        ([("cpu", WHOLE | {NEAR: "not_run"})], f"{NEAR} may need it"),
        # The second run had the skip in force, so its neighbours show nothing.
        ([("cpu", {OWN: "passed"}), ("cpu", WHOLE | {OWN: "skipped"})], f"{OTHER} may need it"),
        ([("mi300", {OWN: "passed"}), ("h100", WHOLE)], f"{OTHER} may need it"),
        ([("cpu", WHOLE | {NEAR: "failed"}), ("cpu", WHOLE)], f"without it, {NEAR} fails"),
        ([("cpu", SKIPPING)], f"without it, {NEAR} skips itself"),
        ([("cpu", SKIPPING), ("cpu", WHOLE | {OWN: "skipped"})], f"without it, {NEAR} skips itself"),
        ([("cpu", SKIPPING), ("h100", SKIPPING | {OWN: "skipped"})], f"without it, {NEAR} skips itself"),
        ([("cpu", SKIPPING), ("cpu", SKIPPING | {OWN: "skipped"})], "passed"),
        ([("cpu", WHOLE | {NEAR: "xpassed"})], f"without it, {NEAR} fails"),
    ],
)
def test_a_skip_goes_only_where_its_neighbours_have_run_without_it(project, reports, detail):
    finding = judged(project, reports)
    assert finding.detail.startswith(detail)
    assert finding.removable == (detail == "passed")
    assert (bool(finding.to_run), "--lift" in finding.to_run) == (
        detail.endswith(("need it", "itself")),
        "need it" in detail,
    )


def test_a_run_that_was_not_serial_shows_nothing_of_the_neighbours(project):
    finding = judged(project, [("cpu", WHOLE)], serial=False)
    assert not finding.removable
    assert finding.to_run.startswith("disttest run -j 1 --lift ")


@pytest.mark.parametrize("seed", range(30))
def test_only_the_skips_that_cause_an_effect_stay(seed):
    chance = random.Random(seed)
    skips = range(chance.randint(2, 12))
    harmful = [set(chance.sample(skips, chance.randint(1, 2))) for _ in range(chance.randint(0, 3))]

    def effect_of(removed):
        return "an effect" if any(each <= removed for each in harmful) else ""

    causes = causes_of_effects(skips, effect_of)
    rest = {*skips} - causes.keys()
    assert not effect_of(rest)
    assert all(effect_of(rest | {each}) for each in causes)


@pytest.mark.parametrize("seed", range(30))
def test_only_the_skips_whose_removal_makes_a_test_fail_stay(seed):
    chance = random.Random(seed)
    files = {skip: {chance.choice("abcd")} for skip in range(chance.randint(2, 12))}
    # A test of the first skip's file fails once all of these are gone, and all their files run.
    harmful = [chance.sample(sorted(files), chance.randint(1, 2)) for _ in range(chance.randint(0, 3))]

    def run(removed, paths):
        failures = {path: {"test_old": "fails anyway"} for path in paths}
        for skips in harmful:
            if all(skip in removed and files[skip] <= paths for skip in skips):
                failures[min(files[skips[0]])][f"test_{skips}"] = "new"
        return failures

    going = dict(files)
    while causes := causes_of_failures(going, run):
        assert all(any(skip in each and {*each} <= going.keys() for each in harmful) for skip in causes)
        going = {skip: going[skip] for skip in going if skip not in causes}
    assert not any({*each} <= going.keys() for each in harmful)
