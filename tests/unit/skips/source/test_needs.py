"""What the source says of a test's needs, and of the tests that an import on this machine does not give."""

from dataclasses import replace
from textwrap import dedent, indent

import pytest

from disttest.core.result import Attempt
from disttest.runner.plan.decisions import decide
from disttest.runner.plan.fleet.output import jobs_of
from disttest.runner.plan.fleet.plan import plan_fleet
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.source.needs import Needs
from support.planning_cases import collect, machine
from support.project import Project
from support.pytorch_tree import write_checkout

NAMES = ("cpu", "mi210x2", "t4x4", "h100x8")
HEAD = """
import functools, os, sys, unittest, pytest, torch
import torch.distributed as dist
from torch.testing._internal.common_device_type import instantiate_device_type_tests
from torch.testing._internal.common_distributed import skip_if_lt_x_gpu
from helpers import *
"""
HELPERS = """
    import functools, sys, unittest, torch

    FOUR = 4
    FEW = 4
    if torch.cuda.device_count() > 1:
        FEW = min(FEW, torch.cuda.device_count())

    def on_ranks(test=None, backend="nccl"):
        if test is None:
            return functools.partial(on_ranks, backend=backend)
        def wrapper(self):
            if backend == "nccl":
                self.join()
            test(self)
        return wrapper

    def gpus(count):
        if torch.cuda.device_count() >= count:
            return lambda test: test
        return unittest.skip("too few")

    def needs_nccl():
        return unittest.skipUnless(torch.distributed.is_nccl_available(), "no nccl")

    class Tables:
        sizes = {}
        sizes["even"] = {2, 4}

    def twice(test):
        return lambda self: (test(self), test(self))

    class Base(unittest.TestCase):
        @property
        def world_size(self):
            return FEW

        def join(self):
            if torch.cuda.device_count() < self.world_size:
                sys.exit(TEST_SKIPS["few"].exit_code)
"""
LEAVES = "if not dist.is_nccl_available():\n    sys.exit(0)\n"
LEFT = Attempt("skipped", message="left")


def fleet(project, source, here=(), problem=None, reported=(), names=NAMES, manifest="root: .."):
    """The plan for a file whose import gives the tests `here`."""
    project.write("helpers.py", HELPERS)
    path = project.write("test_a.py", HEAD + dedent(source))
    skips = SourceSkips([project.path])
    needs, plans = Needs(skips), {}
    origins = {test.node("test_a.py"): test.origins for test in skips.written.of(path)}
    for name in names:
        nodes = ["test_a.py", *(f"test_a.py::{each}" for each in here)]
        (file,) = collect(project, manifest, nodes, name, problem=problem)
        file = replace(file, tests=tuple(replace(x, origins=origins.get(x.node, ())) for x in file.tests))
        on = machine(name)
        files = [needs.with_unseen(file, on, [f"test_a.py::{each}" for each in reported])]
        plans[on] = needs.predicted(decide(files, on, []).tests, files, on)
    return plan_fleet(plans, {}, {})


def answers(plan):
    """For each test and machine: `y` runs, `n` does not, `?` is unknown."""
    return {
        test.id.removeprefix("test_a.py::"): "".join(
            "y" if each.runs else "?" if each.may_run else "n"
            for each in map(test.placements.get, plan.machines)
        )
        for test in plan.tests
    }


@pytest.mark.parametrize(
    ("decorator", "in_class", "body", "expected"),
    [
        ("twice", "", "", "yyyy"),
        ("skip_if_lt_x_gpu(FOUR)", "", "", "nnyy"),
        ("skip_if_lt_x_gpu(FEW)", "", "", "nyyy"),
        ("skip_if_lt_x_gpu(x=4, allow_cpu=True)", "", "", "ynyy"),
        ("skip_if_lt_x_gpu(int(os.environ['SIZE']))", "", "", "nnny"),
        ("skip_if_lt_x_gpu(int(os.environ['UNSET']))", "", "", "????"),
        ("unittest.skipIf(torch.accelerator.device_count() < 2, '')", "", "", "nyyy"),
        ("unittest.skipUnless(torch.cuda.is_available() and probe(), '')", "", "", "n???"),
        ("unittest.skipIf(torch.cuda.device_count() not in Tables.sizes['even'], '')", "", "", "nyyn"),
        ("skip_if_lt_x_gpu(FOUR or 2)", "", "", "nnyy"),
        ("(twice if torch.cuda.device_count() > 2 else unittest.skip(''))", "", "", "nnyy"),
        ("twice", "def setUp(self): Base.join(self)", "", "nyyy"),
        ("gpus(8)", "", "", "nnny"),
        ("needs_nccl()", "", "", "nyyy"),
        ("pytest.mark.multi_gpu", "", "", "????"),
        ("on_ranks", "", "", "nyyy"),
        ("on_ranks", "world_size = 8", "", "nnny"),
        ("on_ranks(backend='gloo')", "world_size = 8", "", "yyyy"),
        ("on_ranks", "def setUp(self): self.world_size = probe()", "", "????"),
        ("twice", "def setUp(self): self.join()", "", "nyyy"),
        ("twice", "world_size = 4", "self.join()", "nnyy"),
        ("twice", "world_size = 4", "for _ in probe(): self.join()", "??yy"),
        ("twice", "@gpus(4)\n    def check(self): ...", "self.check()", "nnyy"),
        ("twice", "@gpus(4)\n    def check(self): ...", "run(self.check)", "??yy"),
        ("twice", "@gpus(4)\n    def check(self): ...", "", "yyyy"),
    ],
)
def test_needs_are_read_from_the_source(project, decorator, in_class, body, expected):
    source = (
        f"class T(Base):\n    {in_class}\n    @{decorator}\n    def test_a(self):\n        {body or 'pass'}\n"
    )
    plan = fleet(project, source, ["T::test_a"], manifest="{root: .., env: {SIZE: '6'}}")
    assert answers(plan) == {"T::test_a": expected}


CHECK = "pytest.skip() if torch.cuda.device_count() < 4 else None"
FIXTURE = f"def four(): {CHECK}\n"


@pytest.mark.parametrize(
    ("before", "test", "expected"),
    [
        (f"def setUpModule(): {CHECK}", "def test_a(self): ...", "nnyy"),
        (f"@pytest.fixture\n{FIXTURE}", "def test_a(self): ...", "yyyy"),
        (f"@pytest.fixture(autouse=True)\n{FIXTURE}", "def test_a(self): ...", "nnyy"),
        (f"@pytest.fixture(name='x')\n{FIXTURE}", "def test_a(self, x): ...", "nnyy"),
        (f"@pytest.fixture\n{FIXTURE}", "@pytest.mark.usefixtures('four')\ndef test_a(self): ...", "nnyy"),
        (
            f"@pytest.fixture\n{FIXTURE}",
            "@pytest.fixture\ndef x(self, four): ...\ndef test_a(self, x): ...",
            "nnyy",
        ),
        (f"class big:\n  def __call__(self, test): {CHECK}", "@big()\ndef test_a(self): ...", "????"),
        ("if probe(): big = unittest.skip('')\nelse: big = twice", "@big\ndef test_a(self): ...", "????"),
        ("", "if torch.version.hip is None:\n  def test_a(self): ...", "ynyy"),
    ],
)
def test_needs_are_found_around_a_test(project, before, test, expected):
    source = f"{before}\nclass TestA:\n{indent(test, '    ')}\n"
    assert answers(fleet(project, source, ["TestA::test_a"])) == {"TestA::test_a": expected}


FEW = "torch.cuda.device_count() < 4"
OTHERS = f"""
    import pytest, torch

    def prepare(count=4):
        if torch.cuda.device_count() < count:
            pytest.skip()

    def work():
        if {FEW}:
            return
        assert probe()

    def quietly(test):
        def wrapper(*args):
            if {FEW}:
                return None
            test(*args)
        return wrapper

    class Cluster:
        def start(self): {CHECK}

    @pytest.fixture
    def four(): {CHECK}
"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"if {FEW}: return\nassert probe()", "nnyy"),
        ("n = torch.cuda.device_count()\nif n < 8:\n  print('few')\n  return\nassert probe()", "nnny"),
        (f"if not {FEW}: assert probe()", "nnyy"),
        (f"if {FEW}: sys.exit(0)\nassert probe()", "nnyy"),
        (f"assert probe()\nif {FEW}: return\nassert probe()", "??yy"),
        (f"made = probe()\nif {FEW}: return\nassert made", "??yy"),
        ("if not probe(): return\nassert probe()", "????"),
        ("if dist.get_rank() >= torch.cuda.device_count(): return\nassert probe()", "yyyy"),
        (f"if {FEW}: return probe()\nassert probe()", "yyyy"),
        ("others.prepare(8)", "???y"),
        ("count = probe()\nothers.prepare(count)", "????"),
        ("from others import work as job\njob()", "??yy"),
        ("spawn(others.work)", "??yy"),
        ("others.Cluster().start()", "??yy"),
        ("twice(probe)", "yyyy"),
    ],
)
def test_a_body_that_can_leave_is_not_covered(project, body, expected):
    project.write("others.py", OTHERS)
    source = f"import others\ndef test_a():\n{indent(body, '    ')}\n"
    assert answers(fleet(project, source, ["test_a"])) == {"test_a": expected}


HOOK = f"import pytest, torch\ndef pytest_runtest_setup(item):\n  if item.get_closest_marker('big'): {CHECK}"


@pytest.mark.parametrize(
    ("conftest", "source", "expected"),
    [
        ("", "from others import four\ndef test_a(four): ...", "nnyy"),
        ("from others import four as x", "def test_a(x): ...", "nnyy"),
        ("from others import *", "def test_a(request): request.getfixturevalue('four')", "nnyy"),
        ("from others import *", "@pytest.fixture\ndef four(four): ...\ndef test_a(four): ...", "nnyy"),
        ("from others import *", "@pytest.fixture\ndef four(): ...\ndef test_a(four): ...", "yyyy"),
        ("pytest_plugins = ['others']", "def test_a(four): ...", "nnyy"),
        (HOOK, "large = pytest.mark.big\n@large\ndef test_a(): ...", "??yy"),
        (HOOK, "def test_a(): ...", "yyyy"),
        ("", "def test_a(): ...\ntest_a = twice(gpus(8)(test_a))", "nnny"),
        ("", "@skip_if_lt_x_gpu(4)\ndef test_a(): ...\ntest_a = twice(test_a)", "nnyy"),
        ("", f"def test_a(): ...\nif {FEW}: test_a = unittest.skip('')(test_a)", "nnyy"),
        ("", "from others import quietly\n@quietly\ndef test_a(): ...", "??yy"),
        ("", "import others\nothers.prepare()\ndef test_a(): ...", "??yy"),
        ("", "import others\ndef setup_function(): others.prepare()\ndef test_a(): ...", "??yy"),
        ("", "import others\ndef setup_function(): others.work()\ndef test_a(): ...", "yyyy"),
    ],
)
def test_needs_are_followed_through_imports_hooks_and_assignments(project, conftest, source, expected):
    project.write("others.py", OTHERS)
    project.write("conftest.py", conftest)
    assert answers(fleet(project, source, ["test_a"])) == {"test_a": expected}


@pytest.mark.parametrize(
    "line", ["    test_a = gpus(4)(test_a)", "T.test_a = gpus(4)(T.test_a)", "T = gpus(4)(T)"]
)
def test_a_method_or_class_may_be_decorated_by_assignment(project, line):
    source = f"class T(Base):\n    def test_a(self): ...\n{line}\n"
    assert answers(fleet(project, source, ["T::test_a"])) == {"T::test_a": "nnyy"}


@pytest.mark.parametrize(
    ("block", "problem", "expected"),
    [
        ("if torch.version.hip is None: run_tests()", None, "ynyy"),
        ("if torch.cuda.device_count() < 4: sys.exit(0)\n    run_tests()", LEFT, "nnyy"),
    ],
)
def test_the_main_block_of_pytorchs_files_states_needs(project, block, problem, expected):
    write_checkout(project)
    source = f"def test_a(): ...\nif __name__ == '__main__':\n    {block}\n"
    plan = fleet(Project(project.path / "test"), source, [] if problem else ["test_a"], problem)
    assert answers(plan) == {"test_a": expected}


def test_needs_are_inherited_and_come_with_their_place(project):
    source = """
        @needs_nccl()
        class Mixin:
            @skip_if_lt_x_gpu(4)
            def test_four(self): ...
            def test_any(self): ...

        class T(Mixin, Base): ...
    """
    plan = fleet(project, source, ["T::test_four", "T::test_any"])
    assert answers(plan) == {"T::test_four": "nnyy", "T::test_any": "nyyy"}
    on_two = plan.tests[0].placements[machine("mi210x2")]
    assert on_two.reason == "needs 4 GPUs; found 2 (@skip_if_lt_x_gpu(4))"
    assert on_two.test.place.endswith("test_a.py:9")


def test_a_test_counts_only_the_gpus_that_it_is_given(project):
    source = "@skip_if_lt_x_gpu(4)\ndef test_a(): ..."
    assert fleet(project, source, ["test_a"], manifest="{root: .., gpus: 2}").nowhere


@pytest.mark.parametrize(
    ("start", "problem", "expected"),
    [
        (LEAVES, LEFT, "nyyy"),
        ("if not probe():\n    sys.exit(0)\n", LEFT, "????"),
        ("if TEST_WITH_ROCM:\n    sys.exit(0)\n", LEFT, "?n??"),
        (LEAVES, Attempt("failed", message="no module"), "n???"),
        ("", None, "????"),
    ],
)
def test_a_file_without_tests_here_is_covered_only_if_the_source_says_why(project, start, problem, expected):
    plan = fleet(project, start + "@skip_if_lt_x_gpu(16)\ndef test_a(): ...\ndef test_b(): ...", (), problem)
    assert answers(plan) == {"test_a": "nnnn", "test_b": expected}
    assert bool(plan.errors) == (problem is not None and problem.outcome == "failed")


GENERATED = """
    class T(Base):
        def test_a(self, device): ...
        @skip_if_lt_x_gpu(4)
        def test_a_large(self, device): ...

    instantiate_device_type_tests(T, globals(), only_for=("cuda", "hpu"))

    if torch.cuda.device_count() > 4:
        def test_many(): ...
    if sys.platform == "win32":
        def test_windows(): ...
    def test_plain(): ...
"""


def test_tests_that_only_gpus_define_come_from_the_source(project):
    assert answers(fleet(project, GENERATED, ["test_plain"])) == {
        "test_plain": "yyyy",
        "TCUDA::test_a_cuda": "nyyy",
        "TCUDA::test_a_large_cuda": "nnyy",
        "test_many": "nnny",
    }
    assert len(fleet(project, GENERATED, ["test_plain"], names=["cpu"]).nowhere) == 3


def test_a_class_that_the_suites_variables_rule_out_is_not_guessed(project):
    source = "if os.environ['BACKEND'] in ('gloo', 'nccl'):\n    def test_a(): ..."
    assert not fleet(project, source, manifest="{root: .., env: {BACKEND: mpi}}").tests


def test_reports_give_the_real_names(project):
    reported = ["TCUDA::test_a_cuda_int8", "TCUDA::test_a_cuda_float32", "TCUDA::test_removed_cuda"]
    plan = fleet(project, GENERATED, ["test_plain"], reported=reported, names=["t4x4"])
    assert list(answers(plan)) == ["test_plain", *reported[:2], "TCUDA::test_a_large_cuda", "test_many"]


def test_a_job_names_the_file_of_guessed_tests_and_only_one_machine_gets_it(project):
    plan = fleet(project, GENERATED, ["test_plain"], names=["cpu", "mi210x2", "t4x4"])
    assert [(job.machine.name, job.ids) for job in jobs_of(plan)] == [("t4x4", ["test_a.py"])]
