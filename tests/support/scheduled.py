"""Planned tests for the pure parts of the runner."""

from dataclasses import replace
from pathlib import Path

from disttest.core.plan import PlannedTest
from disttest.core.suite import Settings, Source, Suite
from disttest.runner.schedule.policy import Policy, ScheduledTest
from disttest.runner.sessions.keys import FileSet, session_key
from disttest.runner.templates.hints import Hints

SUITE = Suite("s", Path("/x"), (".",))


def file_set(**facts):
    return FileSet(SUITE.name, SUITE.root, (), (), Hints(), **facts)


FILES = file_set()


def scheduled(node="test_x.py::test_x", policy=None, settings=None, files=FILES, at_once=False, **facts):
    file, own = node.partition("::")[0], replace(Settings(isolation="session"), **(settings or {}))
    policy = policy or Policy()
    test = PlannedTest(node, node, Source(SUITE, SUITE.root / file, file, (), Settings()), own)
    key = replace(session_key(files, test.source, own, 2, policy.cold), at_once=at_once)
    return ScheduledTest(test, policy, key, **facts)
