"""The table of patches, and the ways to apply one."""

import tempfile

import pytest

from disttest.runner.worker.compat import patches
from disttest.runner.worker.compat.patches import Patch

ALWAYS_THERE = [each for each in Patch if not each.value.startswith(("torch", "numba", "_pytest"))]


@pytest.mark.parametrize("patch", ALWAYS_THERE, ids=lambda patch: patch.name)
def test_every_name_exists_in_this_python(patch):
    assert [name for name, _, _ in patches.targets(patch)] == patch.value.split()


def test_a_wrapper_that_was_kept_only_passes_calls_on_afterwards(tmp_path):
    original = tempfile.mkdtemp
    with patches.during(Patch.TEMPORARY_FOLDER, lambda mkdtemp, **options: "patched"):
        kept = tempfile.mkdtemp
        assert kept(dir=tmp_path) == "patched"
    assert tempfile.mkdtemp is original and kept(dir=tmp_path).startswith(str(tmp_path))


def test_a_later_patch_by_somebody_else_stays(monkeypatch):
    monkeypatch.setattr(tempfile, "mkdtemp", tempfile.mkdtemp)
    with patches.putting(Patch.TEMPORARY_FOLDER, lambda original: "ours"):
        tempfile.mkdtemp = "theirs"
    assert tempfile.mkdtemp == "theirs"
