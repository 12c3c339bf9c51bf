"""Adding runs."""

import json
import random

from disttest.core.result import Origin
from disttest.hardware.machine import Machine
from disttest.track.read.load import load_run
from support.histories import Histories, runs
from support.planted_year import day
from support.reports import case, failed, junit, passed, write_run

A, B = "test_x.py::test_a", "test_x.py::test_b"


def test_any_order_and_any_repetition_give_the_same_answers(tmp_path):
    chance = random.Random(3)
    outcomes = ["passed"] * 4 + ["failed", "skipped"]
    nights = [
        (night, [case(f"test_{n}", chance.choice(outcomes)) for n in chance.sample(range(30), 27)])
        for night in range(12)
    ]
    answers = []
    for name, order in (("one", nights), ("other", chance.sample(nights * 2, 24))):
        (tmp_path / name).mkdir()
        history = Histories(tmp_path / name)
        said = [history.add(*night).stdout.partition(":")[0] for night in order]
        assert (said.count("added"), said.count("already there")) == (12, len(order) - 12)
        answers.append([history.json(question) for question in ("tests", "changes")])
    assert answers[0] == answers[1]


def test_a_run_says_its_own_label_date_and_commits_and_flags_overrule_it(history):
    origin = Origin("abc", "main", False, "def", "host", "https://ci.example/1")
    folder = write_run(history.path / "run", [passed(A)], machine=Machine("rocm"), origin=origin)
    history("add", folder)
    history.disttest("report", folder)
    assert history("add", folder / "junit.xml").stdout.startswith("already there")
    keys = ("label", "date", "commit", "torch_commit", "job_url")
    assert runs(history, *keys) == [("rocm", "2026-01-05", "abc", "def", "https://ci.example/1")]
    assert history("add", folder, "--commit", "123").stdout.startswith("updated")
    assert runs(history, "commit", "torch_commit") == [("123", "def")]


def test_a_resumed_run_replaces_its_first_part_and_not_the_reverse(history):
    (history.path / "early").mkdir()
    part = write_run(history.path / "early" / "run", [passed(A)], unfinished=[B], end=False)
    whole = write_run(history.path / "run", [passed(A), failed(B)])
    assert [history("add", each).stdout[:7] for each in (part, whole, part)] == [
        "added: ",
        "updated",
        "already",
    ]
    assert history.states() == {"test_a": "passing", "test_b": "broken"}


def test_equal_results_on_other_days_or_commits_are_other_runs(history):
    file = history.write("r.xml", junit(case("test_a")))
    for date, commit in (("2026-01-01", "a"), ("2026-01-02", "a"), ("2 Jan 2026", "b"), ("2026-01-02", "b")):
        history("add", file, "--date", date, "--commit", commit)
    assert runs(history, "date", "commit") == [("2026-01-01", "a"), ("2026-01-02", "a"), ("2026-01-02", "b")]


def test_a_folder_is_cut_into_its_nights_and_keeps_each_nights_retries(history):
    for night in range(3):
        first = junit(case("test_a"), case("test_b", "failed"), timestamp=f"{day(night)}T23:50:00")
        history.write(f"rocm/{night}-first.xml", first)
        history.write(
            f"rocm/{night}-retry.xml", junit(case("test_b"), timestamp=f"{day(night + 1)}T00:10:00Z")
        )
    history("add", history.path / "rocm")
    assert history.tests()["test_b"]["recent"] == "FFF"
    history.db.unlink()
    history("add", history.path / "rocm", "--as-retries")
    assert runs(history, "label", "date", "tests") == [("rocm", day(night), 2) for night in range(3)]
    assert history.tests()["test_b"]["recent"] == "rrr"
    refused = history("add", history.path / "rocm", "--date", "2026-02-01", code=2)
    assert "holds 3 runs from different times" in refused.stderr


def test_shards_that_were_long_apart_are_one_run_where_a_date_says_so(history):
    for shard, hour in enumerate(("01", "20")):
        history.write(f"rocm/{shard}.xml", junit(case(f"test_{shard}"), timestamp=f"2026-01-01T{hour}:00:00"))
    history("add", history.path / "rocm", "--date", "2026-01-01")
    assert runs(history, "tests") == [(2,)]


def test_another_runners_report_in_a_runs_folder_is_not_passed_over_in_silence(history):
    folder = write_run(history.path / "out", [passed(A)])
    history.write("out/coverage.xml", "<coverage/>")
    history.disttest("report", folder, "--junit", folder / "copy.xml")
    assert "passed over" not in history.disttest("report", folder).stderr
    theirs = history.write("out/unit.xml", junit(case("test_b", "failed")))
    assert "unit.xml lies in the folder of a run" in history.disttest("report", folder).stderr
    history.disttest("report", folder, theirs, code=1)


def test_a_date_is_never_guessed(history):
    refused = history("add", history.write("r.xml", junit(case("test_a"))), code=2)
    assert "has no timestamp" in refused.stderr and not history.db.exists()
    assert (
        "may have the day or the month first"
        in history("add", history.path / "r.xml", "--date", "1/2/2026", code=2).stderr
    )
    history("add", history.write("r-2026-03-04.xml", junit(case("test_a"))))
    history("add", history.path / "r.xml", "--date", "2026-03-04T23:30:00-02:00")
    assert runs(history, "label", "started") == [
        ("default", "2026-03-04T00:00:00+00:00"),
        ("default", "2026-03-05T01:30:00+00:00"),
    ]


def test_an_impossible_date_or_commit_is_refused(history):
    file = history.write("r.xml", junit(case("test_a"), timestamp="0001-01-01T00:00:00"))
    assert "cannot have run on 0001-01-01" in history("add", file, code=2).stderr
    assert "--commit: " in history("add", file, "--date", day(0), "--commit", "a\udcff", code=2).stderr
    assert not history.db.exists()


def test_runs_on_virtual_gpus_never_mix_with_real_ones(history):
    virtual = Machine("cuda", 4, virtual_gpus=True)
    real = write_run(history.path / "real", [failed(A), passed(B, 1)], machine=Machine("cuda", 4))
    other = write_run(history.path / "virtual", [passed(A), passed(B, 9)], machine=virtual)
    history("add", f"h100={real}", f"h100={other}")
    assert runs(history, "label", "virtual_gpus") == [("h100", False), ("h100+virtual", True)]
    assert history.states("--label", "h100")["test_a"] == "broken"
    timings = json.loads(history("timings").stdout)
    assert (timings["seconds"][B], timings["virtual_seconds"][B]) == (1, 9)
    assert "ran on virtual GPUs" in history("parity", "h100+virtual", "h100").stderr
    later = write_run(
        history.path / "later", [failed(A)], machine=virtual, started="2026-02-01T00:00:00+00:00"
    )
    assert (
        "1 new failure"
        in history.disttest("report", later, "--baseline", f"h100={history.db}", code=1).stdout
    )


def test_real_reports_keep_their_outcomes(history, corpus):
    for label, name in (("gpu", "rpc-cuda-h200x1-torch2.11.xml"), ("cpu", "c10d-gloo-cpu-torch2.13.xml")):
        history("add", f"{label}={corpus / 'runs' / name}")
        expected = {result.id: result.outcome for result in load_run(corpus / "runs" / name).results}
        assert {
            test["id"]: test["outcome"] for test in history.json("tests", "--label", label)["tests"]
        } == expected
