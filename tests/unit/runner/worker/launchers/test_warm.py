"""The steps in which a warm process imports the project's modules."""

import sys
from types import SimpleNamespace

import pytest

from disttest.runner.worker.launchers import warm


@pytest.fixture
def module(project, monkeypatch):
    def add(source):
        file = project.write("test_mine.py", source)
        monkeypatch.setitem(sys.modules, "test_mine", SimpleNamespace(__file__=str(file)))
        return "test_mine"

    return add


def test_only_the_packages_imported_before_any_other_statement_get_steps(module):
    name = module(
        '"""Doc."""\nimport os, torch, first.part\nfrom second import x\nos.chdir("/")\nimport late'
    )
    assert [step.modules for step in warm.steps_for(["os", name])] == [("first",), ("second",), (name,)]


def test_the_libraries_need_no_step():
    assert warm.steps_for(["multiprocessing.context", "torch.multiprocessing.spawn", "__main__"]) == ()


def test_the_harness_is_seen_anywhere_at_the_top_level(module):
    assert warm.imports_harness([module("x = 1\nfrom torch.testing._internal.common_utils import TestCase")])
