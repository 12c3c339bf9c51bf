"""pytest's own options, from the manifest and the command line, on every path that a run can take."""

import shlex

import pytest

import disttest
from support.light_torch import light_torch
from support.runs import Finished

CONFTEST = """
    def pytest_addoption(parser):
        parser.addoption("--layer", action="append", default=[])

    def pytest_generate_tests(metafunc):
        if "layers" in metafunc.fixturenames:
            metafunc.parametrize("layers", ["+".join(metafunc.config.option.layer)])
"""
TESTS = """
    import sys, pytest

    def test_quick(): pass

    @pytest.mark.heavy
    def test_heavy(layers):
        assert "colorsys" not in sys.modules

    @pytest.mark.heavy
    def test_later(layers): pass
"""


@pytest.fixture(scope="module")
def env(module_project):
    module_project.write("pytest.ini", "[pytest]\nmarkers = heavy\naddopts = -m 'not heavy'")
    module_project.write("conftest.py", CONFTEST)
    module_project.write("test_a.py", TESTS)
    module_project.write("test_b.py", "def test_other(): pass")
    module_project.write(
        "suites/all.yaml",
        """
        root: ..
        pytest_args: [--layer, 1, --layer, b]
        overrides: [{tests: [test_a.py], pytest_args: [--layer, b]}]
        """,
    )
    return light_torch(module_project)


def test_the_rerun_command_last_failed_and_resume_carry_the_options(module_project, env):
    options = ["-m", "heavy", "--isolation", "session", "--preload", "colorsys", "--", "--layer", "c"]
    first = Finished(module_project, "--suite", "all", "-x", "--no-confirm", *options, code=1, env=env)
    heavy, later = "test_heavy[1+b+b+c]", "test_later[1+b+b+c]"
    assert first.outcomes() == {heavy: "failed", later: "not_run"}

    command = next(line for line in first.stdout.splitlines() if "rerun:" in line)
    assert "--isolation session" in command
    again = module_project.disttest(*shlex.split(command)[2:], code=1, env=env)
    assert f"(assertion) test_a.py::{heavy}" in again.stdout

    changed = module_project.disttest("run", "--resume", first.folder, "-m", "not heavy", code=2, env=env)
    assert "leave out what selects others" in changed.stderr
    resumed = module_project.disttest("run", "--resume", first.folder, code=1, env=env)
    assert "1 passed, 1 failed" in resumed.stdout
    last = module_project.disttest("run", "--last-failed", "--out", first.folder, code=1, env=env)
    assert f"(assertion) test_a.py::{heavy}" in last.stdout


def test_the_api_takes_them(module_project, env, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", env["PYTHONPATH"])
    run = disttest.run(".", marks="heavy", pytest_args="--layer 'x y'", cwd=module_project.path, quiet=True)
    assert [result.id for result in run.results] == [
        "test_a.py::test_heavy[x y]",
        "test_a.py::test_later[x y]",
    ]


def test_list_takes_them_and_says_which_named_test_is_deselected(module_project, env):
    words = ["test_a.py::test_quick", "test_a.py::test_later", "--world-size", "3", "-m", "heavy"]
    listed = module_project.disttest("list", "--format", "json", *words, "--", "--layer=z", env=env)
    assert '"id": "test_a.py::test_later[z]"' in listed.stdout
    assert '"world_size": 3' in listed.stdout
    assert "deselect test_a.py::test_quick" in listed.stderr


@pytest.mark.parametrize("command", ["plan --machine t4x4", "check", "unskip --source"])
def test_the_other_commands_that_collect_hand_them_to_pytest(module_project, env, command):
    module_project.write("test_c.py", "import pytest\n@pytest.mark.skip('old')\ndef test_old(): pass")
    refused = module_project.disttest(*command.split(), "-m", "heavy", "--", "--lair", code=2, env=env)
    assert "-m heavy --lair): unrecognized arguments: --lair" in refused.stderr


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("test_a.py -- -v test_b.py", 2, "takes 'test_b.py' for a path"),
        ("test_a.py -- --co", 2, "--collect-only runs no test"),
        ("test_b.py -- --pdb", 0, "pytest's --pdb has no effect here; use disttest's --pdb"),
        ("test_a.py --lair=x", 2, "unrecognized arguments: --lair=x; did you mean --layer?"),
        ("test_a.py -- --cold", 2, "it is disttest's own, and goes before `--`"),
        ("test_a.py --preload a/b.py", 2, "--preload: expected a module's name"),
        ("test_a.py -m 'heavy and'", 2, "Wrong expression passed to '-m'"),
        ("test_b.py -m heavy", 5, "no test is selected, of 1 collected; pytest deselected 1"),
    ],
)
def test_a_slip_is_named(module_project, env, words, code, said):
    assert said in module_project.disttest("run", *shlex.split(words), code=code, env=env).stderr
