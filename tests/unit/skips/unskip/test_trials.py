"""Which executions of an interrupted `unskip` count when it goes on."""

import shutil

import pytest

from disttest.core.errors import InputError
from disttest.core.proof import Execution
from disttest.runner.spec import RunSpec
from disttest.skips.unskip.inventory import ProjectFiles
from disttest.skips.unskip.trials import Journal
from support.listed_tests import surveyed
from support.source_skips import MACHINES

CPU = MACHINES["cpu"]


@pytest.fixture
def interrupted(project, monkeypatch):
    """A journal's folder with one pass, and what gives the executions that a resumed journal recalls."""
    monkeypatch.chdir(project.path)
    for name in ("test_a.py", "test_other.py", "library/ops.py", "conftest.py", "pytest.ini"):
        project.write(name, "")
    monkeypatch.setenv("TOKEN", "a secret")

    def recall(journal, machine, **settings):
        monkeypatch.delenv("PYTEST_CURRENT_TEST", raising=False)
        finding = surveyed("f.py::T::test_a", settings=settings)
        journal.recall([finding], ProjectFiles([project.path], ()), machine)
        return finding.on_trial

    journal = Journal.begin(project.path, RunSpec(), {})
    journal.add(*recall(journal, CPU), [Execution("passed")])

    def recalled(machine=CPU, **settings):
        resumed, _, _ = Journal.resume(journal.folder, RunSpec())
        recall(resumed, machine, **settings)
        return [each.outcome for seen in resumed.executions.values() for each in seen]

    return journal.folder, recalled


@pytest.mark.parametrize(
    "name", ["test_a.py", "test_other.py", "library/ops.py", "library/new.py", "conftest.py", "pytest.ini"]
)
def test_a_change_to_what_a_test_may_depend_on_drops_its_evidence(project, interrupted, name):
    _, recalled = interrupted
    assert (recalled(), recalled(MACHINES["h100"])) == (["passed"], [])
    project.write(name, "# changed")
    assert recalled() == []


def test_another_environment_or_time_limit_drops_it_too(interrupted, monkeypatch):
    folder, recalled = interrupted
    assert "a secret" not in (folder / "unskip.jsonl").read_text()
    monkeypatch.setenv("SSH_TTY", "another login")
    assert (recalled(), recalled(timeout=60)) == (["passed"], [])
    monkeypatch.delenv("TOKEN")
    assert recalled() == []


def test_it_goes_on_only_where_it_began(project, interrupted, tmp_path_factory, monkeypatch):
    folder, _ = interrupted
    copy = shutil.copytree(project.path, tmp_path_factory.mktemp("copy") / "project")
    with pytest.raises(InputError, match="was copied or moved"):
        Journal.resume(copy / folder.relative_to(project.path), RunSpec())
    monkeypatch.chdir(project.path / "library")
    folder = Journal.begin(project.path, RunSpec(), {}).folder
    monkeypatch.chdir(copy)
    shutil.rmtree(project.path / "library")
    with pytest.raises(InputError, match=r"cannot go back to .*library"):
        Journal.resume(folder, RunSpec())


def test_a_torn_line_is_left_out_and_other_slips_are_named(project, interrupted):
    folder, recalled = interrupted
    with (folder / "unskip.jsonl").open("a") as file:
        file.write('\n{"suite": "s", "id')
    assert recalled() == ["passed"]
    assert Journal.resume(folder, RunSpec(timeout=5))[1] == RunSpec(timeout=5)
    with pytest.raises(InputError, match="leave out what selects others"):
        Journal.resume(folder, RunSpec(ids=("test_b.py",)))
    with pytest.raises(InputError, match="not the folder of an interrupted unskip"):
        Journal.resume(project.path, RunSpec())
    (folder / "unskip.jsonl").write_text("[]")
    with pytest.raises(InputError, match="is damaged"):
        recalled()
