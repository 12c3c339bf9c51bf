"""When a template's imports would have gone another way."""

import pytest

from disttest.runner.protocol.file_notes import version_of
from disttest.runner.protocol.imports import Imported

IMPORTED = Imported(read={"MODE": "a", "ABSENT": None, "SET": None}, written={"SET": "1"}, prefixes=("OMP_",))


@pytest.mark.parametrize(
    ("env", "changed"),
    [
        ({"MODE": "a", "UNREAD": "x", "TMPDIR": "/x"}, []),
        ({}, ["MODE"]),
        ({"MODE": "b", "ABSENT": ""}, ["ABSENT", "MODE"]),
        ({"MODE": "a", "SET": "1"}, []),
        ({"MODE": "a", "SET": "2"}, ["SET"]),
        ({"MODE": "a", "OMP_PLACES": "cores"}, ["OMP_PLACES"]),
        ({"MODE": "a", "OMP_NUM_THREADS": "1"}, []),
        ({"MODE": "a", "OMP_NUM_THREADS": "2"}, ["OMP_NUM_THREADS"]),
        ({"MODE": "a", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "4"}, ["OMP_NUM_THREADS"]),
    ],
)
def test_variables(env, changed):
    assert IMPORTED.changed_variables(env) == changed


def test_an_ignored_variable():
    assert IMPORTED.changed_variables({"MODE": "b"}, ignored=["MODE"]) == []


def test_the_loaders_path_counts_only_with_a_library_on_it(tmp_path):
    imported, env = Imported(prefixes=("LD_",)), {"LD_LIBRARY_PATH": f"{tmp_path}:/no/such/folder"}
    assert imported.changed_variables(env) == []
    (tmp_path / "libx.so.1").touch()
    assert imported.changed_variables(env) == ["LD_LIBRARY_PATH"]


def test_a_file_that_appears(tmp_path):
    path = str(tmp_path / "config")
    imported = Imported(files={path: version_of(path)})
    assert imported.changed_file() == ""
    (tmp_path / "config").touch()
    assert imported.changed_file() == path
