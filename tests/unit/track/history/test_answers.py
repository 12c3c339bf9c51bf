"""Parity over time, changes, owners, and the formats."""

import csv
import json
import random

import pytest

from disttest.core.machine import Machine
from disttest.core.result import Result
from disttest.track.history.areas import areas_of
from disttest.track.table import Scope
from support.histories import Histories
from support.planted_year import commit, day
from support.reports import case, junit, passed, write_run


@pytest.fixture
def history(tmp_path):
    return Histories(tmp_path)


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


def test_areas_are_pytorchs_or_else_where_paths_differ():
    expected = {
        "test/distributed/_composable/fsdp/test_fully_shard_dtensor.py": "FSDP",
        "test/distributed/checkpoint/test_fsdp_model_state.py": "Checkpoint",
        "test/distributed/_tensor/test_api.py": "DTensor",
        "test/distributed/tensor/parallel/test_tp_style.py": "Tensor parallel",
        "test/distributed/test_c10d_gloo.py": "c10d",
        "test/grpcio/test_tensor.py": "grpcio",
        "test/test_nn.py": "nn",
    }
    assert areas_of([Scope(file, ()) for file in expected]) == list(expected.values())


CHANGES = {
    "regressed": "......AA",
    "skip_now_fails": "ssssssBB",
    "new_failing": "______CC",
    "flaky": ".....r..",
    "skipped": "DDDDDDss",
    "new_skipped": "______ss",
    "gone": "......__",
    "fixed": "..EEEE..",
    "unskipped": "ssssss..",
    "broke_and_fixed": ".....GG.",
    "new": "______..",
}


def test_each_kind_of_change_is_told_apart(history):
    strips = {f"test_{kind.replace('_', '')}": strip for kind, strip in CHANGES.items()}
    history.nights(**strips, test_same="........", test_old="..HHHHHH", test_again="..II..JJ")
    found = {
        row["id"].rpartition("_")[2]: row for row in history.json("changes", "--since", day(4))["changes"]
    }
    assert {name: row["change"] for name, row in found.items()} == {
        "again": "regressed",
        **{kind.replace("_", ""): kind for kind in CHANGES},
    }
    assert [found[name]["was"] for name in ("regressed", "skipnowfails", "newfailing")] == [
        "passing",
        "skipped",
        None,
    ]
    text = history("changes", "--since", day(4)).stdout
    assert "Regressed: 2. Were skipped, and now fail: 1. New, and failing: 1." in text
    assert "Nothing changed." in history("changes", "--since", day(8)).stdout


def test_ids_states_and_branches_choose_and_slips_are_named(history):
    history.nights("--branch", "main", test_ring="..", test_star=".A")
    history.add(2, [case("test_ring", "failed"), case("test_star")], "--branch", "try")
    assert history.states("test_a.py::TestA::test_ring") == {"test_ring": "broken"}
    assert history.states("--state", "broken", "--branch", "main") == {"test_star": "broken"}
    assert (
        "did you mean test_a.py::TestA::test_ring?"
        in history("tests", "test_a.py::TestA::test_rng", code=5).stderr
    )
    assert "did you mean 'rocm'?" in history("tests", "--label", "rcom", code=2).stderr
    assert "no run until 2020-01-01" in history("tests", "--until", "2020-01-01", code=5).stderr
    assert "then the reference" in history("parity", "rocm", code=2).stderr


def test_users_text_stays_text_in_every_format(history):
    name, error = '=test|"a",<b>é', "=cmd() | <i>*x*\x1b[2J"
    text = junit(case(name, "failed", error.replace("\x1b", ""), classname=""), suite="pytest")
    history.add(0, text, "--commit", "=1'); DROP TABLE runs;--", label="@a|b")
    assert history.json("tests")["tests"][0]["id"] == name
    (row,) = csv.DictReader(history("tests", "--format", "csv").stdout.splitlines())
    assert None not in row and None not in row.values()
    assert (row["label"], row["id"], row["message"][:7]) == ("'@a|b", f"'{name}", "'=cmd()")
    assert row["first_bad_commit"] == "'=1'); DROP TABLE runs;--"
    assert r"=cmd() \| \<i\>\*x\*" in history("tests", "--format", "markdown").stdout


@pytest.mark.parametrize("question", ["tests", "changes", "flaky", "runs", "parity rocm cuda"])
def test_every_answer_has_every_format(history, question):
    history.nights(test_a=".A.A..", test_b="...sss").nights(label="cuda", test_a="......", test_b="......")
    texts = {
        kind: history(*question.split(), "--format", kind).stdout for kind in ("terminal", "markdown", "csv")
    }
    assert all("rocm" in text for text in texts.values()) and "| --- |" in texts["markdown"]
    assert len({len(row) for row in csv.reader(texts["csv"].splitlines())}) == 1
    assert history.json(*question.split())["version"] == 1
