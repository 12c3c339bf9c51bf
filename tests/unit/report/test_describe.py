"""Two messages are one error where they differ only in who raised it."""

import pytest

from disttest.report.describe import signature


@pytest.mark.parametrize("who", ["rank {}:", "Process {} exited:", "Thread {} exited with exception:"])
def test_the_rank_that_failed_first_does_not_matter(who):
    assert signature(f"{who.format(0)} KeyError: 1") == signature(f"{who.format(2)} KeyError: 1")
    assert signature(f"{who.format(0)} KeyError: 1") != signature(f"{who.format(0)} KeyError: 2")
