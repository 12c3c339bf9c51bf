"""Taking skips out of a file's text."""

import ast
from unittest.mock import Mock

import pytest

from disttest.skips.source.inventory import SourceSkips
from disttest.skips.source.lifting import lifted_files, without_skips
from support.source_skips import DEF, HEAD


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (f"# Stays.\n@a\n@skipIfRocm  # Goes.\n@b\n{DEF}", f"# Stays.\n@a\n@b\n{DEF}"),
        (f"@unittest.skip(\n    'é'\n)\n{DEF}", DEF),
        (
            f"@unittest.skipIf(not TEST_CUDA or TEST_WITH_ROCM, 'é')\n{DEF}",
            f"@unittest.skipIf(not TEST_CUDA, 'é')\n{DEF}",
        ),
        (f"pytestmark = pytest.mark.skip\n{DEF}", DEF),
        (f"pytestmark = [a, pytest.mark.skip]\n{DEF}", f"pytestmark = [a]\n{DEF}"),
        (
            f"pytestmark = [\n    pytest.mark.skip(\n    ),\n    a,\n]\n{DEF}",
            f"pytestmark = [\n    a,\n]\n{DEF}",
        ),
        (
            f"@p('é', [pytest.param(1, marks=pytest.mark.xfail, id='a')])\n{DEF}",
            f"@p('é', [pytest.param(1, id='a')])\n{DEF}",
        ),
        (f"@p('n', [subtest(1, decorators=[skipIfRocm])])\n{DEF}", f"@p('n', [subtest(1)])\n{DEF}"),
        (
            "def test_x():\n    if TEST_WITH_ROCM:\n        pytest.skip('x')\n    f()\n",
            "def test_x():\n    f()\n",
        ),
        (
            "def test_x():\n    if not TEST_CUDA or \\\n    TEST_WITH_ROCM:\n        pytest.skip()\n    f\n",
            "def test_x():\n    if not TEST_CUDA:\n        pytest.skip()\n    f\n",
        ),
        ("def test_x():\n    pytest.skip('x')\n    f()\n", "def test_x():\n    f()\n"),
        (f"if x:\n    pytestmark = pytest.mark.skip\n{DEF}", f"if x:\n    pass\n{DEF}"),
    ],
)
def test_what_is_tried_is_the_edit_that_is_made(tmp_path, before, after, newline):
    path = tmp_path / "test_a.py"
    path.write_bytes((HEAD + before + "last = 1").replace("\n", newline).encode("utf-8-sig"))
    (skip,) = SourceSkips([]).in_file(path)
    keeps_imports = Mock(tidied=lambda module, text, keep_lines: text)
    written = without_skips(skip.module, [skip], keeps_imports)[0]
    assert written.encode(skip.module.encoding) == (HEAD + after + "last = 1").replace("\n", newline).encode(
        "utf-8-sig"
    )
    tried = ast.parse(lifted_files([skip], keeps_imports).texts[str(path)])
    assert ast.dump(tried) == ast.dump(ast.parse(written))
    assert tried.body[-1].lineno == (HEAD + before).count("\n") + 1
