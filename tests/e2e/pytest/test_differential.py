"""Generated projects have the same tests, verdicts and success under pytest and under disttest.

For other seeds: `DISTTEST_SEEDS=100-140 pytest tests/e2e/pytest/test_differential.py`.
"""

import json
import os
import re
import subprocess
import sys

import pytest

from disttest.model.ids import is_session_end
from disttest.results.journal import read_journal
from support import generated_projects
from support.generated_projects import Generated
from support.light_torch import light_torch
from support.project import FOREIGN, Project
from support.runs import Finished

USUAL = "0-6"

WITNESS = """
    import json, os, pytest

    tests, ran = [], {}

    def pytest_collectreport(report):
        if not report.passed and [report.nodeid, report.outcome] not in tests:
            tests.append([report.nodeid, report.outcome])

    def pytest_collection_finish(session):
        for item in session.items:
            tests.append(ran.setdefault(id(item), [item.nodeid, "not_run"]))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(item):
        global reports
        reports = []
        try:
            return (yield)
        finally:
            ran[id(item)][1] = verdict()

    def pytest_runtest_logreport(report):
        reports.append(report)

    def verdict():
        if any(each.failed for each in reports):
            return "xpassed" if any("XPASS(strict)" in each.longreprtext for each in reports) else "failed"
        if skips := [each for each in reports if each.skipped]:
            return "xfailed" if hasattr(skips[0], "wasxfail") else "skipped"
        if not any(each.when == "teardown" for each in reports):
            return "stopped"
        return "flaky" if any(each.outcome == "rerun" for each in reports) else "passed"

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish():
        with open(os.environ["WITNESS"], "w") as file:
            json.dump(tests, file)
"""


def under_pytest(folder, options, env, outside):
    outside.write("site/witness.py", WITNESS)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
    ended = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "witness", "-p", "no:cacheprovider", ".", *options],
        cwd=folder,
        env={**inherited, **env, "WITNESS": str(outside.path / "witness.json")},
        capture_output=True,
        text=True,
    )
    assert (outside.path / "witness.json").exists(), ended.stdout + ended.stderr
    return ended.returncode, [tuple(test) for test in json.loads((outside.path / "witness.json").read_text())]


def seeds(span):
    first, last = map(int, span.split("-"))
    return range(first, last + 1)


@pytest.mark.parametrize("seed", seeds(os.environ.get("DISTTEST_SEEDS", USUAL)))
def test_both_runners_agree(project, seed):
    generated, tree, env = Generated(seed), Project(project.path / "tree"), light_torch(project)
    for name, text in generated.files.items():
        tree.write(name, text)
    code, theirs = under_pytest(tree.path, generated.options, env, project)
    stopped = "stopped" in dict(theirs).values()

    run = Finished(
        tree, ".", *generated.jobs, "--", *generated.options, code=3 if stopped else min(code, 1), env=env
    )

    results = read_journal(run.folder).run().results
    # The second test with one id gets a number.
    ours = [
        (re.sub(r"\[#\d\]$", "", each.id), each.outcome) for each in results if not is_session_end(each.id)
    ]
    assert (len(ours) < len(results)) == (generated_projects.bad_end in generated.features), run.stdout
    if not stopped:
        assert sorted(ours) == sorted(theirs), run.stdout
        return
    # Files run side by side, so the stop may come sooner or later for the others.
    assert sorted(name for name, _ in ours) == sorted(name for name, _ in theirs)
    unreached = {name for name, outcome in (*ours, *theirs) if outcome == "not_run"}
    # A stop leaves no time for the confirmation in which this one would pass.
    unreached |= {name for name, _ in ours if name.endswith("::test_load")}
    assert sorted(test for test in ours if test[0] not in unreached) == sorted(
        (name, outcome.replace("stopped", "failed")) for name, outcome in theirs if name not in unreached
    ), run.stdout
    assert generated.jobs or run["test_after"].outcome == "not_run"


def test_the_usual_seeds_have_every_feature():
    drawn = {feature for seed in seeds(USUAL) for feature in Generated(seed).features}
    assert drawn == {*generated_projects.COMMON, *generated_projects.RARE}
