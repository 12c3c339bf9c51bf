"""An output replaces only an empty file, or an earlier report in the same format."""

import os

import pytest

from disttest.report.output import may_replace
from disttest.runner.prepare import remove_stale_reports
from support.histories import Histories
from support.light_torch import light_torch
from support.reports import case, junit

COMMANDS = {
    "report rocm/0.xml --junit": "junit",
    "report rocm/0.xml --html": "html",
    "report rocm/0.xml --timings": "timings",
    "history page -o": "html",
    "history timings -o": "timings",
    **{
        f"{command} --format {name} -o": name
        for command, more in {
            "parity rocm/5.xml cuda/5.xml": "html audit skiplist",
            "parity rocm/5.xml rocm/4.xml cuda/5.xml --ignore-variant warned": "",
            "history tests": "",
            "history changes --since 2026-01-03": "",
            "history parity rocm cuda": "html",
            "history flaky": "skiplist",
            "history runs": "",
            "history runs --top 1": "",
        }.items()
        for name in f"terminal markdown json csv {more}".split()
    },
}
PEOPLES_FILES = [
    "def test_a(): pass\n",
    'REPORT = "<testsuite/>"\n',
    "### Parity\n\nOur notes.\n",
    "entries:\n  - reason: slow\n    tests: [test_a.py]\n",
    '{"version": 1, "name": "ours"}',
    '{"rate": 0.1}',
    '{"test_a.py::test_a": "hangs on rocm"}',
    "TODO: 3 flaky tests to look at\n",
    "### Release notes: 2 broken tests were mended\n\nMore.\n",
    "Parity with CUDA is our goal.\n\nMore.\n",
    "label,id\n1,2\n",
    '<!doctype html>\n<html lang="en">\n<title>Docs</title>\n',
    '<?xml version="1.0"?>\n<project><testsuite/></project>',
    "\0\0\0\1binary",
]


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    history = Histories(tmp_path_factory.mktemp("outputs"))
    history.nights(test_a="...AAA", test_b="......")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(history.path)
        yield history.nights(label="cuda", test_a="......", test_b="......")


@pytest.fixture(scope="module")
def reports(history):
    """What each command writes into a new file."""
    for number, command in enumerate(COMMANDS):
        history.disttest(*command.split(), history.path / f"new-{number}")
    return {command: (history.path / f"new-{number}").read_text() for number, command in enumerate(COMMANDS)}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_output_replaces_its_own_earlier_one_and_no_source(history, reports, command):
    history.disttest(*command.split(), history.write("out", reports[command]))
    source = history.write("out", PEOPLES_FILES[0])
    assert "out exists and is not" in history.disttest(*command.split(), source, code=2).stderr
    assert source.read_text() == PEOPLES_FILES[0]


@pytest.mark.parametrize("output_format", sorted(set(COMMANDS.values())))
def test_a_format_replaces_no_other(history, reports, output_format):
    def replaces(text, encoding="utf-8"):
        (history.path / "out").write_bytes(text.encode(encoding))
        return may_replace(history.path / "out", output_format)

    assert replaces("") and replaces("\n")
    assert not any(map(replaces, PEOPLES_FILES))
    for command, text in reports.items():
        expected = COMMANDS[command] == output_format
        assert replaces(text) == replaces(text.replace("\n", "\r\n"), "utf-8-sig") == expected, command
        assert replaces(text, "utf-16") == expected, command


def test_any_runners_junit_may_be_replaced(corpus):
    paths = list(corpus.rglob("*.xml"))
    assert paths and [path.name for path in paths if not may_replace(path, "junit")] == []


@pytest.mark.parametrize("flags", ["--junit test_a.py", "--html conftest.py", "--html theirs.xml"])
def test_a_run_whose_output_lacks_its_value_is_refused(project, flags):
    texts = {"test_a.py": "def test_a(): pass", "conftest.py": "import os", "theirs.xml": junit(case("t"))}
    for name, text in texts.items():
        project.write(name, text)
    project.write("test_b.py", "def test_b(): open('ran', 'w')")
    assert "exists and is not" in project.disttest("run", *flags.split(), "test_b.py", code=2).stderr
    assert {name: (project.path / name).read_text() for name in texts} == texts
    assert not (project.path / "ran").exists()


def test_only_a_report_is_removed_as_stale(project):
    report, source = project.write("r.xml", junit()), project.write("r.html", "saved since the last round")
    remove_stale_reports(report, source)
    assert (report.exists(), source.exists()) == (False, True)


def test_stdout_is_written_to_even_where_it_is_a_jobs_log(project):
    project.write("test_a.py", "def test_a(): pass")
    with (project.path / "log").open("w") as log:
        print("the job began", file=log, flush=True)
        run = project.start(
            "run", "test_a.py", "--junit", "/dev/stdout", env=light_torch(project), stdout=log
        )
        _, errors = run.communicate()
    assert run.returncode == 0, errors
    before, _, after = (project.path / "log").read_text().partition("</testsuites>")
    assert before.startswith("the job began") and "<testsuites" in before and "1 passed" in after


def test_a_fifo_is_written_to(history):
    os.mkfifo(fifo := history.path / "fifo")
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        history.disttest("report", "rocm/0.xml", "--junit", fifo)
        assert reader.read().endswith("</testsuites>\n")
