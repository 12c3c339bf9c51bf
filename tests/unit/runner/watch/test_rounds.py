"""The notes that the processes of a round write."""

import marshal

from disttest.runner.protocol.file_notes import FILE
from disttest.runner.watch.rounds import read_notes


def test_a_note_that_is_half_written_is_read_once_it_is_whole(tmp_path):
    first, second = (marshal.dumps((7, FILE, name, "1"), 2) for name in ("/a", "/b"))
    (file := tmp_path / "notes").write_bytes(first + second[:-3])
    notes, offset = read_notes(file, 0)
    assert [each.path for each in notes] == ["/a"]
    file.write_bytes(first + second)
    notes, offset = read_notes(file, offset)
    assert ([each.path for each in notes], offset) == (["/b"], file.stat().st_size)
