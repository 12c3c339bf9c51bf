"""Small JUnit files and disttest runs for the tests of `parity` and `report`."""

from xml.sax.saxutils import quoteattr

from disttest.core.result import Attempt, Result, RunInfo
from disttest.report.journal import JournalWriter

STARTED = "2026-01-05T10:00:00+00:00"


def case(name, outcome="passed", message="", classname="test_a.TestA", time="0.1", **attributes):
    attributes = {"classname": classname, "name": name, "time": time, **attributes}
    head = " ".join(f"{key}={quoteattr(str(value))}" for key, value in attributes.items())
    tag = {"failed": "failure", "flaky": "rerun", "xfailed": 'skipped type="pytest.xfail"'}.get(
        outcome, outcome
    )
    child = "" if outcome == "passed" else f"<{tag} message={quoteattr(message)}/>"
    return f"<testcase {head}>{child}</testcase>"


def junit(*cases, suite="pytest", timestamp=""):
    head = f'<testsuite name="{suite}" timestamp="{timestamp}">'
    return f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites>{head}\n' + "\n".join(cases) + END


END = "\n</testsuite></testsuites>\n"


def passed(test_id, duration=0.5):
    return Result(test_id, "passed", attempts=(Attempt("passed", duration, start="module"),))


def failed(test_id, message="AssertionError: no", **fields):
    return Result(test_id, "failed", attempts=(Attempt("failed", 0.5, "assertion", message),), **fields)


def write_run(folder, results, *, unfinished=(), provisional=(), end=True, started=STARTED, **info):
    """A run's journal. `unfinished` are planned ids without a result."""
    run = RunInfo(folder.name, started, **info)
    journal = JournalWriter(folder)
    journal.begin(run)
    journal.plan(run, [(test_id, "") for test_id in (*(result.id for result in results), *unfinished)])
    for result in results:
        journal.result(result, final=result.id not in provisional)
    if end:
        journal.end(2.0)
    journal.close()
    return folder
