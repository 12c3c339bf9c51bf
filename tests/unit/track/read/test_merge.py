"""One test in several reports: a failure stays one, unless the report or the user calls it a retry."""

import random
from dataclasses import replace
from itertools import permutations

import pytest

from disttest.cli.report import exit_code_of
from disttest.core.result import Result
from disttest.report.junit import write_junit
from disttest.track.read.load import load_run, read_report
from support.reports import case, failed, junit, passed, write_run


def session(outcome, second=None):
    stamp = "" if second is None else f"2026-01-05T10:00:{second:06.3f}"
    return junit(case("t", outcome, "wrong sum"), timestamp=stamp)


def read(project, files, **options):
    for name, text in files.items():
        project.write(name, text)
    report = read_report([project.path], **options)
    (result,) = report.run().results
    return result, report.warnings


@pytest.mark.parametrize("as_retries", [True, False])
@pytest.mark.parametrize("details", [True, False])
@pytest.mark.parametrize("name", ["r.rank{}.xml", "RANK_{}/r.xml", "localrank-{}.xml", "attempt_0/{}/r.xml"])
def test_a_failure_on_any_rank_fails_the_test(project, name, details, as_retries):
    for outcomes in permutations(["failed", "passed", "skipped"]):
        files = {name.format(rank): session(outcome, rank) for rank, outcome in enumerate(outcomes)}
        result, warnings = read(project, files, details=details, as_retries=as_retries)
        assert (result.outcome, result.failure.message, warnings) == ("failed", "wrong sum", [])


def test_the_failure_says_how_it_ended_in_each_report(project):
    result, _ = read(project, {"rank0.xml": session("passed"), "nccl.xml": session("failed")})
    assert [(rank.name, rank.status) for rank in result.failure.ranks] == [
        (str(project.path / "nccl.xml"), "failed"),
        ("rank 0", "passed"),
    ]


@pytest.mark.parametrize("names", ["nccl.xml gloo.xml", "attempt-1.xml attempt-2.xml", "a.xml retry/a.xml"])
def test_neither_a_time_nor_a_name_makes_a_retry(project, names):
    files = dict(zip(names.split(), (session("failed", 0), session("passed", 50)), strict=True))
    result, (warning,) = read(project, files)
    assert result.outcome == "failed" and "--as-retries" in warning
    result, warnings = read(project, files, as_retries=True)
    assert (result.outcome, result.fails_run, warnings) == ("flaky", False, [])


@pytest.mark.parametrize(("last", "expected"), [("passed", "flaky"), ("failed", "failed")])
def test_each_rank_has_its_own_retries(project, last, expected):
    attempts = [("failed", "passed"), (last, "passed")]
    files = {
        f"{attempt}/rank{rank}.xml": session(outcome, 20 * attempt + rank)
        for attempt, outcomes in enumerate(attempts)
        for rank, outcome in enumerate(outcomes)
    }
    assert read(project, files, as_retries=True)[0].outcome == expected


@pytest.mark.parametrize(
    ("first", "retried"), [(failed("a.py::t"), "flaky"), (Result("a.py::t", "not_run"), "passed")]
)
def test_another_run_is_a_retry_only_if_the_user_says_so(project, first, retried):
    write_run(project.path / "b", [first])
    write_run(project.path / "a", [passed("a.py::t")], started="2026-02-01T00:00:00+00:00")
    assert read(project, {})[0] == first
    result, _ = read(project, {}, as_retries=True)
    assert (result.outcome, result.fails_run) == (retried, False)


def test_two_runs_that_failed_keep_both_errors(project):
    write_run(project.path / "a", [failed("a.py::t", "one")])
    write_run(project.path / "b", [failed("a.py::t", "two")])
    assert [attempt.message for attempt in read(project, {})[0].attempts] == ["one", "two"]


HARMLESS = ("", "", "<skipped/>", '<skipped type="pytest.xfail"/>', "<rerun/>", "<flakyFailure/>")
FAILURES = ("<failure/>", "<error/>", "<rerun/><failure/>", "<skipped/><error/>", "<rerunFailure/>")
FAILURES += ('<failure message="[XPASS(strict)]"/>',)
NAMES = ("nccl", "retry", "attempt_1/0/r", "rerun-2", "rank0", "try/rank1", "2026-01-02/r")


def foreign_suite(chance, stamp, is_red):
    """A red one has a failure among its cases, or else one that only its header counts."""
    children = [chance.choice(HARMLESS) for _ in range(chance.randint(1, 5))]
    is_lost = is_red and chance.random() < 0.2
    if is_red and not is_lost:
        children.insert(chance.randint(0, len(children)), chance.choice(FAILURES))
    # An empty case before a skip is how pytest-rerunfailures writes a failure, unless the header counts it.
    counted = len(children) if not is_red or chance.random() < 0.5 else 1
    failures = sum(child not in HARMLESS or "flaky" in child for child in children) + is_lost
    cases = (f'<testcase classname="test_a" name="t{chance.randrange(3)}">{c}</testcase>' for c in children)
    name = chance.choice(["pytest", "pytest", "unit"])
    return (
        f'<testsuite name="{name}" timestamp="{stamp}" tests="{counted}" '
        f'failures="{failures}" time="{chance.choice([0, 3, 900])}" hostname="h{chance.randrange(2)}">'
        f"{''.join(cases)}</testsuite>"
    )


def own_run(chance, folder, stamp, is_red):
    ids = [f"test_a.py::t{number}" for number in chance.sample(range(3), 3)]
    harmless = (passed, passed, lambda id_: Result(id_, "skipped"), lambda id_: failed(id_, tolerated=True))
    failures = (failed, lambda id_: Result(id_, "not_run"), lambda id_: replace(failed(id_), outcome="flaky"))
    kinds = (failures if is_red else harmless, harmless, harmless)
    results = [chance.choice(kind)(id_) for kind, id_ in zip(kinds, ids, strict=True)]
    return write_run(folder, results, started=stamp or "2026-01-05T10:00:00")


def test_reports_merge_into_a_success_exactly_if_each_of_them_is_one(tmp_path):
    for seed in range(300):
        chance, folder = random.Random(seed), tmp_path / str(seed)
        count = chance.randint(1, 5)
        red = chance.randrange(count) if seed % 4 else None
        paths = []
        for number in range(count):
            stamp = f"2026-01-0{chance.choice('556')}T1{chance.randrange(2)}:0{chance.randrange(9)}:00"
            stamp *= chance.random() < 0.9
            path = folder / str(number) / f"{chance.choice(NAMES)}.xml"
            path.parent.mkdir(parents=True)
            if chance.random() < 0.25:
                path = own_run(chance, path.with_suffix(""), stamp, number == red)
            else:
                suites = [foreign_suite(chance, stamp, number == red)]
                suites += [foreign_suite(chance, stamp, False)] * chance.randrange(2)
                path.write_text(f"<testsuites>{''.join(chance.sample(suites, len(suites)))}</testsuites>")
            paths.append(path)
        given = chance.choice([[folder], chance.sample(paths, count)])
        run = read_report(given, details=chance.random() < 0.7).whole_run()
        assert exit_code_of(run) == (red is not None), seed
        if seed % 7 == 0:
            write_junit(run, folder / "merged.xml")
            assert exit_code_of(load_run(folder / "merged.xml")) == (red is not None), seed
