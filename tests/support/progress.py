"""Planned tests for the pure parts of the runner."""

from dataclasses import replace
from pathlib import Path

from disttest.model.plan import PlannedTest
from disttest.model.suite import Settings, Source, Suite
from disttest.runner.policy import Policy, Progress

SUITE = Suite("s", Path("/x"), (".",))


def progress(node="test_x.py::test_x", policy=None, settings=None, **facts):
    file, own = node.partition("::")[0], replace(Settings(isolation="test"), **(settings or {}))
    test = PlannedTest(node, node, Source(SUITE, SUITE.root / file, file, (), own), own)
    return Progress(test, policy or Policy(), **facts)
