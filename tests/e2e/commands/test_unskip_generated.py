"""pytest is never red after `unskip --source --write` where it was green before, and what can go, goes.

For more and larger trees: `DISTTEST_SEEDS=0-39 pytest tests/e2e/commands/test_unskip_generated.py`.
"""

import os
import subprocess
import sys

import pytest

from disttest.runner.inputs import read_inputs
from disttest.runner.plan.make import collect, open_runner
from disttest.runner.spec import RunSpec
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.source.lifting import traced_files
from support.generated_skips import ROUTES, generate
from support.light_torch import light_torch

QUICK = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
FIRST, LAST = map(int, os.environ.get("DISTTEST_SEEDS", "7-7").split("-"))
SIZE = len(ROUTES) if "DISTTEST_SEEDS" in os.environ else 3


def assert_green(project):
    command = [sys.executable, "-B", "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=project.path, env=os.environ | QUICK, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_only_and_all_the_skips_that_can_go_are_removed(project, seed):
    arguments, parts = generate(project, seed, SIZE)
    assert_green(project)
    env = light_torch(project) | QUICK
    report = project.disttest("unskip", "--source", "--write", "--repeat", "2", *arguments, env=env).stdout
    assert_green(project)
    removed = {part.route for part in parts if part.skip not in (project.path / part.home).read_text()}
    assert removed == {part.route for part in parts if part.can_go}, report
    assert removed


def test_a_skip_is_traced_to_the_other_file_on_every_route(project, monkeypatch):
    _, parts = generate(project, 0, len(ROUTES))
    monkeypatch.chdir(project.path)
    for name, value in (light_torch(project) | QUICK).items():
        monkeypatch.setenv(name, value)
    inputs = read_inputs(RunSpec(ids=("tests",)))
    skips = [SourceSkips.of(inputs.project, ()).in_file(project.path / part.home)[-1] for part in parts]
    with open_runner(inputs, edited=traced_files(skips)) as session:
        files = collect(inputs, session).files
    reached = {
        (file.source.path.stem, each) for file in files for trace in file.traces for each in trace.skips
    }
    expected = {(f"test_home_{number}", number) for number in range(len(parts))}
    for number, route in enumerate(ROUTES[part.route] for part in parts):
        if (
            route.can_be_shown and route.is_under_it and route.is_traced
        ) or "import pytestmark" in route.other:
            expected.add((f"test_other_{number}", number))
    assert reached == expected
