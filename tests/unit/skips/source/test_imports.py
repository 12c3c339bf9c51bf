"""Which imports go with a skip."""

import ast

import pytest

from disttest.skips.source.imports import ImportRemover
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.source.lifting import lifted_files, without_skips
from disttest.skips.unskip.inventory import ProjectFiles

SKIPS = "@skipIfRocm\n@skipIfXpu\n"
TEST = "def test_x(): ...\n"
BOTH = "from helpers import skipIfRocm, skipIfXpu\n"


def edited(project, head, skips=SKIPS, newline="\n", helpers=""):
    """The text before the test once the skips are gone, and the unused names that stay."""
    project.write("helpers.py", f"def skipIfRocm(f): ...\ndef skipIfXpu(f): ...\n{helpers}")
    path = project.path / "test_a.py"
    path.write_bytes((head + skips + TEST).replace("\n", newline).encode("utf-8-sig"))
    source = SourceSkips([project.path])
    found, imports = (
        source.in_file(path),
        ImportRemover(source.modules, ProjectFiles([project.path], ()).importers),
    )
    text, left = without_skips(found[0].module, found, imports)
    tried = ast.parse(lifted_files(found, imports).texts[str(path)])
    assert ast.dump(tried) == ast.dump(ast.parse(text))
    assert tried.body[-1].lineno == (head + skips).count("\n") + 1
    assert text.count(newline) == text.count("\n") == len(text.splitlines())
    return text.replace(newline, "\n").removesuffix(TEST), [name for _, name in left]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (f"# é\n{BOTH}import never_used\n\n", "# é\nimport never_used\n\n"),
        ("from helpers import a, skipIfRocm, skipIfXpu  # b\n", "from helpers import a  # b\n"),
        ("from helpers import skipIfRocm, a, skipIfXpu, b\n", "from helpers import a, b\n"),
        ("from helpers import (\n    skipIfRocm,\n    skipIfXpu,\n)\n", ""),
        (
            "from helpers import (\n    a,  # b\n    skipIfRocm,\n    # c\n    skipIfXpu\n)\n",
            "from helpers import (\n    a,  # b\n    # c\n)\n",
        ),
        ("from helpers import (a, skipIfRocm,\n    skipIfXpu, b)\n", "from helpers import (a,\n    b)\n"),
    ],
)
def test_only_the_names_that_the_skips_used_go(project, before, after, newline):
    assert edited(project, before, newline=newline) == (after, [])


def test_a_shortened_condition_keeps_what_it_still_needs(project):
    head = (
        "import sys, unittest\nfrom torch.testing._internal.common_utils import TEST_CUDA, TEST_WITH_ROCM\n"
    )
    text, _ = edited(project, head, "@unittest.skipIf(TEST_WITH_ROCM or not TEST_CUDA, 'x')\n")
    assert text == head.replace(", TEST_WITH_ROCM", "") + "@unittest.skipIf(not TEST_CUDA, 'x')\n"


@pytest.mark.parametrize(
    "rest",
    [
        "__all__ = ['skipIfRocm', 'skipIfXpu']\n",
        "def f(a: 'list[skipIfRocm]', skipIfXpu): ...\n",
        "def f(): return skipIfRocm, skipIfXpu\n",
        "patch('test_a.skipIfRocm'), patch(f'{__name__}.skipIfXpu')\n",
        "CODE = '''\n    skipIfRocm(skipIfXpu)\n'''\n",
    ],
)
def test_a_name_that_is_still_used_stays(project, rest):
    assert edited(project, BOTH + rest) == (BOTH + rest, [])


@pytest.mark.parametrize(
    "head",
    [
        BOTH.replace("\n", "  # noqa: F401\n"),
        f"try:\n    {BOTH}except ImportError:\n    pass\n",
        "from helpers import skipIfRocm as skipIfRocm, skipIfXpu as skipIfXpu\n",
        "from helpers import skipIfRocm, \\\n    skipIfXpu\n",
        "from helpers import (skipIfRocm\n    , skipIfXpu)\n",
        "from their_backend import skipIfRocm\nfrom another import skipIfXpu\n",
    ],
)
def test_an_import_that_may_be_meant_is_only_named(project, head):
    assert edited(project, head) == (head, ["skipIfRocm", "skipIfXpu"])


def test_a_module_that_does_something_is_still_imported(project):
    assert edited(project, BOTH, helpers="register()") == ("from helpers import skipIfXpu\n", ["skipIfXpu"])
    skip = "@unittest.skipIf(backend.IS_BROKEN, 'x')\n"
    assert edited(project, "import unittest, backend\n", skip) == ("import backend\n", ["backend"])


@pytest.mark.parametrize(
    ("other", "left"),
    [
        ("from test_a import (\n    test_x,\n    skipIfXpu,\n)", ["skipIfXpu"]),
        ("import test_a as a\na.skipIfRocm", ["skipIfRocm"]),
        ("from test_a import *", ["skipIfRocm", "skipIfXpu"]),
        ("from test_a import test_x\nfrom helpers import skipIfRocm", []),
    ],
)
def test_a_name_that_another_file_takes_from_this_one_stays(project, other, left):
    project.write("test_b.py", other)
    assert edited(project, BOTH)[1] == left
