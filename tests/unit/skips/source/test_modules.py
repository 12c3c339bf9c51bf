"""Files that are odd, broken or too large to read."""

import pytest

from disttest.skips.source.inventory import SourceSkips
from support.source_skips import HEAD, scanned, skipped_if

SUM = "+".join("1" * 2500)
HUGE = {
    "sum": skipped_if(SUM),
    "attributes": skipped_if("a" + ".b" * 900),
    "elif": "if a: pass\n" + "elif a: pass\n" * 400 + "else:\n    pytestmark = pytest.mark.skip",
    "number": skipped_if("f(0x" + "f" * 5000 + ")"),
}


@pytest.mark.parametrize(
    "data", [b"def test_x(:\n", b"x = '\xe9'\n", b"\0", b"x = " + b"(" * 500], ids=range(4)
)
def test_a_file_that_does_not_parse_is_reported(tmp_path, data):
    (tmp_path / "test_a.py").write_bytes(data)
    skips = SourceSkips([])
    assert skips.in_file(tmp_path / "test_a.py") == []
    assert "its skips are not known" in skips.modules.warnings[0]


@pytest.mark.parametrize(
    "odd", ['x = """\nleft\n"""', "x = [\n1,\n]", "x = 1 + \\\n2", "x = 1\n# left\n    y = 2"]
)
def test_a_body_that_seems_to_end_early_hides_no_skip(project, odd):
    function = f"def test_x():\n    {odd}\n"
    text = f"{function}    pytest.skip('one')\n{function}@skipIfRocm\n{function}"
    _, _, found = scanned(project, text)
    lines = (HEAD + text).split("\n")
    assert [lines[skip.line - 1].strip() for skip in found] == ["pytest.skip('one')", "@skipIfRocm"]


@pytest.mark.parametrize("name", HUGE)
def test_a_file_that_is_too_deep_to_walk_is_reported(project, name):
    skips, _, found = scanned(project, HUGE[name])
    assert not found
    assert "test_a.py: its skips are not known" in skips.modules.warnings[0]
