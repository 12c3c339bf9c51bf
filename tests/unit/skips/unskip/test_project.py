"""What `unskip` makes of a project's files, of a second collection, and of its journal."""

import random
import shutil
from dataclasses import replace

import pytest

from disttest.core.errors import InputError
from disttest.core.plan import PlannedTest
from disttest.core.proof import Execution
from disttest.core.suite import Settings, Source, Suite
from disttest.runner.spec import RunSpec
from disttest.skips.unskip.journal import Journal, stamps
from disttest.skips.unskip.project_files import ProjectFiles, project_folders
from disttest.skips.unskip.side_effects import causes_of_effects, causes_of_failures
from support.source_skips import MACHINES

CPU = MACHINES["cpu"]


@pytest.mark.parametrize(
    ("text", "imports"),
    [
        ("from . import (\r\n    other,\r\n    test_a,\r\n)", True),
        ("from pkg.test_a import *", True),
        ("import os, \\\n    test_a", True),
        ("def broken(:\n    import between", True),
        ("a = pytest.importorskip(\n'test_a')", True),
        ("pytest_plugins = [\n'between']", True),
        ("importlib.import_module(name)", False),
        ("import test_ab\n# It is important to see test_a.", False),
    ],
)
def test_which_file_imports_a_module(project, text, imports):
    module, file = project.write("pkg/test_a.py", ""), project.write("other/test_b.py", text)
    project.write("between.py", "import test_a")
    assert ProjectFiles([project.path], ()).imports(file, module) == imports


def test_the_project_reaches_up_to_the_nearest_sign_of_one(project):
    project.write("one/pytest.ini", "")
    roots = [project.path / name for name in ("one/tests/gloo", "one/more", "two", "two/inner")]
    assert project_folders(roots) == [project.path / "one", project.path / "two"]


@pytest.mark.parametrize("seed", range(30))
def test_only_the_skips_that_cause_an_effect_stay(seed):
    chance = random.Random(seed)
    skips = range(chance.randint(2, 12))
    harmful = [set(chance.sample(skips, chance.randint(1, 2))) for _ in range(chance.randint(0, 3))]

    def effect_of(removed):
        return "an effect" if any(each <= removed for each in harmful) else ""

    causes = causes_of_effects(skips, effect_of)
    rest = {*skips} - causes.keys()
    assert not effect_of(rest)
    assert all(effect_of(rest | {each}) for each in causes)


@pytest.mark.parametrize("seed", range(30))
def test_only_the_skips_whose_removal_makes_a_test_fail_stay(seed):
    chance = random.Random(seed)
    files = {skip: {chance.choice("abcd")} for skip in range(chance.randint(2, 12))}
    # A test of the first skip's file fails once all of these are gone, and all their files run.
    harmful = [chance.sample(sorted(files), chance.randint(1, 2)) for _ in range(chance.randint(0, 3))]

    def run(removed, paths):
        failures = {path: {"test_old": "fails anyway"} for path in paths}
        for skips in harmful:
            if all(skip in removed and files[skip] <= paths for skip in skips):
                failures[min(files[skips[0]])][f"test_{skips}"] = "new"
        return failures

    going = dict(files)
    while causes := causes_of_failures(going, run):
        assert all(any(skip in each and {*each} <= going.keys() for each in harmful) for skip in causes)
        going = {skip: going[skip] for skip in going if skip not in causes}
    assert not any({*each} <= going.keys() for each in harmful)


@pytest.fixture
def interrupted(project, monkeypatch):
    """A journal's folder with one pass, and what gives the executions that a resumed journal recalls."""
    monkeypatch.chdir(project.path)
    path = project.write("test_a.py", "")
    source = Source(Suite("s", project.path, (".",)), path, "test_a.py", (), Settings())
    test = PlannedTest("test_a.py::test_x", "test_a.py::test_x", source, Settings())
    for name in ("test_other.py", "library/ops.py", "conftest.py", "pytest.ini"):
        project.write(name, "")
    monkeypatch.setenv("TOKEN", "a secret")

    def stamp(machine):
        monkeypatch.delenv("PYTEST_CURRENT_TEST", raising=False)
        return stamps(ProjectFiles([project.path], ()), machine)

    journal = Journal.begin(project.path, RunSpec(), {})
    journal.add(stamp(CPU), test, [Execution("passed")])

    def recalled(machine=CPU, **settings):
        resumed, _, _ = Journal.resume(journal.folder, RunSpec())
        found = resumed.recall([replace(test, settings=Settings(**settings))], stamp(machine), machine)
        return [each.outcome for seen in found.values() for each in seen]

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
