"""A file is written whole or not at all."""

import pytest

from disttest.core.errors import CannotRun
from disttest.core.files import write_atomically


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def chunks():
        yield "new"
        raise OSError(28, "No space left on device")

    (tmp_path / "file").write_text("old")
    with pytest.raises(CannotRun, match="file: No space left"):
        write_atomically(tmp_path / "file", chunks())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
