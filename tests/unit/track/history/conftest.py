import pytest

from support.histories import CheckedOutHistories, Histories


@pytest.fixture
def history(tmp_path):
    return Histories(tmp_path)


@pytest.fixture
def checkout(tmp_path):
    """A history in a repository, which has a commit for each night."""
    return CheckedOutHistories(tmp_path)
