"""Generated projects have the same tests, verdicts, plugins' files and success under pytest, `disttest run`
and `pytest --disttest`.

For other seeds: `DISTTEST_SEEDS=100-140 pytest tests/e2e/pytest/test_differential.py`.
"""

import html
import json
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from disttest.core.ids import is_session_end
from disttest.report.journal import read_journal
from support import generated_projects
from support.generated_projects import Generated
from support.light_torch import light_torch
from support.project import FOREIGN, Project
from support.runs import Finished

USUAL = "0-9"

WITNESS = """
    import itertools, json, os, pytest

    tests, ran, count = [], {}, itertools.count()

    def pytest_collectreport(report):
        if not report.passed and [report.nodeid, report.outcome] not in tests:
            tests.append([report.nodeid, report.outcome])

    def pytest_collection_finish(session):
        for item in session.items:
            tests.append(ran.setdefault(id(item), [item.nodeid, "not_run"]))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(item):
        global reports, tries
        reports, tries = [], 0
        try:
            return (yield)
        finally:
            ran[id(item)][1] = verdict()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup():
        global tries
        tries += 1
        # Two tests in three start a process, so that the runner judges them.
        if os.environ.get("WITNESS_STARTS") and next(count) % 3:
            os.system("true")

    def pytest_runtest_logreport(report):
        reports.append(report)

    def verdict():
        if any(each.failed for each in reports):
            return "xpassed" if any("XPASS(strict)" in each.longreprtext for each in reports) else "failed"
        if skips := [each for each in reports if each.skipped]:
            return "xfailed" if hasattr(skips[0], "wasxfail") else "skipped"
        if not any(each.when == "teardown" for each in reports):
            return "stopped"
        return "flaky" if tries > 1 else "passed"

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish():
        with open(os.environ["WITNESS"], "w") as file:
            json.dump(tests, file)
"""


def under_pytest(folder, options, env, outside):
    outside.write("site/witness.py", WITNESS)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
    ended = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "witness", ".", *options],
        cwd=folder,
        env={**inherited, **env, "WITNESS": str(outside.path / "witness.json")},
        capture_output=True,
        text=True,
    )
    assert (outside.path / "witness.json").exists(), ended.stdout + ended.stderr
    return ended.returncode, [tuple(test) for test in json.loads((outside.path / "witness.json").read_text())]


def files_of_plugins(folder):
    """What each says, without its times."""

    def read(name):
        return (folder / name).read_text() if (folder / name).exists() else ""

    found = {"snapshots": read("__snapshots__/test_snap.ambr")}
    if text := read("benchmarks.json"):
        found["benchmarks"] = [each["fullname"] for each in json.loads(text)["benchmarks"]]
    if text := read("report.html"):
        tests = json.loads(html.unescape(re.search(r'data-jsonblob="([^"]*)"', text)[1]))["tests"]
        found["html"] = sorted(
            (name, each["result"], "said it" in each["log"]) for name in tests for each in tests[name]
        )
        cases = ElementTree.fromstring(read("report.xml")).iter("testcase")
        found["junit"] = sorted(
            (
                each.get("classname", ""),
                each.get("name", ""),
                [(part.tag, part.get("value", "")) for part in each.iter()],
            )
            for each in cases
        )
        lines = [json.loads(line) for line in read("log.jsonl").splitlines()]
        found["log"] = sorted(
            (each["nodeid"], each["when"], each["outcome"])
            for each in lines
            if "outcome" in each and "when" in each
        )
    return found


def seeds(span):
    first, last = map(int, span.split("-"))
    return range(first, last + 1)


@pytest.fixture(scope="module", params=seeds(os.environ.get("DISTTEST_SEEDS", USUAL)))
def plain(request, tmp_path_factory):
    """A generated project, and what plain pytest makes of a copy of it."""
    generated, outside = Generated(request.param), Project(tmp_path_factory.mktemp("plain"))
    env = {**light_torch(outside), "PYTEST_ADDOPTS": f"-p no:{generated.without}"}
    copy = written(generated, outside.path / "copy")
    return generated, env, copy, *under_pytest(copy.path, generated.options, env, outside)


def written(generated, folder):
    tree = Project(folder)
    for name, text in generated.files.items():
        tree.write(name, text)
    return tree


def test_pytest_with_the_flag_agrees(project, plain):
    generated, env, copy, code, theirs = plain
    tree = written(generated, project.path / "tree")
    options = ["--disttest", *generated.options]
    assert under_pytest(tree.path, options, {**env, "WITNESS_STARTS": "1"}, project) == (code, theirs)
    assert files_of_plugins(tree.path) == files_of_plugins(copy.path)


def test_disttest_run_agrees(project, plain):
    generated, env, copy, code, theirs = plain
    tree = written(generated, project.path / "tree")
    stopped = "stopped" in dict(theirs).values()

    run = Finished(
        tree, ".", *generated.jobs, "--", *generated.options, code=3 if stopped else min(code, 1), env=env
    )

    results = read_journal(run.folder).run().results
    # The second test with one id gets a number.
    ours = [
        (re.sub(r"\[#\d\]$", "", each.id), each.outcome) for each in results if not is_session_end(each.id)
    ]
    if not stopped:
        assert sorted(ours) == sorted(theirs), run.stdout
        assert generated.jobs or [each for each in ours if "::" in each[0]] == [
            each for each in theirs if "::" in each[0]
        ]
        assert files_of_plugins(tree.path) == files_of_plugins(copy.path)
        # An unused snapshot fails the session too.
        is_bad = generated_projects.bad_end in generated.features
        assert (len(ours) < len(results)) == is_bad or generated_projects.snapshots in generated.features, (
            run.stdout
        )
        return
    assert sorted(name for name, _ in ours) == sorted(name for name, _ in theirs)
    # Where tests run at once, the stop may come sooner or later for the others.
    unreached = {name for name, outcome in (*ours, *theirs) if outcome == "not_run" and generated.jobs}
    assert sorted(test for test in ours if test[0] not in unreached) == sorted(
        (name, outcome.replace("stopped", "failed")) for name, outcome in theirs if name not in unreached
    ), run.stdout


def test_the_usual_seeds_have_every_feature():
    drawn = {feature for seed in seeds(USUAL) for feature in Generated(seed).features}
    assert drawn == {*generated_projects.COMMON, *generated_projects.RARE}
