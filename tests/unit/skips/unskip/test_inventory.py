"""Which files belong to a project, and which of them may import a module."""

from types import SimpleNamespace

import pytest

from disttest.skips.unskip.inventory import ProjectFiles, project_folders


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


@pytest.mark.parametrize(
    ("name", "text", "is_reached"),
    [
        ("test_b.py", "import os", False),
        ("test_b.py", "import test_a", True),
        ("test_b.py", "import_module(name)", True),
        ("test_b.py", "import_module('test_' + letter)", True),
        ("test_b.py", "import_module(f'torch.{name}')", False),
        ("test_b.py", "def load(): __import__(name)\nclass TestB(load().TestA): ...", True),
        ("test_b.py", "def load(): __import__(name)\ndef test_x(): load()", False),
        ("loader.py", "def load(): __import__(name)", True),
        ("conftest.py", "def pytest_collection_modifyitems(items): items[0].own_markers", True),
        ("conftest.py", "def pytest_collection_modifyitems(items): items.reverse()", False),
    ],
)
def test_which_file_is_collected_for_a_skip(project, name, text, is_reached):
    skip = SimpleNamespace(path=project.write("test_a.py", ""))
    source = SimpleNamespace(path=project.write("test_b.py", "import loader"))
    project.write(name, text)
    assert ProjectFiles([project.path], ()).reach_of([skip])(source) == is_reached
