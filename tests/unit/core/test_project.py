"""Finding the project and its files."""

import pytest

from disttest.core.errors import InputError
from disttest.core.project import SHIPPED, find_project
from disttest.runner.suites.manifest import all_suites, find_suite


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    monkeypatch.chdir(project.path)


def test_the_project_is_found_upward_and_falls_back_on_shipped_files(project):
    project.write("suites/mine.yml", "root: ..")
    project.write("skiplists/mine.yaml", "entries: []")
    project.write("configs/disttest.yaml", "suites: mine\njunit: out.xml\nslurm: {time: 1:00:00, gpus: 8}")
    found = find_project(project.write("tests/deep/test_x.py", "").parent)
    assert found.root == project.path
    assert (found.defaults.suites, found.defaults.junit) == (("mine",), project.path / "out.xml")
    assert (found.defaults.slurm.time, found.defaults.slurm.gpus) == ("1:00:00", "8")

    mine, shipped = find_suite(found, "mine"), find_suite(found, "join")
    assert (all_suites(found), mine.shipped, shipped.shipped) == ([mine], False, True)
    assert [each.path.stem for each in found.skiplists([], [mine])] == ["mine"]
    own, *others = found.skiplists([], [mine, shipped])
    assert others and all(each.shipped_suites_only for each in others) and not own.shipped
    (named,) = found.skiplists(["rocm-tensorpipe"], [mine])
    assert named.shipped and not named.shipped_suites_only
    with pytest.raises(InputError, match="no suite named 'mien'; did you mean 'mine'"):
        find_suite(found, "mien")
    assert not find_suite(find_project(SHIPPED), "join").shipped
