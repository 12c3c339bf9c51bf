"""Which paths of the user's checkout lead to the worktree."""

import sys

import pytest

from disttest.runner.worker.launchers.programs.disttest_redirect import Redirect


@pytest.mark.parametrize(
    ("prefix", "path", "is_moved"),
    [
        ("venv", "python-packages/pkg/a.py", True),
        ("venv", "venv/src/other/a.py", False),
        ("venv", "tox/lib/site-packages/a.py", False),
        (".", "src/pkg/a.py", True),
        (".", "lib/python3/site-packages/a.py", False),
        ("part", "part/pkg/a.py", True),
    ],
)
def test_only_what_is_installed_stays(prefix, path, is_moved, tmp_path, monkeypatch):
    checkout, worktree = tmp_path / "site-packages/checkout", tmp_path / "worktree"
    (worktree / "part").mkdir(parents=True)
    monkeypatch.setattr(sys, "prefix", str(checkout / prefix))
    moved = Redirect(str(checkout), str(worktree), {}).moved(str(checkout / path))
    assert moved == str((worktree if is_moved else checkout) / path)
