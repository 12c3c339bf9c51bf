"""`disttest detect`, with the real torch and with a stand-in for one with GPUs."""

import re

import pytest
import yaml

from disttest.core.accelerators import installed_software
from disttest.core.project import find_project
from disttest.hardware.machine import FACTS
from disttest.runner.hardware.masks import mask_env

FAKE_TORCH = """
    import os, signal, sys
    from types import SimpleNamespace as Names

    __version__ = "2.10"
    version = Names(cuda="12.10", hip=None)
    distributed = sys.modules["torch.distributed"] = Names(is_gloo_available=lambda: True)

    def init():
        print("a banner from the driver", end="")
        if os.environ.get("FAULT") == "crash":
            os.kill(os.getpid(), signal.SIGKILL)

    def properties(index):
        if os.environ.get("FAULT"):
            raise RuntimeError("GPU has fallen off the bus")
        return Names(name="Tesla T4: #1 [red]", major=7, minor=5, total_memory=15 * 2**30)

    cuda = Names(init=init, device_count=lambda: 4, get_device_properties=properties)
"""


@pytest.fixture
def four_t4(project):
    """An environment in which `import torch` finds a stand-in."""
    project.write("site/torch/__init__.py", FAKE_TORCH)
    return {"PYTHONPATH": str(project.path / "site")}


def test_detect_agrees_with_the_real_torch(project):
    import torch

    facts = project.json("detect", env=mask_env("rocm", (), {}) | mask_env("xpu", (), {}))
    assert tuple(facts) == FACTS
    assert (facts["platform"], facts["gpus"], facts["torch"]) == ("cpu", 0, torch.__version__)
    assert "gloo" in facts["backends"]
    assert (installed_software().torch, installed_software().cuda, installed_software().python) == (
        facts["torch"],
        facts["cuda"],
        facts["python"],
    )


def test_detect_writes_a_machine_file_that_reads_back(project, four_t4):
    text = project.disttest("detect", "--format", "yaml", env=four_t4).stdout
    assert yaml.safe_load(text)["torch"] == "2.10"
    machine = find_project(project.path).machine(str(project.write("here.yaml", text)))
    assert machine.facts() == project.json("detect", env=four_t4)
    assert re.search(r"gpu_name +Tesla T4: #1 \[red\]", project.disttest("detect", env=four_t4).stdout)


def test_detect_expect(project, four_t4):
    project.disttest("detect", "--expect", "gpus>=4", "--expect", "platform=cuda", env=four_t4)
    unmet = project.disttest("detect", "--expect", "sm>=80", env=four_t4, code=3)
    assert "80" in unmet.stderr and "75" in unmet.stderr
    assert "gpus" in project.disttest("detect", "--expect", "gpu>=4", env=four_t4, code=2).stderr


@pytest.mark.parametrize(("fault", "cause"), [("raise", "fallen off the bus"), ("crash", "signal 9")])
def test_detect_reports_a_broken_driver(project, four_t4, fault, cause):
    done = project.disttest("detect", env={**four_t4, "FAULT": fault}, code=3)
    assert cause in done.stderr
    assert done.stdout == ""
