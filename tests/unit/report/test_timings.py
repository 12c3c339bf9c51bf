"""The timings file."""

import json

import pytest

from disttest.core.errors import InputError
from disttest.core.result import Attempt, Result, Run, RunInfo
from disttest.report.timings import read_timings, renew_timings


def test_timings_record_one_execution_of_each_test(tmp_path):
    results = [
        Result("t.py::flaky", "flaky", attempts=(Attempt("failed", 300), Attempt("passed", 2.00049))),
        Result("t.py::failed", "failed", attempts=(Attempt("failed", 3), Attempt("failed", 12))),
        Result("t.py::listed", "skipped"),
        Result("t.py::two[é]", "passed", attempts=(Attempt("passed", 5),)),
        Result("t.py::two[é]", "skipped"),
        Result("t.py::unrun", "not_run"),
    ]
    renew_timings(tmp_path / "t.json", Run(RunInfo("", ""), tuple(results)))
    expected = {"t.py::failed": 3, "t.py::flaky": 2, "t.py::listed": 0, "t.py::two[é]": 5}
    assert list(read_timings(tmp_path / "t.json").items()) == list(expected.items())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("data", [{"timings": 1, "seconds": {"t.py::é": 1.5}}, {"t.py::é": 1.5}])
def test_timings_as_people_save_them(tmp_path, data, encoding):
    text = json.dumps(data, indent="\t", ensure_ascii=False)
    (tmp_path / "t.json").write_text(text, encoding, newline="\r\n")
    assert read_timings(tmp_path / "t.json") == {"t.py::é": 1.5}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "t.json:1: not a timings file"),
        ('{"a": 1,\n<<<<<<< HEAD', "t.json:2: not a timings file"),
        ("[1]", "not a timings file"),
        pytest.param("[" * 100_000, "not a timings file", id="deep"),
        ('{"timings": 2}', "upgrade disttest"),
        *(
            (f'{{"a": {value}}}', f"time of 'a' is {value}")
            for value in ("-1", "NaN", "Infinity", '"2"', "true")
        ),
    ],
)
def test_a_wrong_timings_file_is_refused(tmp_path, text, cause):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_timings(tmp_path / "t.json")
