"""The skips of a made-up test file, and machines to judge them on."""

import textwrap

from disttest.core.plan import CollectedFile, CollectedTest, Trace
from disttest.core.project import Project
from disttest.core.suite import Suite
from disttest.hardware.machine import Machine
from disttest.runner.plan.decisions import decide, sources_of
from disttest.skips.source.conditions import flags_of
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.unskip.inventory import Inventory, ProjectFiles
from disttest.skips.unskip.reported_files import ReportedFiles
from disttest.skips.unskip.source_skips import survey_source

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
ALL, UNKNOWN = "cpu h100 mi210 mi300 pvc", "cpu? h100? mi210? mi300? pvc?"
DEF = "def test_x(n): ...\n"


def skipped_if(condition):
    return f"@pytest.mark.skipif({condition}, reason='x')\n{DEF}"


def scanned(project, text, declared=(), head=HEAD):
    """The inventory, the file and its skips."""
    path = project.write("test_a.py", head + textwrap.dedent(text))
    skips = SourceSkips([project.path], declared)
    return skips, path, skips.in_file(path)


def where(skip):
    """The machines on which it applies; with a question mark, those for which that cannot be told."""
    found = {name: skip.applies(flags_of(machine.facts(), {})) for name, machine in MACHINES.items()}
    return " ".join(name + "?" * (applies is None) for name, applies in found.items() if applies is not False)


def surveyed(project, text, under, deselected=(), **options):
    """A file's findings, and its SourceSkips. `under` has the numbers of the skips on each test."""
    skips, path, found = scanned(project, text)
    cpu = MACHINES["cpu"]
    (source,) = sources_of(Suite("s", project.path, ("test_a.py",)), [path], cpu)
    tests = tuple(CollectedTest(node) for node in under if node not in deselected)
    traces = tuple(Trace(node, numbers, "") for node, numbers in under.items())
    files = [CollectedFile(source, tests, deselected=deselected, traces=traces)]
    inventory = Inventory(cpu, files, decide(files, cpu, []).tests)
    return survey_source(found, inventory, skips, ProjectFiles([project.path], ()), **options), skips


def reported(inventory):
    return ReportedFiles(Project(inventory.files[0].source.suite.root), inventory)
