"""What a scope says about its file."""

import pytest

from disttest.track.table import Scope

GLOO = (("backend", "gloo"),)


@pytest.mark.parametrize(
    ("file", "scope", "holds"),
    [
        (Scope("d/test_a.py", ()), Scope("test/d/test_a.py", ("T",), GLOO), True),
        (Scope("test/v1/2/test_a.py", ()), Scope("v1.2/test_a.py", ()), True),
        (Scope("d/test_a.py", (), GLOO), Scope("d/test_a.py", ("T",)), True),
        (Scope("d/test_a.py", (), GLOO), Scope("d/test_a.py", (), (("backend", "nccl"),)), False),
        (Scope("test_a.py", ()), Scope("d/test_a.py", ()), False),
    ],
)
def test_a_whole_files_result_stands_for_its_own_tests(file, scope, holds):
    assert file.holds(scope) == holds
