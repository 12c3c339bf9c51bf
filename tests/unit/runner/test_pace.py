"""How many tests may run at once on GPUs."""

import os

import pytest

from disttest.hardware import virtual
from disttest.runner.pace import Pace
from disttest.system.cgroups import Cgroups


@pytest.mark.parametrize(("jobs", "is_virtual", "most"), [(None, False, 8), (None, True, 3), (5, True, 5)])
def test_fewer_tests_share_virtual_gpus_unless_asked_for(monkeypatch, jobs, is_virtual, most):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)))
    monkeypatch.setattr(Cgroups, "cores", lambda self: None)
    monkeypatch.setattr(os, "environ", {virtual.COUNT: "8"} if is_virtual else {})
    pace = Pace(jobs)
    pace.share_gpus(8)
    assert pace.most == most and not pace.admits(most)
