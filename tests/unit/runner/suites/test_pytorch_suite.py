"""The suite that is read from a PyTorch checkout's scripts."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from disttest.core.errors import InputError
from disttest.core.ids import with_variant
from disttest.core.plan import CollectedFile, CollectedTest
from disttest.core.project import find_project
from disttest.hardware.machine import Machine
from disttest.runner.plan.decisions import decide, sources_of
from disttest.runner.suites.discovery import suite_files
from disttest.runner.suites.manifest import find_suite
from support.pytorch_tree import FILES, write_checkout

LAPTOP = Machine("cpu", backends=("gloo",))
CUDA, ROCM = (Machine(name, gpus=4, backends=("gloo", "nccl")) for name in ("cuda", "rocm"))


def suite_in(folder):
    return find_suite(find_project(folder), "pytorch-distributed")


def planned(suite, machine):
    """One test for each file and variant."""
    sources = sources_of(suite, suite_files(suite), machine)
    files = [CollectedFile(each, (CollectedTest(f"{each.file}::test"),)) for each in sources]
    tests = decide(files, machine, suite.skiplists).tests
    return {with_variant(x.source.file, x.source.variant).removeprefix("distributed/"): x for x in tests}


def test_it_has_the_files_of_the_checkouts_own_discovery_from_any_folder(project):
    write_checkout(project)
    suite = suite_in(project.path / "test/distributed/sharded")
    assert (suite.tests, suite.root, suite.warnings) == (FILES, project.path / "test", ())
    project.write("test/distributed/test_new.py", "")
    assert set(suite_in(project.path).tests) == {*FILES, "distributed/test_new.py"}


def test_each_file_runs_as_the_script_would_run_it(project):
    write_checkout(project)
    tests = planned(suite_in(project.path), LAPTOP)
    assert {
        name: (x.settings.isolation, x.settings.parallel, x.settings.alone) for name, x in tests.items()
    } == {
        "sharded/test_a.py": ("session", False, False),
        "sharded/test_a_more.py": ("session", False, False),
        "test_each.py": ("test", None, False),
        "test_plain.py": ("session", None, False),
        "test_spawn.py@backend=gloo": ("test", None, False),
        "test_spawn.py@backend=nccl": ("test", None, False),
        "timer_example.py": ("session", None, True),
    }
    # A flag that stores false is true unless it is given.
    assert dict(tests["test_plain.py"].settings.env) == {"FROM_MAIN": "1", "DISTTEST_PYTHON_OPTIONS": "-bb"}


@pytest.mark.parametrize(
    ("machine", "sizes", "blocked"),
    [
        (LAPTOP, {"gloo": "3"}, []),
        (CUDA, {"gloo": "4", "nccl": "4"}, []),
        (ROCM, {"nccl": "4"}, ["sharded/test_a.py", "sharded/test_a_more.py", "test_each.py"]),
    ],
)
def test_backends_and_blocklists_follow_the_machine(project, machine, sizes, blocked):
    write_checkout(project)
    tests = planned(suite_in(project.path), machine)
    envs = [dict(each.settings.env) for each in tests.values() if each.decision == "run"]
    assert {env["BACKEND"]: env["WORLD_SIZE"] for env in envs if "BACKEND" in env} == sizes
    assert [name for name, each in tests.items() if each.reason == "ROCM_BLOCKLIST"] == blocked


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        (
            'append("test_slow")',
            'append("distributed/test_plain")',
            ":17: its change to ROCM_BLOCKLIST is not",
        ),
        (
            'append("test_slow")',
            "extend(SHARDED)",
            ":17: its change to ROCM_BLOCKLIST is not followed (NameError",
        ),
        ("WINDOWS_BLOCKLIST", "NPU_BLOCKLIST", ":11: what it does here with distributed/test_plain is not"),
        ('print("starting")', 'options.exclude.append("distributed/test_p")', "with distributed/test_p is"),
        (
            '"test_other": with_path',
            '"distributed/test_plain": with_path',
            "`with_path` is not followed; each",
        ),
        ('["BACKEND"]', '["INIT"]', "`test_distributed` sets INIT, which disttest leaves as it is"),
        (
            "not options.no_checks",
            "options.include",
            "a variable that it may set here is left as it is (Attr",
        ),
        (
            '    return ["coverage"]',
            '    import shutil\n    return ["coverage"]',
            "cannot tell how `get_exec",
        ),
        ("def get_executable_command", "def other", "cannot tell how `get_executable_command` starts"),
    ],
)
def test_a_part_that_is_not_understood_is_named_and_costs_no_test(project, old, new, warning):
    write_checkout(project, (old, new))
    suite = suite_in(project.path)
    assert suite.tests == FILES and any(warning in each for each in suite.warnings), suite.warnings
    assert planned(suite, ROCM)["test_plain.py"].decision == "run"


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("DISTRIBUTED_TESTS = ", "OTHERS = ", "run_test.py: found no list called DISTRIBUTED_TESTS"),
        (
            "startswith(PREFIX)",
            "startswith(prefix())",
            "run_test.py:21: cannot work out DISTRIBUTED_TESTS: Name",
        ),
        *(
            (
                "DISTRIBUTED_TESTS_CONFIG = {}",
                f"{added}\nDISTRIBUTED_TESTS_CONFIG = {{}}",
                "work out DISTRIBUTED_TESTS: ",
            )
            for added in (
                "MORE = []\nMORE += of_fork()\nDISTRIBUTED_TESTS += MORE",
                "try:\n from fork import MORE\nexcept Exception:\n MORE = []\nDISTRIBUTED_TESTS += MORE",
                "from fork import DISTRIBUTED_TESTS",
                "fork.add_to(DISTRIBUTED_TESTS)",
                "def add(): DISTRIBUTED_TESTS.extend(of_fork())\nadd()",
            )
        ),
        ('PREFIX = "distributed"', 'PREFIX = "nothing"', "DISTRIBUTED_TESTS is empty"),
        ("dist.is_nccl_available()", "dist.backends()", ":23: cannot work out DISTRIBUTED_TESTS_CONFIG"),
        ('{"WORLD_SIZE": f"{count}"}', "[count]", "is not a dict of backends with their variables"),
        ("CUSTOM_HANDLERS", "HANDLERS", "found no dict called CUSTOM_HANDLERS"),
        ("TRIES = int", "<<<<<<< HEAD\n", "run_test.py:8: invalid syntax"),
    ],
)
def test_a_script_that_does_not_tell_which_tests_run_is_refused(project, old, new, error):
    write_checkout(project, (old, new))
    with pytest.raises(InputError) as raised:
        suite_in(project.path)
    assert error in str(raised.value)


def test_without_a_checkout_or_its_discovery_the_error_says_what_is_missing(project):
    with pytest.raises(InputError, match=r"no folder from here upward has test/run_test\.py"):
        suite_in(project.path)
    write_checkout(project)
    discovery = project.write("tools/testing/discover_tests.py", "import no_such_module")
    with pytest.raises(InputError, match="cannot get its list `TESTS`: ModuleNotFoundError"):
        suite_in(project.path)
    discovery.unlink()
    with pytest.raises(InputError, match=r"discover_tests\.py, which says what PyTorch runs, is missing"):
        suite_in(project.path)
    assert find_project(project.path).own_files("suite") == []


@pytest.mark.skipif(not os.environ.get("DISTTEST_PYTORCH"), reason="set DISTTEST_PYTORCH to a checkout")
def test_a_real_checkout_gives_the_files_of_its_own_discovery():
    checkout = Path(os.environ["DISTTEST_PYTORCH"])
    code = "from tools.testing.discover_tests import TESTS; print(*TESTS)"
    names = subprocess.check_output([sys.executable, "-B", "-c", code], cwd=checkout, text=True).split()
    suite = suite_in(checkout)
    assert set(suite.tests) == {f"{name}.py" for name in names if name.startswith("distributed")}
    assert len(suite.tests) > 150 and suite.warnings == ()
    tests = planned(suite, ROCM)
    assert dict(tests["test_distributed_spawn.py@backend=nccl"].settings.env)["WORLD_SIZE"] == "4"
    assert tests["test_c10d_gloo.py"].settings.isolation == "test"
    assert any(each.reason == "ROCM_BLOCKLIST" for each in tests.values())
