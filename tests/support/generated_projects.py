"""Seeded pytest projects, each a mixture of the features that real ones use. No verdict is stated here."""

import random
import textwrap
from collections import defaultdict

FOLDERS = ("", "unit", "unit/deep", "with space", "case[1]", "größe", "a=b,c", "-dash")
BODIES = ("pass", "pass", "pass", "assert 1 + 1 == 3", "raise OSError('no')", "pytest.skip('not today')")


class Generated:
    """Owns the texts of one project's files, and the words that both runners are given."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.files = defaultdict(str)
        self.ini = defaultdict(list, markers=["heavy", "early"])
        self.options = []
        self.without = "flaky"
        """It and pytest-rerunfailures cannot both be loaded."""
        self.features = self.random.sample(COMMON, 8)
        self.features += [feature for feature in RARE if self.random.random() < 0.2]
        for feature in self.features:
            feature(self)
        settings = ("\n    ".join((f"{key} =", *values)) for key, values in self.ini.items())
        self.files["pytest.ini"] = "\n".join(("[pytest]", *settings))
        is_free = {shared_state, snapshots, benchmarks}.isdisjoint(self.features)
        self.jobs = self.random.choice(([], ["-j", "2"])) if is_free else []

    def place(self, name):
        return f"{self.random.choice(FOLDERS)}/{name}".removeprefix("/")

    def add(self, path, text):
        """Each BODY becomes a statement that passes, fails or skips."""
        first, *rest = textwrap.dedent(text).split("BODY")
        filled = first + "".join(self.random.choice(BODIES) + part for part in rest)
        self.files[path] += f"import pytest\n{filled}" if path.endswith(".py") else filled

    def module(self, name, text):
        self.add(self.place(f"test_{name}.py"), text)


def classes(project):
    project.module(
        "classes",
        """
        import unittest

        class TestBase:
            @pytest.mark.parametrize("text", ["a::b", "x y", "[é]", "k@v=1"])
            def test_text(self, text): assert text != "x y"

        class TestCase(unittest.TestCase):
            def test_one(self): BODY

            @unittest.expectedFailure
            def test_expected(self): self.fail()

            def test_parts(self):
                for number in range(2):
                    with self.subTest(number): self.assertLess(number, 2)
        """,
    )


def doctests(project):
    project.ini["addopts"].append("--doctest-modules")
    example = f">>> 1 + 1\n{project.random.choice('223')}\n"
    project.add(project.place("library.py"), f"def add():\n    {example!r}\n")
    project.add(project.place("test_manual.txt"), example)


def plugin_collector(project):
    project.add(
        "conftest.py",
        """
        class Line(pytest.Item):
            def runtest(self): assert self.name.startswith("good")

        class Checklist(pytest.File):
            def collect(self):
                return [Line.from_parent(self, name=name) for name in self.path.read_text().split()]

        def pytest_collect_file(parent, file_path):
            if file_path.suffix == ".checks":
                return Checklist.from_parent(parent, path=file_path)
        """,
    )
    project.add(project.place("list.checks"), project.random.choice(("good1 good2", "good bad")))


def nested_configuration(project):
    project.add("conftest.py", "@pytest.fixture\ndef level(): return 1\n")
    project.add(
        "inner/conftest.py",
        "collect_ignore = ['test_left.py']\n@pytest.fixture\ndef level(level): return level + 1\n",
    )
    project.add(
        "inner/pyproject.toml", project.random.choice(("", "[tool.pytest.ini_options]\naddopts = '-k no'"))
    )
    project.add("inner/test_inner.py", "def test_level(level): assert level == 2\n")
    project.add("inner/test_left.py", "def test_never(): assert False\n")
    project.module("outer", "def test_level(level): assert level == 1\n")


def own_names(project):
    project.ini["python_files"] += ["test_*.py", "*_spec.py"]
    project.ini["python_functions"] += ["test", "should_"]
    project.ini["norecursedirs"].append("vendor")
    project.add(project.place("names_spec.py"), "def should_work(): BODY\n")
    project.add("vendor/test_vendor.py", "def test_never(): assert False\n")


def deselection(project):
    project.module("marked", "@pytest.mark.heavy\ndef test_heavy(): BODY\ndef test_light(): BODY\n")
    if project.random.random() < 0.5:
        project.ini["addopts"].append("-m 'not heavy'")
    project.options += project.random.choice((["-m", "not heavy"], ["-m", ""], ["-k", "not light"]))


def skips_and_xfails(project):
    project.module("absent", "pytest.importorskip('no_such_module')\ndef test_never(): assert False\n")
    project.module(
        "expected",
        """
        @pytest.mark.xfail
        def test_lenient(): BODY

        @pytest.mark.xfail(strict=True)
        def test_strict(): BODY

        @pytest.mark.xfail(raises=OSError)
        def test_raises(): BODY

        @pytest.mark.xfail(run=False)
        def test_not_run(): BODY

        @pytest.mark.skipif("sys.platform")
        def test_skipped(): BODY

        def test_says_so(): pytest.xfail("known")
        """,
    )


def duplicate_ids(project):
    project.add(
        "conftest.py",
        """
        class Twin(pytest.Item):
            def runtest(self): assert self.good

        def pytest_pycollect_makeitem(collector, name, obj):
            if name == "TWINS":
                twins = [Twin.from_parent(collector, name="twin") for _ in obj]
                for twin, good in zip(twins, obj):
                    twin.good = good
                return twins
        """,
    )
    project.module(
        "twins",
        f"""
        TWINS = {project.random.sample([True, True, False], 3)}

        @pytest.mark.parametrize("number", [1, 2], ids=["same", "same"])
        def test_same(number): assert number
        """,
    )


def fixtures(project):
    scope = project.random.choice(("session", "package", "module", "class"))
    project.add(
        "conftest.py",
        f"""
        @pytest.fixture(scope={scope!r}, params=[1, 2])
        def wide(request, tmp_path_factory):
            (tmp_path_factory.mktemp("data") / "file").touch()
            return request.param

        @pytest.fixture(scope={scope!r})
        def moody(): BODY

        @pytest.fixture
        def untidy():
            yield
            {project.random.choice(("pass", "raise OSError('in teardown')"))}
        """,
    )
    project.module("wide", "def test_wide(wide): assert wide\ndef test_moody(moody): pass\n")
    project.module("wider", "def test_wide(wide): assert wide\ndef test_untidy(untidy): pass\n")


def shared_state(project):
    holder, argument = project.random.choice(
        (
            ("STEPS = []", ""),
            ("@pytest.fixture(scope='module', name='STEPS')\ndef steps(): return []", "STEPS"),
        )
    )
    project.module(
        "steps",
        f"{holder}\ndef test_save({argument}): STEPS.append(1)\ndef test_load({argument}): assert STEPS\n",
    )


def flaky_marks(project):
    if project.random.random() < 0.5:
        project.without = "rerunfailures"
        project.module(
            "flaky",
            """
            from flaky import flaky

            TRIES = []

            @flaky(max_runs=3, min_passes=2)
            def test_in_the_end():
                TRIES.append(1)
                assert len(TRIES) > 1

            @flaky(rerun_filter=lambda error, *_: error[0] is OSError)
            def test_steady(): BODY
            """,
        )
        return
    project.module(
        "flaky",
        f"""
        TRIES = []

        @pytest.mark.flaky(reruns={project.random.choice((1, 2))})
        def test_in_the_end():
            TRIES.append(1)
            assert len(TRIES) > 1

        @pytest.mark.flaky(reruns=1, only_rerun="OSError")
        def test_steady(): BODY
        """,
    )


def children(project):
    method = project.random.choice(("spawn", "forkserver"))
    project.module(
        "children",
        f"""
        import multiprocessing, os

        CONTEXT = multiprocessing.get_context({method!r})

        def answer(queue): queue.put(os.environ["COLOUR"])

        def test_process(monkeypatch):
            monkeypatch.setenv("COLOUR", "red")
            queue = CONTEXT.SimpleQueue()
            child = CONTEXT.Process(target=answer, args=(queue,))
            child.start()
            child.join()
            assert (child.exitcode, queue.get()) == (0, "red")

        def invert(number): return 1 / number

        def test_pool():
            with CONTEXT.Pool(1) as pool:
                assert pool.map(invert, [{project.random.choice((0, 1, 1))}]) == [1]
        """,
    )


def ranks_that_disagree(project):
    """Each value is what a rank would have to broadcast. The later tests get their ranks from templates."""
    noted = {
        "names": "list({f'layer{number}' for number in range(40)})",
        "address": "id(os)",
        "pid": "os.getpid()",
        "time": "time.time_ns()",
        "uuid": "uuid.uuid4()",
        "drawn": "random.random()",
        "seeded": "random.Random(7).random()",
    }
    chosen = ", ".join(f"{name!r}: {noted[name]}" for name in project.random.sample(sorted(noted), 5))
    project.module(
        "ranks",
        f"""
        import multiprocessing, os, random, resource, time, uuid

        NOTED = {{{chosen}}}
        random.seed({project.random.choice(("2**40", "None"))})

        def tell(queue, name):
            limit = resource.getrlimit(resource.RLIMIT_CORE)[0]
            facts = {{"next": random.random(), "limit": limit, "umask": os.umask(0)}}
            queue.put({{**NOTED, **facts}}[name])

        def of_ranks(name):
            context = multiprocessing.get_context("spawn")
            queue = context.SimpleQueue()
            ranks = [context.Process(target=tell, args=(queue, name)) for _ in range(2)]
            for rank in ranks: rank.start()
            for rank in ranks: rank.join()
            return queue.get(), queue.get()

        @pytest.mark.parametrize("name", [*NOTED, "next"])
        def test_agree(name):
            first, second = of_ranks(name)
            assert first == second

        def test_inherit():
            umask, limits = os.umask(0o027), resource.getrlimit(resource.RLIMIT_CORE)
            resource.setrlimit(resource.RLIMIT_CORE, (min(1, abs(limits[1])), limits[1]))
            try:
                assert of_ranks("umask") == (0o027, 0o027)
                assert of_ranks("limit")[1] == resource.getrlimit(resource.RLIMIT_CORE)[0]
            finally:
                os.umask(umask), resource.setrlimit(resource.RLIMIT_CORE, limits)
        """,
    )


def snapshots(project):
    project.options += project.random.choice((["--snapshot-update"], ["--snapshot-update"], []))
    project.add(
        "test_snap.py",
        "def test_new(snapshot): assert snapshot == [1]\ndef test_old(snapshot): assert snapshot == 2\n",
    )
    entries = (("test_old", project.random.choice("23")), ("test_gone", "4"))
    text = "".join(f"# name: {name}\n  {value}\n# ---\n" for name, value in entries)
    project.add("__snapshots__/test_snap.ambr", f"# serializer version: 1\n{text}")


def benchmarks(project):
    project.options += ["--benchmark-json=benchmarks.json", "--benchmark-max-time=0.001"]
    project.module(
        "speed",
        """
        @pytest.mark.parametrize("size", [1, 9])
        def test_sum(benchmark, size): benchmark(sum, range(size))
        """,
    )


def reports(project):
    project.options += ["--html=report.html", "--report-log=log.jsonl"]
    project.ini["addopts"].append("--junitxml=report.xml")
    project.module(
        "talks",
        """
        def test_talks(record_property):
            record_property("ticket", 7)
            print("said it")
            BODY
        """,
    )


def warnings_as_errors(project):
    project.ini["filterwarnings"].append(project.random.choice(("error:old", "ignore:old")))
    project.module("warns", "import warnings\ndef test_warns(): warnings.warn('old')\n")


def order_hook(project):
    project.add(
        "conftest.py",
        """
        def pytest_collection_modifyitems(items):
            items.sort(key=lambda item: not item.get_closest_marker("early"))

        @pytest.fixture(scope="session")
        def ledger(): return []
        """,
    )
    project.add("test_a_reads.py", "def test_reads(ledger): assert ledger\n")
    project.add("test_z_writes.py", "@pytest.mark.early\ndef test_writes(ledger): ledger.append(1)\n")


def dependency_marks(project):
    project.module(
        "chain",
        """
        @pytest.mark.dependency()
        def test_first(): BODY

        @pytest.mark.dependency(depends=["test_first"])
        def test_second(): BODY
        """,
    )


def bad_end(project):
    ends = (
        "def pytest_sessionfinish(): raise OSError('at the end')",
        "def pytest_sessionfinish(session): session.exitstatus = 7",
        "import atexit, os\natexit.register(os._exit, 9)",
    )
    project.add("conftest.py", project.random.choice(ends) + "\n")


def stop(project):
    project.module(
        "stop", "def test_before(): BODY\ndef test_stops(): pytest.exit('stop')\ndef test_after(): pass\n"
    )


COMMON = (
    classes, doctests, plugin_collector, nested_configuration, own_names, deselection, skips_and_xfails,
    duplicate_ids, fixtures, shared_state, flaky_marks, children, warnings_as_errors, ranks_that_disagree,
    snapshots, benchmarks, reports,
)  # fmt: skip
RARE = (order_hook, dependency_marks, bad_end, stop)
"""Each changes how the whole project runs, and would hide the usual way if it were common."""
