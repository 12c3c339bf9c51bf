"""Fixtures that all kinds of test share."""

import os
import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support.browser import browser  # noqa: E402, F401
from support.light_torch import light_torch  # noqa: E402
from support.project import REPOSITORY, Project  # noqa: E402


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def module_project(tmp_path_factory):
    """For tests that share one run, since each run imports torch."""
    return Project(tmp_path_factory.mktemp("project"))


@pytest.fixture
def light_torch_on_the_path(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", light_torch(Project(tmp_path_factory.mktemp("light")))["PYTHONPATH"])


@pytest.fixture(scope="session")
def repository():
    return Project(REPOSITORY)


@pytest.fixture(scope="session")
def corpus():
    """Real files from other projects, kept outside the repository."""
    path = Path(os.environ.get("DISTTEST_CORPUS", REPOSITORY.parent / "shared" / "corpus"))
    if not path.is_dir():
        pytest.skip("no corpus of real files; set DISTTEST_CORPUS")
    return path


def pytest_configure():
    """`nohup` and a shell's `&` leave these ignored, and every process of every test would inherit that."""
    os.environ["DISTTEST_PYSTACK"] = "0"  # It would add a second to each timeout.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
