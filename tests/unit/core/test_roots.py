"""Which entries cover a test, whichever of its names they use."""

from dataclasses import replace
from pathlib import Path

import pytest

from disttest.core.project import find_project
from disttest.core.roots import Roots
from disttest.core.skiplists import SkipIndex, format_skiplist, parse_skiplist
from disttest.runner.check import find_redundant

FILE = "tests/nn/test_x.py"


def skiplist(project, *patterns):
    text = format_skiplist([{"reason": "r", "tests": [each]} for each in patterns])
    project.write(FILE, "")
    return replace(parse_skiplist(text, Path("l.yaml")), roots=(project.path, project.path / "tests"))


def covering(project, file, *patterns):
    found = SkipIndex([skiplist(project, *patterns)]).all(f"{file}::T::t@backend=nccl", project.path / FILE)
    return [listed.pattern for _, listed in found]


@pytest.mark.parametrize("file", [FILE, "nn/test_x.py", "test_x.py", f"repository/{FILE}"])
def test_the_same_patterns_win_wherever_the_id_starts(project, file):
    project.write("tests/test_x.py", "")
    narrowest_first = ["nn/test_x.py::T::t", f"{FILE}::T", "nn/", "tests", "nn/*::t@backend=nccl", "*/nn/*"]
    others = ["test_x.py", "test_x*", "test_*.py::T", "nn/test_x.py@backend=gloo", "ests/nn", "other/*"]
    assert covering(project, file, *others, *reversed(narrowest_first)) == narrowest_first


def test_a_path_from_no_root_covers_only_ids_that_start_there(project):
    assert covering(project, "test_x.py", "test_x.py", "test_x*") == ["test_x.py", "test_x*"]
    assert covering(project, "nn/test_x.py", "test_x.py") == []


def test_links_and_environments(project):
    roots, file = Roots([project.path]), project.write("tests/test_x.py", "")
    (project.path / "way").symlink_to("tests")
    (project.path / "tests/test_twin.py").symlink_to(file)
    assert roots.names_of(project.path / "way/test_twin.py") == ("tests/test_twin.py", "way/test_twin.py")
    assert roots.names_of(project.path / "env/site-packages/torch/test_x.py") == ()


def test_a_new_entry_does_not_cover_a_namesake_under_another_root(project):
    roots = Roots([project.path, project.path / "a", project.path / "b"])
    twin, _, single = (project.write(name, "") for name in ("a/x.py", "b/x.py", "a/y.py"))
    assert (roots.name_to_list(twin, "x.py"), roots.name_to_list(single, "y.py")) == ("a/x.py", "y.py")


def test_one_test_under_two_names_is_a_duplicate(project):
    found = find_redundant(
        [skiplist(project, f"{FILE}::t", "nn/test_x.py::t", "nn/test_x.py::T", f"{FILE}::T::u")]
    )
    pairs = [[(each.listing[1].pattern, each.by[1].pattern) for each in kind] for kind in found]
    assert pairs == [[("nn/test_x.py::t", f"{FILE}::t")], [(f"{FILE}::T::u", "nn/test_x.py::T")]]


def test_a_folder_with_skiplists_is_the_project_unless_one_above_has_suites(project, monkeypatch):
    project.write("part/skiplists/l.yaml", "")
    monkeypatch.chdir(project.write("part/tests/test_x.py", "").parent)
    assert find_project().root == project.path / "part"
    project.write("suites/s.yaml", "")
    assert find_project().root == project.path
