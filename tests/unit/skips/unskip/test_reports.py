"""Which reports count for `unskip --from`, and for which machine."""

import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from disttest.core.project import Project
from disttest.core.result import Origin, RunInfo
from disttest.hardware.machine import Machine
from disttest.skips.unskip.reports import read_evidence, source_of
from support.listed_tests import CUDA, ROCM
from support.reports import passed, write_run
from support.repository import Git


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


def test_git_is_asked_no_more_for_many_reports_than_for_one(tmp_path, monkeypatch):
    origin = Origin(Git(tmp_path, "main").commit(), "main", False)
    for number in range(4):
        write_run(tmp_path / f"run{number}", [passed("test_a.py::test_x")], origin=origin)
    commands, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *args, **more: commands.append(args) or start(*args, **more)
    )

    def asked(count):
        commands.clear()
        sources, _ = read_evidence(Project(tmp_path), [str(tmp_path / f"run{n}") for n in range(count)], [])
        assert len(sources) == count
        return len(commands)

    assert 0 < asked(1) >= asked(4)
