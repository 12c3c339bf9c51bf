"""pytest's command line for a session, and the options that the runner carries out."""

import pytest

from disttest.runner.protocol.events import RunOptions
from disttest.runner.protocol.names import MAIN
from disttest.runner.protocol.requests import OpenSession
from disttest.runner.worker.pytest import options


@pytest.mark.parametrize(
    ("path", "given"), [("t/test_x.py", "t/test_x.py"), ("t/a[1]/test_x.py", "t"), ("-t/x.py", "./-t/x.py")]
)
def test_pytest_takes_no_path_for_an_id_or_an_option(tmp_path, monkeypatch, path, given):
    monkeypatch.chdir(tmp_path)
    task = OpenSession(MAIN, (str(tmp_path / path),), ("-q",), None, "primary", "", "")
    assert options.command_line(task)[:2] == [given, "-q"]


@pytest.mark.parametrize(
    ("given", "taken"),
    [
        ({"maxfail": 2}, RunOptions(maxfail=2)),
        ({"numprocesses": "logical", "dist": "load"}, RunOptions(workers="auto", dist="load")),
        ({"tx": ["3*popen", "popen"], "dist": "load"}, RunOptions(workers=4, dist="load")),
        ({"numprocesses": 2, "dist": "each"}, RunOptions(dist="each", each=2)),
        ({"capture": "no"}, RunOptions(captures=False)),
    ],
)
def test_the_options_that_the_runner_carries_out(given, taken):
    assert options._for_runner({"capture": "fd", **given}) == taken
