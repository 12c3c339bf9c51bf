"""The patterns of `--match` and `--lift`."""

import textwrap

import pytest

from support.source_skips import DEF, scanned


@pytest.mark.parametrize(
    ("pattern", "fits"),
    [
        *((each, True) for each in ("skipIfRocm", "@skipif*", "rocm", "test_a.py:6", "f.py::T", "*")),
        *((each, False) for each in ("skip", "xpu", "test_a.py:60", "a.py:6", "f.py::U")),
    ],
)
def test_patterns_that_name_a_skip(project, pattern, fits):
    _, _, (skip,) = scanned(project, textwrap.dedent(f"\n\n@skipIfRocm\n{DEF}"))
    assert skip.matches(pattern, ["f.py::T::test_x"]) == fits
