"""The versions of files."""

import os

from disttest.runner.protocol.file_notes import LISTED, MISSING, version_of


def test_a_save_that_keeps_the_size_and_the_time_gives_a_new_version(project):
    file, saved = project.write("x.py", "a = 1"), project.write("new", "a = 2")
    before = version_of(str(file))
    os.utime(saved, ns=(file.stat().st_atime_ns, file.stat().st_mtime_ns))
    saved.replace(file)
    assert version_of(str(file)) not in (before, MISSING)


def test_a_new_entry_changes_only_a_folder_that_was_listed(tmp_path):
    os.utime(tmp_path, (0, 0))
    plain, listed = version_of(str(tmp_path)), version_of(f"{tmp_path}{LISTED}")
    (tmp_path / "new").touch()
    assert version_of(str(tmp_path)) == plain != MISSING
    assert version_of(f"{tmp_path}{LISTED}") != listed
