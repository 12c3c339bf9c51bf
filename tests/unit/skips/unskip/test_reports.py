"""Which reports count for `unskip --from`, and for which machine."""

from dataclasses import replace
from pathlib import Path

import pytest

from disttest.core.machine import Machine
from disttest.core.result import RunInfo
from disttest.skips.unskip.reports import source_of
from support.listed_tests import CUDA, ROCM


@pytest.mark.parametrize(
    ("name", "info", "named", "platform", "refused"),
    [
        ("r.xml", RunInfo("id", "", ROCM), None, "rocm", False),
        ("r.xml", RunInfo("id", "", replace(ROCM, name="mi300x8")), None, "rocm", True),
        ("rocm.xml", RunInfo("id", "", CUDA), None, "cuda", False),
        ("rocm.xml", RunInfo("", ""), None, "rocm", False),
        ("r.xml", RunInfo("", ""), None, None, False),
        ("cuda.xml", RunInfo("", ""), ROCM, "rocm", False),
    ],
)
def test_where_a_report_was_made(name, info, named, platform, refused):
    found = source_of(Path(name), info, named)
    assert (found.machine and found.machine.platform, bool(found.refused)) == (platform, refused)


def test_naming_a_machine_does_not_make_virtual_gpus_real():
    virtual = replace(CUDA, arch="sm_90", virtual_gpus=True)
    run = RunInfo("id", "", virtual)
    assert source_of(Path("run"), run, Machine.of_platform("cuda")).machine == virtual
    assert "virtual GPUs" in source_of(Path("run"), run, replace(CUDA, arch="sm_80", name="a100")).refused
