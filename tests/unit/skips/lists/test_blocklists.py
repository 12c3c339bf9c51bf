"""Which names of `run_test.py` can go with their lines."""

import pytest

from disttest.skips.lists.blocklists import has_own_line


@pytest.mark.parametrize(
    ("text", "can_go"),
    [
        ('LIST = [\n    "x",  # It hangs.\n]', True),
        ('LIST.extend([\n    "x"\n])', True),
        ('LIST = [\n    "x", "y",\n]', False),
        ('LIST = [\n    "x"\n    "y",\n]', False),
        ('LIST.append(\n    "x"\n)', False),
        ('if IS_NAVI: LIST += [\n    "x",\n]', False),
    ],
)
def test_only_an_item_of_a_list_for_the_whole_platform_can(text, can_go):
    assert has_own_line(text, 2, "x.py") == can_go
