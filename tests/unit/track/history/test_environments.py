"""What changed besides the code: in the history, against a baseline, in parity and in merged runs."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from disttest.core.environment import differences, in_brief
from disttest.core.result import Shard
from disttest.hardware.machine import Machine
from support.histories import add_run, run_on
from support.released import HISTORY
from support.reports import case, failed, junit, passed

A, B = "t.py::a", "t.py::b"
OLD, NEW = {"rocm": "6.3", "numpy": "2.0"}, {"rocm": "6.4", "NCCL_PROTO": "LL", "numpy": "2.0"}
UPGRADE = [{"name": "rocm", "from": "6.3", "to": "6.4"}, {"name": "NCCL_PROTO", "from": None, "to": "LL"}]
WORDS = "rocm 6.3 -> 6.4, NCCL_PROTO unset -> LL"


def nights(history, results, versions):
    """Of one commit, with a digit for each night's version of ROCm. Each capital is an error."""
    for night, (letter, version) in enumerate(zip(results, versions, strict=True)):
        result = passed(A) if letter == "." else failed(A, f"Error: {letter}")
        add_run(history, 24 * night, [result], environment={"rocm": version})


def sql(history, query):
    with closing(sqlite3.connect(history.db)) as connection:
        return connection.execute(query).fetchone()[0]


def test_the_most_telling_come_first_and_the_rest_are_counted():
    old = {"abc": "1", "zlib": "1", "triton": "3.3", "torch_commit": "a" * 40, "TORCH_X": ""}
    new = {"boto": "1", "zlib": "2", "triton": "3.4", "torch_commit": "b" * 40}
    assert in_brief(differences(old, new), 100) == (
        "torch_commit aaaaaaaaaa -> bbbbbbbbbb, TORCH_X '' -> unset, "
        "triton 3.3 -> 3.4, zlib 1 -> 2 and 2 more"
    )


def test_a_breakage_names_the_change_and_its_roll_back_is_a_fix(history):
    add_run(history, 0, [passed(A)], environment={"rocm": "6.2"})
    add_run(history, 1, [passed(A)], environment=OLD)
    add_run(history, 2, [failed(A)], environment=NEW)
    answer = history.json("tests")
    assert answer["tests"][0]["changed"] == answer["breakages"][0]["changed"] == UPGRADE
    assert f"changed: {WORDS}\n" in history("tests").stdout
    assert "NCCL\\_PROTO unset" in history("tests", "--format", "markdown").stdout

    add_run(history, 3, [passed(A)], environment=OLD)
    assert history.states() == {"a": "passing"}
    assert history.json("changes", "--since", "2026-01-01")["changes"][0]["change"] == "broke_and_fixed"
    assert WORDS in history("changes", "--since", "2026-01-01").stdout
    assert sql(history, "SELECT count(*) FROM environments") == 3
    add_run(history, 24, [passed(A)], environment=OLD)
    history("prune", "--keep", 1)
    assert sql(history, "SELECT count(*) FROM environments") == 1


@pytest.mark.parametrize(
    ("results", "versions", "state"),
    [
        (".F.", "111", "flaky"),
        (".F.", "123", "passing"),
        (".F.", "122", "flaky"),
        (".F.F.F", "121212", "broken"),
        (".F.F.", "12345", "flaky"),
        ("..F.F.", "212121", "flaky"),
    ],
)
def test_flakiness_is_what_no_change_explains(history, results, versions, state):
    nights(history, results, versions)
    assert history.states() == {"a": state}


def test_a_change_never_prolongs_flakiness(history):
    """Without the two flakes that a roll-back explains, the last would take more passes to be forgotten."""
    nights(history, ".G.G.F" + "." * 25, "121211" + "1" * 25)
    assert history.states() == {"a": "passing"}


def test_each_test_has_the_environment_of_its_own_shard(history):
    for hours, result, environment in ((0, passed, OLD), (24, failed, NEW)):
        add_run(history, hours, [result(A)], shard=Shard(1, 2, "p"), environment=OLD)
        add_run(history, hours + 1, [result(B)], shard=Shard(2, 2, "p"), environment=environment)
    assert {name: test["changed"] for name, test in history.tests().items()} == {"a": [], "b": UPGRADE}


def test_an_old_run_has_only_its_machine_and_another_runners_has_nothing(history):
    history.db.parent.mkdir()
    with closing(sqlite3.connect(history.db)) as connection:
        connection.executescript(HISTORY.read_text())
    before = history.json("runs")["runs"]
    add_run(history, 0, [passed(A)], machine=Machine("rocm", rocm="6.3", name="box"))
    history.add(0, [case("b", classname="t")], label="other")
    for hours, label, test in ((9000, "box", A), (9001, "other", B)):
        add_run(
            history,
            hours,
            [failed(test)],
            machine=Machine("rocm", name=label),
            environment={**NEW, "gpus": "0", "torch_commit": "t1"},
        )
    assert history.tests("--label", "box")["a"]["changed"] == UPGRADE[:1]
    test = history.tests("--label", "other")["b"]
    assert test["last_good"] and test["changed"] == []
    assert all(run in history.json("runs")["runs"] for run in before)
    assert sql(history, "PRAGMA user_version") == 1


def test_a_new_failure_names_the_change_and_the_same_code_still_forgives_nothing(checkout):
    first, second = checkout.commit(0), checkout.commit(1)
    trunk = run_on(checkout, 0, [passed(A), failed(B)], first, environment=OLD)
    checkout("add", trunk)
    for night, commit, new in ((1, second, [A]), (2, first, [A, B])):
        run = run_on(checkout, night, [failed(A), failed(B)], commit, environment=NEW)
        for baseline in (trunk, checkout.db):
            report = ("report", run, "--baseline", baseline)
            found = json.loads(checkout.disttest(*report, "--format", "json", code=1).stdout)["baseline"]
            assert (found["new"], found["changed"], found["errors"][0]["changed"]) == (new, UPGRADE, UPGRADE)
    assert f"Changed since the baseline: {WORDS}\n" in checkout.disttest(*report, code=1).stdout


def test_parity_names_what_differs_unless_a_side_is_unknown(history):
    old = run_on(history, 0, [passed(A)], "c1", environment=OLD)
    new = run_on(history, 1, [failed(A)], "c1", environment=NEW)
    foreign = history.write("other.xml", junit(case("a", classname="t")))
    found = json.loads(history.disttest("parity", new, foreign, old, "--format", "json").stdout)
    assert [each["changed"] for each in found["candidates"]] == [UPGRADE, []]
    for form in ("terminal", "html"):
        said = history.disttest("parity", f"b={new}", f"a={old}", "--format", form).stdout
        assert f"From a to b: {WORDS}" in said.replace("&gt;", ">")


def test_merged_runs_keep_all_values_and_each_failure_its_own_variables(history):
    results = [replace(failed(test), suite="paths") for test in (A, B, "u.py::c")]
    parts = [
        run_on(history, night, [result], "c1", environment=environment)
        for night, (result, environment) in enumerate(
            zip(results, (OLD, NEW, {**NEW, "NCCL_PROTO": "a b"}), strict=True)
        )
    ]
    merged = history.path / "merged.xml"
    history.disttest("report", *parts[:2], "--junit", merged, code=1)
    found = json.loads(history.disttest("report", merged, parts[2], "--format", "json", code=1).stdout)
    assert found["environment"] == {"NCCL_PROTO": "(none) or LL or a b", "numpy": "2.0", "rocm": "6.3 or 6.4"}
    settings = [test["rerun"].partition("disttest run")[0] for test in found["tests"]]
    assert settings == ["", "NCCL_PROTO=LL ", "NCCL_PROTO='a b' "]
