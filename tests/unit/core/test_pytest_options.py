"""What is known of pytest's options without asking pytest."""

import shlex

import pytest

from disttest.core.pytest_options import USUAL, Wishes, followed_by, lasting, without_incidental
from disttest.runner.suites.ask_pytest import ask_pytest


def test_pytests_own_parser_agrees_on_the_usual_options(project, monkeypatch):
    pytest.importorskip("pytest_cov")
    pytest.importorskip("xdist")
    monkeypatch.chdir(project.path)
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    assert USUAL.items() - ask_pytest([]).options.items() == set()


def test_options_that_only_show_do_not_select_and_lf_is_for_one_run():
    words = shlex.split("-vv --tb short -rA --lf --pin -1 -vk sum --durations=3 --junitxml j --ignore a")
    assert " ".join(without_incidental(words)) == "--lf --pin -1 -vk sum --ignore a"
    assert " ".join(lasting(words)) == "--pin -1 -vk sum --ignore a"


def test_later_options_follow_earlier_ones_and_do_not_repeat_them():
    earlier, later = shlex.split("--size 1 --size 2 --runslow"), shlex.split("--size 1 -W error")
    assert " ".join(followed_by(earlier, later)) == "--size 2 --runslow --size 1 -W error"


def test_wishes_for_the_terminal_are_read_without_pytest():
    assert Wishes.on_terminal(["-W", "error"]) == Wishes()
    words = ["-qq", "--verbose", "--tb=long", "--tb", "line", "--show-capture=no", "--disable-warnings"]
    assert Wishes.on_terminal(words) == Wishes(-1, False, False, False)
