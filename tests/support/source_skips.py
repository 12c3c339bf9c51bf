"""The skips of a made-up test file, and machines to judge them on."""

import textwrap

from disttest.core.machine import Machine
from disttest.skips.source.flags import flags_of
from disttest.skips.source.inventory import SourceSkips

HEAD = """\
import sys, unittest, pytest, torch
from torch.testing._internal.common_utils import skipIfRocm, skipIfXpu
from torch.testing._internal.common_utils import IS_WINDOWS, TEST_CUDA, TEST_WITH_ROCM
"""
SOFTWARE = {"os": "linux", "python": "3.11.2", "backends": ("gloo",)}
MACHINES = {
    "cpu": Machine("cpu", **SOFTWARE),
    "h100": Machine("cuda", gpus=8, sm=90, arch="sm_90", cuda="12.8", **SOFTWARE),
    "mi210": Machine("rocm", gpus=1, arch="gfx90a", rocm="6.2.1", **SOFTWARE),
    "mi300": Machine("rocm", gpus=8, arch="gfx942", rocm="7.0", **SOFTWARE),
    "pvc": Machine("xpu", gpus=2, **SOFTWARE),
}


def scanned(project, text, declared=(), head=HEAD):
    """The inventory, the file and its skips."""
    path = project.write("test_a.py", head + textwrap.dedent(text))
    skips = SourceSkips([project.path], declared)
    return skips, path, skips.in_file(path)


def where(skip):
    """The machines on which it applies; with a question mark, those for which that cannot be told."""
    found = {name: skip.applies(flags_of(machine.facts(), {})) for name, machine in MACHINES.items()}
    return " ".join(name + "?" * (applies is None) for name, applies in found.items() if applies is not False)
