"""The one list of a gap's columns."""

from disttest.track.columns import COLUMNS, csv_header
from disttest.track.explain import Explanation


def test_each_field_of_an_explanation_is_a_column():
    assert sorted(column.key for column in COLUMNS) == sorted(Explanation._fields)


def test_released_columns_keep_their_places():
    header = csv_header(["id", "owner"])
    assert header[:2] == ["id", "owner"]
    assert sorted(header[1:]) == sorted(Explanation._fields)
