"""Which variables an import is seen to depend on."""

import os

import pytest

from disttest.runner.worker.templates import environment


@pytest.fixture(autouse=True)
def nothing_noted(monkeypatch):
    for name in ("_read", "_written", "_read_at", "_prefixes", "_in_force"):
        monkeypatch.setattr(environment, name, type(getattr(environment, name))())
    monkeypatch.setenv("MINE", "1")
    monkeypatch.delenv("UNSET", raising=False)


def changed(**changes):
    return environment.imported({}).changed_variables({**os.environ, **changes})


def test_a_variable_that_was_read_counts_even_if_it_was_not_set():
    with environment.watched():
        os.getenv("MINE"), os.getenv("UNSET")
    assert changed(OTHER="1") == []
    assert changed(MINE="2", UNSET="1") == ["MINE", "UNSET"]


def test_a_variable_that_the_import_set_before_it_read_it_does_not_count():
    with environment.watched():
        os.environ["MINE"] = "2"
        os.getenv("MINE")
    assert changed(MINE="3") == []


def test_the_projects_copy_of_the_environment_reads_every_variable():
    with environment.watched():
        dict(os.environ)
    assert changed() == [] and changed(OTHER="1") == ["OTHER"]
