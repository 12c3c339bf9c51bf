"""What runs have recorded of the tests under their skips, read on another machine."""

from dataclasses import replace

import pytest

from disttest.core.plan import CollectedFile
from disttest.core.result import Attempt, Result
from disttest.skips.unskip.inventory import ProjectFiles
from disttest.skips.unskip.reports import Evidence
from disttest.skips.unskip.source import _about_this_text
from disttest.skips.unskip.source_skips import judge_source_by_reports
from disttest.skips.unskip.surveys import Replay, read_survey, recorded
from support.source_skips import MACHINES, reported, surveyed

TEXT = "@unittest.skip('x')\ndef test_x(n): ..."
ONE, TWO = "test_a.py::test_x[1]", "test_a.py::test_x[2]"


def survey(project, nodes, stamps=("s",), problem=None):
    (finding,), _ = surveyed(project, TEXT, dict.fromkeys(nodes, (0,)))
    inventory = finding.inventory
    if problem:
        inventory = replace(inventory, files=[CollectedFile(inventory.files[0].source, problem=problem)])
    return read_survey(recorded(inventory, stamps, ProjectFiles([project.path], ()), project.path))


def replayed(project, *surveys, stamps=("s",)):
    return Replay(stamps, ProjectFiles([project.path], ()), project.path).inventory(surveys, MACHINES["cpu"])


def test_the_tests_of_several_machines_add_up(project):
    (file,) = replayed(project, survey(project, [ONE]), survey(project, [TWO]), stamps=("t", "s")).files
    assert [(trace.node, trace.skips) for trace in file.traces] == [(ONE, (1,)), (TWO, (1,))]


def test_a_file_that_did_not_import_is_known_only_from_a_run_with_the_same_skips(project):
    exited, stamps = Attempt("skipped", message="no GPU"), ("s", "t")
    whole = survey(project, [ONE])
    assert replayed(project, whole, survey(project, [], ("s",), exited)).files[0].problem is None
    assert (
        replayed(project, whole, survey(project, [], stamps, exited), stamps=stamps).files[0].problem
        == exited
    )


def test_a_survey_says_nothing_once_a_file_under_the_skip_has_changed(project):
    made = survey(project, [ONE])
    project.write("test_a.py", "# edited")
    assert not Replay(["s"], ProjectFiles([project.path], ()), project.path).skips_of(made)


def test_a_damaged_survey_knows_no_skip(capsys):
    assert not read_survey("eJwDAAAAAAE=").stamps
    assert "damaged" in capsys.readouterr().err


@pytest.mark.parametrize(("is_foreign", "verdict"), [(False, "unchecked"), (True, "fixed")])
def test_our_own_passes_from_before_a_skip_was_written_do_not_count(project, is_foreign, verdict):
    lifting = Evidence([], MACHINES["cpu"], surveys=[survey(project, [ONE])])
    passed = Result(ONE, "passed", attempts=(Attempt("passed", start="cold"),) * 3)
    findings, skips = surveyed(project, TEXT, {ONE: (0,)})
    replay = Replay(["s"], ProjectFiles([project.path], ()), project.path)
    reports = [Evidence([passed], MACHINES["cpu"], is_foreign), lifting]
    evidence = _about_this_text(reports, findings, [findings[0].skip], replay)
    judge_source_by_reports(findings, evidence, reported(findings[0].inventory), skips)
    assert findings[0].verdict == verdict
