"""Files that are damaged, locked, or of format 1."""

import sqlite3
from contextlib import closing
from datetime import datetime, timezone

import pytest

from disttest.core.errors import CannotRun
from disttest.core.result import Result
from disttest.track.history.runs import About
from disttest.track.history.store import open_store, stored_runs
from disttest.track.table import table_of
from support.planted_year import day
from support.released import HISTORY
from support.reports import case

A, B = "test_x.py::test_a", "test_x.py::test_b"


def test_durations_keep_three_digits(history):
    times = {"test_a": 0.001, "test_b": 0.123, "test_c": 12.3, "test_d": 1800, "test_e": 1e8}
    history.add(0, [case(name, time=seconds) for name, seconds in times.items()])
    assert {name: test["seconds"] for name, test in history.tests().items()} == {**times, "test_e": 65504}


def test_a_run_keeps_what_unskip_needs(tmp_path):
    about = About("cpu", datetime.now(timezone.utc).replace(microsecond=0), serial=True, surveys=("packed",))
    with open_store(tmp_path / "h.db", "create") as store:
        store.add(about, table_of([Result(A, "passed")]), (), {})
    assert [run.about for run in stored_runs(tmp_path / "h.db")] == [about]


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def overwrite(path):
    path.write_bytes(path.read_bytes()[:4096] + b"\xff" * (path.stat().st_size - 4096))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("x"), "is not a disttest history"),
        (lambda path: path.write_text("my notes\n" * 999), "is not a disttest history"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "is damaged"),
        (overwrite, "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"NULL", b"NUL\xcc")), "is damaged"),
        (lambda path: execute(path, "UPDATE tests SET names = x'789c00'"), "is damaged"),
        (lambda path: execute(path, "DROP TABLE runs"), "is damaged"),
        (lambda path: execute(path, "PRAGMA application_id = 7"), "is another program's database"),
        (lambda path: execute(path, "PRAGMA user_version = 2"), "has history format 2"),
    ],
)
def test_a_damaged_or_newer_file_gives_a_message_and_stays_as_it_is(history, spoil, message):
    history.nights(test_a="..")
    spoil(history.db)
    before = history.db.read_bytes()
    for command in (("tests",), ("add", history.path / "rocm/0.xml", "--date", "2026-05-05")):
        assert f"history.db {message}" in history(*command, code=2).stderr
    assert history.db.read_bytes() == before


@pytest.mark.parametrize("column", ["outcomes", "durations", "errors", "notes"])
def test_damaged_results_are_noticed(history, column):
    history.nights(test_a=".A")
    execute(history.db, f"UPDATE results SET {column} = substr({column}, 1, length({column}) - 1)")
    assert "is damaged" in history("tests", code=2).stderr


def test_adding_notices_that_the_tests_have_lost_their_numbers(history):
    history.nights(test_a=".")
    history.db.write_bytes(
        history.db.read_bytes().replace(b"first INTEGER PRIMARY KEY", b"first INTEGER".ljust(25))
    )
    assert "is damaged" in history("add", history.path / "rocm/0.xml", "--date", day(1), code=2).stderr


def test_a_history_that_stays_locked_gives_a_message(history):
    history.nights(test_a=".")
    with open_store(history.db, "write"):
        locked = pytest.raises(CannotRun, match="in use by another")
        with locked, open_store(history.db, "write", wait=0.01):
            pass


def test_a_question_creates_no_history_and_does_not_write_over_it(history):
    assert "there is no history at" in history("tests", code=2).stderr
    assert list(history.path.iterdir()) == []
    history.nights(test_a=".")
    assert "is also an input" in history("tests", "-o", history.db, code=2).stderr
    slip = history.disttest("report", history.path / "rocm", "--timings", history.db, code=2)
    assert "is a database" in slip.stderr


def test_a_file_of_format_1_opens_whole_and_takes_more(history):
    history.db.parent.mkdir()
    with closing(sqlite3.connect(history.db)) as connection:
        connection.executescript(HISTORY.read_text())
    history.add(2, [case("test_a"), case("test_b", "failed", "Error: A"), case("test_c"), case("test_d")])
    found = history.tests()
    assert [found[f"test_{name}"]["recent"] for name in "abcd"] == ["...", ".FF", "ss.", "r.."]
    assert [each["first_bad"]["date"] for each in history.json("tests")["breakages"]] == [
        "2026-01-05",
        day(1),
    ]
    own = found["test_b@backend=gloo"]
    assert (own["label"], own["message"], own["owner"], own["seconds"]) == (
        "cuda+virtual",
        "KeyError: 1",
        "ring-team",
        12.5,
    )
    assert own["first_bad"] == {"date": "2026-01-05", "commit": "abc", "torch_commit": "def"}
    page = history("page").stdout
    assert all(text in page for text in ("line 7", "disttest run --suite ring.yaml", "https://ci.example/1"))
