"""Parity over time, and its agreement with `disttest parity`."""

import csv
import json
import os
import random
import subprocess

import pytest

from disttest.core.result import Attempt, Origin, Result
from disttest.hardware.machine import Machine
from disttest.track.explain import COLUMNS
from support.planted_year import commit, day
from support.reports import case, failed, junit, passed, write_run


def test_each_point_is_what_parity_says_of_that_night(history):
    chance = random.Random(5)
    outcomes = ["passed"] * 5 + ["failed", "skipped", "xfailed"]
    history.write(
        "configs/gaps.yaml", "gaps: [{tests: ['*::test_1*'], note: NVIDIA only, never_applies: true}]"
    )
    spellings = {"rocm": {"classname": "test.distributed.test_a.TestA"}}
    spellings["cuda"] = {"classname": "TestA", "file": "distributed/test_a.py"}
    expected = []
    for night in range(5):
        for label, spelling in spellings.items():
            numbers = chance.sample(range(40), 37)
            history.add(
                night, [case(f"test_{n}", chance.choice(outcomes), **spelling) for n in numbers], label=label
            )
        files = (history.path / label / f"{night}.xml" for label in spellings)
        (found,) = json.loads(history.disttest("parity", *files, "--format", "json").stdout)["candidates"]
        counts = (found["counts"][status] for status in ("failed", "skipped", "missing"))
        expected.append([day(night), found["parity"], found["applicable"]["parity"], *counts])
    keys = ("date", "parity", "applicable_parity", "failed", "skipped", "missing")
    answer = history.json("parity", "rocm", "cuda")
    assert [[point[key] for key in keys] for point in answer["points"]] == expected
    assert len(answer["gaps"]) == len(found["gaps"])


def test_a_night_meets_the_reference_of_its_commit_else_the_latest(history):
    history.nights(test_a="....")
    for night, of in ((0, "other"), (5, commit(2))):
        history.add(night, [case("test_a")], "--commit", of, label="cuda")
    points = history.json("parity", "rocm", "cuda")["points"]
    assert [point["reference"]["date"] for point in points] == [day(0), day(0), day(5), day(0)]
    assert [
        point["date"] for point in history.json("parity", "rocm", "cuda", "--since", day(3))["points"]
    ] == [day(3)]


def test_a_rename_that_one_side_meets_later_is_no_gap(history):
    history.nights(test_ring="..__", test_ring_async="__..")
    history.nights(label="cuda", test_ring=".___", test_ring_async="_...")
    assert [point["parity"] for point in history.json("parity", "rocm", "cuda")["points"]] == [100] * 4


def test_areas_skiplists_owners_and_notes(history):
    fsdp, rpc = "distributed/fsdp/test_core.py", "distributed/rpc/test_agent.py"
    ids = [f"{file}::test_{name}" for file in (fsdp, rpc) for name in "ab"]
    history.write("CODEOWNERS", "distributed/rpc/ @rpc\n")
    history.write("skiplists/rocm.yaml", f"entries: [{{reason: Hangs, owner: ring, tests: ['{ids[0]}']}}]")
    history.write("configs/gaps.yaml", f"gaps: [{{tests: ['{rpc}'], note: Needs UCX, assignee: oncall}}]")
    listed = Result(
        ids[0], "skipped", reason="Hangs", skip_source="skiplist", action="skip", entry="rocm.yaml:1"
    )
    history("add", write_run(history.path / "a", [listed, *map(passed, ids[1:3])], machine=Machine("rocm")))
    history("add", write_run(history.path / "b", list(map(passed, ids)), machine=Machine("cuda")))

    answer = history.json("parity", "rocm", "cuda")
    (point,) = answer["points"]
    assert (point["parity"], point["skiplisted_tests"], point["skiplist_entries"]) == (50, 1, 1)
    assert {area: each["parity"] for area, each in point["areas"].items()} == {"FSDP": 50, "RPC": 50}
    assert [
        (gap["id"], gap["status"], gap["owner"], gap["note"], gap["assignee"]) for gap in answer["gaps"]
    ] == [
        (ids[0], "skipped", "ring", None, None),
        (ids[3], "missing", "@rpc", "Needs UCX", "oncall"),
    ]
    for kind in ("terminal", "markdown"):
        text = history("parity", "rocm", "cuda", "--format", kind).stdout
        assert all(
            word in text for word in ("50.0% (2 of 4)", "FSDP", "ring", "rpc", "Needs UCX", "skiplisted")
        )
    rows = csv.DictReader(
        history("parity", "rocm", "cuda", "--format", "csv", "--area", f"Mine={rpc}").stdout.splitlines()
    )
    assert [(row["area"], row["denominator"]) for row in rows] == [("", "4"), ("FSDP", "2"), ("Mine", "2")]


SOURCE = """
from torch.testing._internal.common_utils import TEST_WITH_ROCM

class TestA:
    def test_0(self):
        if TEST_WITH_ROCM:
            return
        assert work()
"""
PLAIN = SOURCE.replace("return", "prepare()")
SKIPS = (
    "Need at least 8 CUDA devices",
    "skipIfRocm: test doesn't currently work on the ROCm stack",
    "Test is disabled because an issue exists disabling it: https://example.org/7 for platform(s) rocm",
    "Not today",
)


def random_report(history, chance, name, platform, night):
    """Another runner's JUnit, or a run of disttest, in which test_b.py may fail to import."""
    tests = [("test_b" if n % 2 else "test_a", f"test_{n}") for n in range(24)]
    tests = [test for test in tests if test[1] == "test_0" or chance.random() < 0.95]
    if breaks := platform == "rocm" and night in (0, 2):
        tests = [test for test in tests if test[0] == "test_a"]
    outcomes = chance.choices(["passed", "failed", "skipped", "xfailed"], [8, 1, 3, 1], k=len(tests))
    outcomes[0] = "passed" if night == 1 else outcomes[0]
    found = [(*test, outcome, chance.choice(SKIPS)) for test, outcome in zip(tests, outcomes, strict=True)]
    if name == "junit":
        cases = [case(test, *rest, classname=f"{file}.TestA") for file, test, *rest in found]
        cases += [case("test_b", "error", "collection failure", classname="")] * breaks
        return history.write(f"{night}/{platform}.xml", junit(*cases, timestamp=f"{day(night)}T03:00:00"))
    results = [failed("test_b.py", "ImportError: no ucx")] * breaks
    for file, test, outcome, message in found:
        listed = {"action": "xfail", "entry": "old.yaml:3", "owner": "then"} if outcome == "xfailed" else {}
        attempts = (Attempt(outcome, message="" if outcome == "passed" else f"Error: {test}"),)
        reason = {"skipped": message, "xfailed": "Known"}.get(outcome, "")
        results.append(Result(f"{file}.py::TestA::{test}", outcome, "", attempts, reason, **listed))
    info = {"started": f"{day(night)}T03:00:00+00:00", "origin": Origin(commit(night), host="host")}
    return write_run(history.path / f"{platform}{night}", results, machine=Machine(platform, 2), **info)


@pytest.mark.parametrize("producer", ["junit", "disttest"])
@pytest.mark.parametrize("seed", range(int(os.environ.get("DISTTEST_TEST_SEEDS", 3))))
def test_figures_causes_and_owners_are_those_of_parity(history, producer, seed):
    history.write("test_a.py", SOURCE)
    history.write("CODEOWNERS", "test_b.py @b-team\n")
    history.write(
        "skiplists/s.yaml", "entries: [{reason: Hangs, owner: ring, tests: ['*::test_2', '*::test_3']}]"
    )
    notes = "{tests: ['*::test_1*'], note: NVIDIA only, never_applies: true}, "
    notes += "{tests: ['*::test_4'], assignee: me}"
    history.write("configs/gaps.yaml", f"gaps: [{notes}]")
    chance, causes, places = random.Random(seed), set(), set()

    def described(gaps):
        return {gap["id"]: [gap["status"], *(gap[column.key] for column in COLUMNS)] for gap in gaps}

    for night in range(4):
        reports = [
            f"{each}={random_report(history, chance, producer, each, night)}" for each in ("rocm", "cuda")
        ]
        history("add", *reports, "--commit", commit(night))
        (expected,) = json.loads(history.disttest("parity", *reports, "--format", "json").stdout)[
            "candidates"
        ]
        answer = history.json("parity", "rocm", "cuda")
        point = answer["points"][-1]
        assert (point["parity"], point["applicable_parity"]) == (
            expected["parity"],
            expected["applicable"]["parity"],
        )
        assert all(point[status] == expected["counts"][status] for status in ("failed", "skipped", "missing"))
        assert described(answer["gaps"]) == described(expected["gaps"])
        causes.update(gap["cause"] for gap in answer["gaps"])
        places.update(gap["place"] for gap in answer["gaps"])
    assert causes >= {"explained", "unexplained"} and places - {None}


def figures(history, *labels):
    return [point["parity"] for point in history.json("parity", *labels)["points"]]


def test_a_night_keeps_the_early_returns_that_its_source_had(history):
    cases = [case("test_0"), case("test_1")]
    for night, source in enumerate((PLAIN, SOURCE, PLAIN)):
        history.write("test_a.py", source)
        for label in ("rocm", "cuda"):
            history.add(night, cases, label=label)
        assert figures(history, "rocm", "cuda") == [100, 50, 100][: night + 1]
    history.add(1, cases, "--job-url", "https://example.org/1")
    assert figures(history, "rocm", "cuda") == [100, 50, 100]
    assert [point["denominator"] for point in history.json("parity", "cuda", "rocm")["points"]] == [2, 1, 2]


def test_the_source_of_another_commit_says_nothing_about_a_night(history):
    history.write("test_a.py", SOURCE)
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.org")
    for command in (("init",), (*identity, "commit", "--allow-empty", "-m", "Start")):
        subprocess.run(["git", *command], cwd=history.path, check=True, capture_output=True)
    report = history.write("r.xml", junit(case("test_0")))
    for night, name in enumerate((commit(0), "HEAD")):
        done = history("add", f"rocm={report}", f"cuda={report}", "--date", day(night), "--commit", name)
        assert ("is not checked out" in done.stderr) == (name != "HEAD")
    assert figures(history, "rocm", "cuda") == [100, 0]


@pytest.mark.parametrize(
    "side", ["rocm-0105.xml", "rocm/0105.xml", "rocm-mi300=a.xml", "cuda-or-not/rocm.xml"]
)
def test_a_name_gives_parity_and_the_history_the_same_platform(history, side):
    history.write("test_a.py", SOURCE)
    label, equals, file = side.rpartition("=")
    ours, theirs = (history.write(name, junit(case("test_0"), case("test_1"))) for name in (file, "cuda.xml"))
    history("add", f"{label}{equals}{ours}", theirs, "--date", day(0))
    answer = json.loads(
        history.disttest("parity", f"{label}{equals}{ours}", theirs, "--format", "json").stdout
    )
    assert [answer["candidates"][0]["parity"]] == figures(history, label or "rocm", "cuda") == [50]


def test_each_label_warns_once_of_what_is_not_known(history):
    history.write("test_a.py", SOURCE.replace("if TEST_WITH_ROCM", "if TEST_WITH_ROCM and is_old()"))
    for label in ("mi300", "rocm", "ref"):
        history.add(0, [case("test_0")], label=label)
    unknown, undecided = history.json("parity", "mi300", "rocm", "ref")["warnings"]
    assert "platform of mi300 is unknown" in unknown and "rocm-mi300" in unknown
    assert undecided.startswith("rocm: 1 passed test may have returned early")


@pytest.mark.parametrize("kept", [48, 80])
@pytest.mark.parametrize("truncated", [0, 4])
def test_a_change_is_never_measured_from_a_truncated_night(history, truncated, kept):
    for night in range(5):
        cases = [case(f"test_{n}", "failed" if n < night else "passed") for n in range(100)]
        history.add(night, cases[:kept] if night == truncated else cases)
        history.add(night, [case(f"test_{n}") for n in range(100)], label="cuda")
    points = history.json("parity", "rocm", "cuda")["points"]
    assert [point["complete"] for point in points] == [night != truncated for night in range(5)]
    period = f"from {day(0)} to {day(3)}" if truncated else f"since {day(1)}"
    for flags in ((), ("--since", day(0))):
        text = history("parity", "rocm", "cuda", *flags).stdout
        assert f"-3.0 points {period}." in text and "-3.0" in text.partition("By area")[2]
    assert f"-3.0 {period}" in history("page").stdout


def test_a_night_that_lost_a_suite_is_not_complete(history):
    for night, suites in enumerate(("a", "ab", "ab")):
        for platform, own in (("rocm", suites), ("cuda", "ab")):
            info = {"started": f"{day(night)}T03:00:00+00:00", "origin": Origin(commit(night), host="host")}
            results = [passed(f"test_{suite}.py::test_x") for suite in own]
            folder = history.path / f"{platform}{night}"
            history("add", write_run(folder, results, suites=tuple(own), machine=Machine(platform), **info))
    assert [point["complete"] for point in history.json("parity", "rocm", "cuda")["points"]] == [
        False,
        True,
        True,
    ]
