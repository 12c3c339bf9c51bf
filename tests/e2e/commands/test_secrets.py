"""The values of a project's own options stay in the journal and on the terminal."""

import sqlite3
from contextlib import closing

import pytest

from disttest.report.rerun import without_secrets
from support.light_torch import light_torch


@pytest.mark.parametrize(
    ("given", "public"),
    [
        ("--token=SECRET --token SECRET --runslow", "--token=... --token ... --runslow"),
        ("-T SECRET -TSECRET -xTSECRET -o key=SECRET", "-T ... -T... -x... -o ..."),
        ("--tokens SECRET SECRET --pin -1234 --key a=SECRET", "--tokens ... ... --pin ... --key ..."),
        ("-xvs -k sum -W error -pno:cov --tb=short", "-xvs -k sum -W error -pno:cov --tb=short"),
    ],
)
def test_only_pytests_plain_options_keep_their_values(given, public):
    assert " ".join(without_secrets(given.split())) == public
    assert " ".join(without_secrets(public.split())) == public


def test_a_token_is_in_nothing_that_gets_published(project):
    project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--token')")
    project.write("test_a.py", "def test_a(request): assert request.config.getoption('token')")
    project.write("test_b.py", "def test_b(): assert 0")
    env = {**light_torch(project), "GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": "summary.md"}
    outputs = ("--out", "run", "--junit", "j.xml", "--html", "r.html")
    ran = project.disttest("run", ".", *outputs, "--", "--token=hf_SECRET", env=env, code=1)
    assert "rerun: disttest run test_b.py::test_b -- --token=hf_SECRET" in ran.stdout

    project.disttest("history", "page", "-o", "h.html")
    project.disttest("parity", "run", "run/junit.xml", "--format", "html", "-o", "p.html")
    project.disttest("history", "add", "run", "--db", "other.db")
    reported = project.json("report", "run", "--junit", "again.xml", code=1)
    assert reported["tests"][1]["rerun"] == "disttest run test_b.py::test_b -- --token=..."
    files = (each for each in project.path.rglob("*") if each.is_file())
    assert [each.name for each in files if b"SECRET" in each.read_bytes()] == ["journal.jsonl"]
    with closing(sqlite3.connect(project.path / "other.db")) as history:
        assert "--token=..." in history.execute("SELECT about FROM runs").fetchone()[0]


def test_an_option_from_the_environment_that_pytest_refuses_is_in_no_report(project):
    project.write("test_a.py", "def test_a(): pass")
    env = {**light_torch(project), "PYTEST_ADDOPTS": "--token=hf_SECRET"}
    assert (
        "unrecognized arguments" in project.disttest("run", ".", "--junit", "j.xml", env=env, code=2).stderr
    )
    assert not [each for each in project.path.rglob("*") if each.is_file() and b"SECRET" in each.read_bytes()]
