"""`disttest bisect`, in real repositories."""

import json
import os
import random
import signal
import subprocess
import sys
import time
import venv
from contextlib import closing
from itertools import islice

import pytest

from disttest.runner.bisect.attempts import Place
from disttest.runner.spec import RunSpec
from support.light_torch import light_torch
from support.project import REPOSITORY, Project
from support.repository import Git

TEST = "import lib\n\ndef test_sum():\n    assert lib.add(2, 2) == 4\n"
GOOD, WRONG = "def add(a, b):\n    return a + b\n", "def add(a, b):\n    return a + b + {number}\n"
BREAKAGES = {
    "steady": WRONG,
    "hanging": "import time\n\ndef add(a, b):\n    time.sleep(600)\n",
    # It fails by turns and not by chance, so that this test cannot.
    "flaky": "import os\n\ndef add(a, b):\n    with open(os.environ['TURNS'], 'a') as file:\n"
    "        file.write('.')\n        return a + b + (file.tell() % 2 == 0)\n",
}
UNTESTABLE = [
    {"build": "raise SystemExit('no compiler')"},
    {"lib": "def add(a, b:\n"},
    {"lib": "def add(a, b):\n    raise KeyError('something else')\n"},
    {"lib": "def add(a, b):\n    assert a != b\n"},
    {"test_sum": "def test_other():\n    pass\n"},
]
SEEDS = range(int(os.environ.get("DISTTEST_SEEDS", 1)))
"""The first is quick: it has few commits, and sets the number of passes."""


@pytest.fixture
def env(tmp_path):
    (tmp_path / "temporary").mkdir()
    variables = {"TMPDIR": str(tmp_path / "temporary"), "TURNS": str(tmp_path / "turns")}
    return {**light_torch(Project(tmp_path)), **variables, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


@pytest.fixture
def git(tmp_path):
    return Git(tmp_path / "checkout", "main")


@pytest.fixture
def project(git):
    return Project(git.path)


def state_of(git):
    files = {path: path.read_bytes() for path in (*git.path.glob("*.py"), git.path / ".git/index")}
    asked = ("--no-optional-locks status --porcelain", "worktree list", "for-each-ref", "reflog --all")
    return files, [git(*words.split()) for words in asked]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", BREAKAGES)
def test_it_names_the_planted_commit(project, git, env, kind, seed):
    chance = random.Random(f"{kind} {seed}")
    count = chance.randrange(5 + 2 * seed, 7 + 4 * seed)
    planted = chance.randrange(1, count)
    spoilable = [number for number in range(1, count - 1) if number not in (planted - 1, planted)]
    spoiled = chance.sample(spoilable, len(spoilable) * 3 // 4)
    commits = []
    for number in range(count):
        lib = BREAKAGES[kind].format(number=number) if number >= planted else GOOD
        files = {"lib": lib, "test_sum": TEST, "build": ""}
        files |= chance.choice(UNTESTABLE) if number in spoiled else {}
        commits.append(git.commit(message=f"Change {number}", **files))
    git.commit(lib=GOOD)
    project.write("lib.py", "raise SystemExit('my own edit')")
    git("add", "lib.py")
    before = state_of(git)

    ends = ("--good", commits[0], "--bad", "HEAD~", "--setup", f"{sys.executable} build.py")
    # A git hook or alias has these, which must not lead our commands to the user's files.
    env |= {"GIT_DIR": str(git.path / ".git"), "GIT_WORK_TREE": str(git.path)}
    short = () if seed else ("--repeat", 2 if kind == "flaky" else 1)
    limit = ("--timeout", 1) if kind == "hanging" else ()
    found = project.json("bisect", "test_sum.py::test_sum", *ends, *short, *limit, env=env)

    assert (found["first_bad"], found["subject"]) == (commits[planted], f"Change {planted}")
    assert ("timed out" if kind == "hanging" else "== 4") in found["message"]
    assert (found["confidence"] > 0.99) == (not short)
    assert (found["failure_rate"] < 1) == (kind == "flaky")
    for step in found["steps"]:
        number = commits.index(step["name"])
        assert step["verdict"] == ("skipped" if number in spoiled else "bad" if number >= planted else "good")
    assert state_of(git) == before
    assert not os.listdir(env["TMPDIR"]) and not (git.path / ".disttest/history.db").exists()


FINDER = """
    import sys
    from importlib.machinery import PathFinder

    class Finder:
        def find_spec(name, path=None, target=None):
            folder = {"pkg": SRC, "pkg.new": SRC + "/pkg"}.get(name)
            return folder and PathFinder.find_spec(name, [folder])

    sys.meta_path.append(Finder)
"""
IN_A_RANK_AND_A_PROGRAM = """
    import multiprocessing, subprocess, sys

    def rank(answers):
        import pkg.new
        answers.put(pkg.VALUE)

    def test_value(wanted):
        import pkg.new
        answers = multiprocessing.get_context("spawn").Queue()
        (process := multiprocessing.get_context("spawn").Process(target=rank, args=(answers,))).start()
        printed = subprocess.check_output([sys.executable, "-c", "import pkg; print(pkg.VALUE)"])
        assert {pkg.VALUE, answers.get(), int(printed)} == {wanted}
        process.join()
"""


def environment(folder, pth):
    """A venv that also has our packages, and one `.pth` file of its own."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    ours = [each for each in sys.path if each.endswith("site-packages")]
    (site / "own.pth").write_text("\n".join([pth, str(REPOSITORY), *ours]))
    return site


@pytest.mark.parametrize("install", ["path", "finder", "copy", "links", "venv at the top"])
def test_the_worktrees_code_is_imported_however_the_project_is_installed(project, git, env, install):
    (git.path / "src/pkg").mkdir(parents=True)
    project.write(".gitignore", "venv")
    good = git.commit(**{"src/pkg/__init__": "VALUE = 1", "src/pkg/new": ""})
    if install == "finder":  # It would find the user's module where the worktree has none.
        git("rm", "src/pkg/new.py")
        git.commit(message="Without the module")
        git.commit(**{"src/pkg/new": ""})
    planted = git.commit(**{"src/pkg/__init__": "VALUE = 2"})
    project.write("tests/test_untracked.py", IN_A_RANK_AND_A_PROGRAM)
    project.write("tests/conftest.py", "import pytest\n\n@pytest.fixture\ndef wanted():\n    return 1\n")
    git("add", "tests/test_untracked.py")
    source = str(git.path / "src")
    if install == "links":  # As setuptools' strict mode makes them.
        (links := git.path / "build/editable/pkg").mkdir(parents=True)
        for file in (git.path / "src/pkg").iterdir():
            (links / file.name).symlink_to(file)
    pth = {"copy": "", "finder": "import finder", "links": str(git.path / "build/editable")}.get(
        install, source
    )
    prefix = git.path if install == "venv at the top" else git.path / "venv"
    site = Project(environment(prefix, pth))
    site.write("finder.py", FINDER.replace("SRC", repr(source)))
    if install == "copy":
        site.write("pkg/__init__.py", "VALUE = 2")
        site.write("pkg-1.dist-info/RECORD", "pkg/__init__.py,,")
        site.write("pkg-1.dist-info/direct_url.json", json.dumps({"url": git.path.as_uri(), "dir_info": {}}))

    found = project.json(
        "bisect", "tests", "--good", good, "--repeat", 1, env=env, python=prefix / "bin/python"
    )

    assert found["first_bad"] == planted
    assert all(x["verdict"] == "skipped" for x in found["steps"] if x["subject"] == "Without the module")


def test_the_range_is_the_historys_and_an_interrupted_search_goes_on(project, git, env, tmp_path):
    assert "give --good" in project.disttest("bisect", ".", env=env, code=2).stderr
    git.commit(lib=GOOD, test_sum=TEST)
    project.disttest("run", "test_sum.py", env=env)
    planted = git.commit(lib=WRONG.format(number=10), message="Add one more")
    git.commit()
    project.disttest("run", "test_sum.py", env=env, code=1)
    git.commit(lib=GOOD)
    builds, gate = tmp_path / "builds", tmp_path / "gate"
    setup = f"git rev-parse HEAD >> {builds}; [ $(wc -l < {builds}) != 3 ] || (touch {gate}; sleep 600)"
    words = ("bisect", "test_sum.py", "--repeat", 1, "--setup", setup)

    search = project.start(*words, env=env)
    while not gate.exists() and search.poll() is None:
        time.sleep(0.02)
    search.send_signal(signal.SIGINT)
    assert "the same command goes on" in search.communicate()[0] and search.returncode == 130
    done = project.disttest(*words, env=env)

    assert f"First bad: {planted[:10]} Add one more\n  test_sum.py::test_sum\n  " in done.stdout
    assert "assert 14 == 4" in done.stdout and "Going on after 2 steps" in done.stderr
    assert builds.read_text().split()[2:] == [planted, planted]
    assert len(git("worktree", "list").splitlines()) == 1


def test_it_searches_environments_and_an_import_error_can_be_the_failure(project, env, tmp_path):
    project.write("test_name.py", "from library import name\n\ndef test_name():\n    pass\n")
    texts = ["name = 1", "name = 2", "", ""]
    for number, text in enumerate(texts):
        site = Project(environment(tmp_path / f"night-{number}", ""))
        site.write("library.py", text)
        site.write(f"library-1.{number}.dist-info/RECORD", "")
    nights = [str(tmp_path / f"night-{number}") for number in range(len(texts))]

    found = project.json("bisect", "test_name.py", "--python", *nights, "--repeat", 1, env=env)

    assert found["first_bad"] == nights[2] and "cannot import name 'name'" in found["message"]
    assert found["changed"] == [{"name": "library", "from": "1.1", "to": "1.2"}]
    assert not (project.path / ".pytest_cache").exists()


def test_ends_that_are_wrong_give_no_answer(project, git, env):
    first = git.commit(lib=WRONG.format(number=1), test_sum=TEST)
    git.commit()
    found = project.json("bisect", "test_sum.py", "--good", first, "--repeat", 1, env=env, code=1)
    assert found["first_bad"] is None and "fail at the good end too" in found["problem"]

    subprocess.run(["git", "clone", "-q", "--depth=1", git.path.as_uri(), git.path / "shallow"], check=True)
    for folder, words, error in [
        (".", ("--good", "HEAD", "--bad", first), "is older than --good"),
        (".", ("--good", "v9"), "--good v9: "),
        (".", ("--python", sys.executable, "test_sum.py"), "tests go before --python"),
        ("shallow", ("--good", first), "git fetch --unshallow"),
    ]:
        assert error in Project(git.path / folder).disttest("bisect", ".", *words, env=env, code=2).stderr


def test_the_attempts_of_a_run_share_interpreters_and_no_session(project, env, tmp_path):
    project.write(
        "test_once.py",
        "seen = []\n\ndef test_once():\n    seen.append(1)\n    assert not seen, (seen, hash('a'))\n",
    )
    place = Place(RunSpec(ids=("test_once.py",)), project.path, variables=env)

    with closing(place.attempts(tmp_path)) as attempts:
        first, second = (each.tests["test_once.py::test_once"].message for each in islice(attempts, 2))

    assert first == second and "([1], " in first


RACE = """
    import os, torch.distributed as dist

    def test_saved(rank, process_group):
        {comments}
        dist.barrier()
        if rank == 0:
            open("saved", "w").close()
        {wait}
        if rank == 1:
            __import__("time").sleep(0.3)
            os.remove("saved")
"""


def test_a_delay_follows_its_line_from_commit_to_commit(project, git):
    project.write("test_race.py", RACE.format(comments="# One.\n        # Two.", wait="dist.barrier()"))
    git("add", ".")
    good = git.commit()
    project.write("test_race.py", RACE.format(comments="", wait=""))
    planted = git.commit("-a")
    delay = "rank 0: 1.5 s after barrier at test_race.py:5"
    words = ("test_race.py", "--world-size", 2, "--good", good, "--delay", delay, "--repeat", 1)

    assert project.json("bisect", *words)["first_bad"] == planted
