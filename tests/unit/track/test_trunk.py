"""Which runs forgive a failure, and which stand for the present, in real git repositories."""

import json
import os
import random
import shutil
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from itertools import permutations

import pytest

from disttest.cli.checkout import open_source
from disttest.core.project import Project
from disttest.core.result import Origin, Shard
from disttest.hardware.machine import Machine
from disttest.runner.prepare import find_origin
from disttest.skips.unskip.reports import read_evidence
from disttest.track.history.record import record_run
from disttest.track.read.load import load_run
from support.histories import Histories
from support.project import FOREIGN
from support.reports import case, failed, junit, passed, write_run
from support.repository import Git

NAMES = "abcd"


@pytest.fixture(autouse=True)
def outside_ci(monkeypatch):
    for name in [name for name in os.environ if name.startswith(FOREIGN)]:
        monkeypatch.delenv(name)


class Work(Histories):
    """A checkout whose test_x.py holds the letters of its broken tests. Its runs are written, not run."""

    def __init__(self, path, trunk="main"):
        super().__init__(path)
        self.git, self.file, self.count = Git(path, trunk), path / "test_x.py", 0
        self.clock = datetime(2027, 1, 1, tzinfo=timezone.utc)

    @contextmanager
    def clone(self, ref, depth=None):
        """Meanwhile it works in a new clone, as a CI job does, with the history from the job's cache."""
        self.count += 1
        own = self.path, self.db, self.git, self.file
        path = self.path.with_name(f"{self.path.name}-job{self.count}")
        flags = ("-q", "--no-local", "--branch", ref, *([f"--depth={depth}"] if depth else []))
        self.git("-c", "advice.detachedHead=false", "clone", *flags, self.path.as_uri(), path)
        self.path, self.db, self.file = path, path / ".disttest" / "history.db", path / "test_x.py"
        self.git = Git(path)
        self.git("update-ref", "--no-deref", "-d", "refs/remotes/origin/HEAD")
        for name in (".disttest/history.db", "configs/disttest.yaml"):
            if (own[0] / name).exists():
                shutil.copy(own[0] / name, self.write(name, ""))
        yield
        own[1].parent.mkdir(exist_ok=True)
        shutil.copy(self.db, own[1])
        self.path, self.db, self.git, self.file = own

    def commit(self, broken="", *flags):
        self.count += 1
        return self.git.commit(*flags, message=self.count, test_x=broken)

    def run(self, names=NAMES, env=(), torch="t1", broken="", enters=True, **info):
        """Returns its folder. By default it enters the history."""
        self.count, self.clock = self.count + 1, self.clock + timedelta(minutes=5)
        project, broken = Project(self.path), self.file.read_text() + broken
        with pytest.MonkeyPatch.context() as patch:
            for name, value in dict(env).items():
                patch.setenv(name, value)
            origin = replace(find_origin(project.repository(), [self.file]), torch_commit=torch)
        results = [(failed if name in broken else passed)(f"test_x.py::test_{name}") for name in names]
        info = {"selection": "" if names == NAMES or "shard" in info else names, "suites": ("s",), **info}
        folder = self.path / ".disttest" / f"run{self.count}"
        write_run(
            folder, results, started=self.clock.isoformat(), machine=Machine("cpu"), origin=origin, **info
        )
        if enters:
            record_run(project, open_source, load_run(folder))
        return folder

    def job(self, commit):
        """A job of the trunk that starts now, and whose run somebody has yet to add."""
        self.git("checkout", "-q", commit)
        folder = self.run(env={"GITHUB_SHA": commit, "GITHUB_REF_NAME": "main"}, enters=False)
        self.git("checkout", "-q", "main")
        return folder

    def new(self, folder, baseline=None, *flags):
        """The letters of the failures that count, and the warnings."""
        command = ("report", folder, "--baseline", baseline or self.db, "--format", "json", *flags)
        found = self.disttest(*command, code=None)
        new = "".join(test[-1] for test in json.loads(found.stdout)["baseline"]["new"])
        assert found.code == bool(new)
        return new, found.stderr

    def broken(self, *flags):
        return "".join(name[-1] for name, state in self.states(*flags).items() if state == "broken")


@pytest.fixture
def work(tmp_path):
    return Work(tmp_path / "work")


def test_a_red_job_stays_red_however_often_and_late_it_is_rerun(work):
    work.commit("a")
    work.run()
    red = work.commit("ab")
    assert [work.new(work.run())[0] for _ in range(2)] == ["b", "b"]
    work.commit("ab")
    assert work.new(work.run())[0] == ""
    work.git("checkout", "-q", red)
    assert work.new(work.run(env={"GITHUB_SHA": red, "GITHUB_REF_NAME": "main"}))[0] == "b"


def test_a_red_branch_stays_red_once_it_is_squashed_into_the_trunk(work):
    work.commit()
    work.run()
    work.git("checkout", "-qb", "feature")
    work.commit("a")
    work.git("checkout", "-q", "main")
    work.commit("a")
    squashed = work.run()
    work.git("checkout", "-q", "feature")
    assert [work.new(work.run(), baseline)[0] for baseline in (None, squashed)] == ["a", "a"]


def test_a_branch_is_forgiven_what_it_inherited_whatever_the_trunk_ran_since(work):
    base = work.commit("a")
    work.run()
    work.clock += timedelta(days=300)
    work.run("c")
    work.commit("b")
    work.run()
    work.git("checkout", "-qb", "feature", base)
    work.commit("ab")
    assert work.new(work.run())[0] == "b"


@pytest.mark.parametrize("added_in", ["the clone", "no clone"])
@pytest.mark.parametrize("starts", [(0, 1), (1, 0)])
def test_the_newest_run_is_that_of_the_newest_commit(work, tmp_path, starts, added_in):
    # The commit between them has no run, so that the recorded parents do not tell.
    broken, _, mended = work.commit("a"), work.commit("a"), work.commit()
    jobs = [work.job((broken, mended)[at]) for at in starts]
    judged = work.job(work.commit("a"))
    outside = Histories(tmp_path / "outside")
    outside.path.mkdir()
    adder, reader = (work, outside) if added_in == "the clone" else (outside, work)
    answers = []
    for number, order in enumerate(permutations(jobs)):
        db = tmp_path / f"{number}.db"
        adder("add", *order, "--db", db)
        assert work.new(judged, db)[0] == "a"
        assert reader.states("--db", db)["test_a"] == "passing"
        answers.append([reader.json(command, "--db", db) for command in ("tests", "changes")])
    assert answers[0] == answers[1]


def test_reports_of_one_day_without_a_time_go_by_their_commits(work, tmp_path):
    commits = {"failed": work.commit(), "passed": work.commit()}
    for order in permutations(commits):
        db = tmp_path / f"{order[0]}.db"
        for outcome in order:
            report = work.write("r.xml", junit(case("test_a", outcome)))
            work("add", report, "--date", "2027-01-01", "--commit", commits[outcome], "--db", db)
        assert work.tests("--db", db)["test_a"]["recent"] == "F."


def test_a_late_rerun_does_not_outlast_the_run_of_a_later_commit(work):
    broken, mended, last = work.commit("a"), work.commit(), work.commit()
    work("add", work.job(mended))
    work.clock += timedelta(days=60)
    work("add", work.job(broken))
    assert work.git("rev-parse", "HEAD") == last
    work.run("b", selection="", suites=("other",))
    work.commit("a")
    assert work.new(work.run())[0] == "a"


def test_two_commits_of_the_trunk_that_lie_side_by_side_forgive_nothing(work):
    base = work.commit("a")
    work("add", work.job(work.commit()))
    work.git("checkout", "-qb", "side", base)
    work("add", work.job(work.git.commit(other="")))
    work.git("merge", "-q", "-m", "Merge", "side")
    work.commit("a")
    new, said = work.new(work.run())
    assert new == "a" and "neither is known to be the newer" in said
    work.commit("a")
    assert work.new(work.run())[0] == ""


def test_a_new_torch_is_other_code_and_an_unknown_one_is_not(work):
    work.commit("a")
    work.run()
    assert [work.new(work.run(torch="t2", broken="b"))[0] for _ in range(2)] == ["b", "b"]
    assert work.new(work.run(torch=None))[0] == "a"


@pytest.mark.parametrize("way", ["defaults", "origin/HEAD", "nothing"])
def test_the_trunk_is_named_by_the_defaults_or_by_git(tmp_path, way):
    work = Work(tmp_path, "develop")
    if way == "defaults":
        work.write("configs/disttest.yaml", "trunk: develop")
    if way != "nothing":
        branch = "feature" if way == "defaults" else "develop"
        work.git("symbolic-ref", "refs/remotes/origin/HEAD", f"refs/remotes/origin/{branch}")
    work.commit("a")
    work.run()
    work.git("checkout", "-qb", "feature")
    work.commit("ab")
    work.run()
    work.git("checkout", "-q", "develop")
    work.git("merge", "-q", "--no-ff", "-m", "Merge", "feature")
    new, said = work.new(work.run())
    assert (new, "set `trunk:`" in said) == (("ab", True) if way == "nothing" else ("b", False))


def test_a_commit_that_was_amended_or_a_test_that_was_never_added_forgives_nothing(work):
    work.git.commit()
    work.file.write_text("a")
    work.run()
    work.commit("a")
    assert work.new(work.run())[0] == "a"
    work.commit("a", "--amend")
    assert work.new(work.run())[0] == "a"


@pytest.mark.parametrize("depth", [None, 1, 2])
def test_a_commit_that_was_amended_forgives_nothing_in_a_new_clone(work, depth):
    def job():
        with work.clone("main", depth):
            folder = work.run()
            return folder, work.new(folder)[0]

    work.commit("a")
    job()
    work.commit("ab")
    red, new = job()
    work.commit("ab", "--amend")
    assert (new, job()[1]) == ("b", "b")
    with work.clone("main", depth):
        new, said = work.new(work.run(), red)
        assert new == "ab" and ("fetch-depth: 0" if depth else "was amended") in said
        witnesses, _ = read_evidence(Project(work.path), [str(red)], ["test_x.py"])
        assert witnesses[0].refused
        assert len(read_evidence(Project(work.path), [str(work.db)], ["test_x.py"])[1]) == 3
    work.commit("ab")
    assert job()[1] == ""


def test_a_commit_that_was_pushed_and_then_amended_here_forgives_nothing(work):
    work.git("update-ref", "refs/remotes/origin/main", work.commit("a"))
    work.run()
    work.commit("a", "--amend")
    assert work.new(work.run())[0] == "a"


@pytest.mark.parametrize(("depth", "expected"), [(None, ""), (3, ""), (1, "a")])
def test_a_clone_that_cannot_show_the_past_says_what_to_set(work, depth, expected):
    work.commit()
    work.commit("a")
    work.run()
    work.commit("a")
    work.commit("a")
    with work.clone("main", depth):
        new, said = work.new(work.run())
    assert (new, "fetch-depth: 0" in said) == (expected, bool(expected))


def test_a_merge_in_a_shallow_clone_may_hide_a_newer_run(work):
    base = work.commit("a")
    work.run()
    work.commit()
    work.run()
    for _ in range(4):
        work.commit()
    work.git("checkout", "-qb", "feature", base)
    work.git("merge", "-q", "--no-ff", "-m", "Merge", "main")
    work.commit("a")
    with work.clone("feature", 3):
        new, said = work.new(work.run())
    assert new == "a" and "fetch-depth: 0" in said


@pytest.mark.parametrize("name", ["junit.xml", "other/conftest.py", "conftest.py", "tests/helper.py"])
def test_untracked_python_beside_or_above_the_tests_is_an_edit(work, tmp_path, name):
    work.write("tests/deep/test_y.py", "")
    work.git("add", "tests")
    work.commit()
    work.write(name, "")
    (link := tmp_path / "link").symlink_to(work.path)
    origin = find_origin(Project(link).repository(), [link / "tests/deep/test_y.py"])
    assert origin.dirty == (name in ("conftest.py", "tests/helper.py"))


def test_an_edit_in_a_submodule_is_an_edit(work):
    Git(work.path / "lib", "main").commit(part="")
    work.git("add", "lib")
    work.commit()
    work.write("lib/part.py", "edited")
    assert load_run(work.run()).info.origin.dirty


def test_runs_of_the_trunk_count_where_its_ref_is_stale(work):
    work.commit("a")
    work.run()
    work.git("checkout", "-q", "--detach")
    work.run(env={"GITHUB_SHA": work.commit("b"), "GITHUB_REF_NAME": "main"})
    work.commit("ab")
    assert work.new(work.run())[0] == "a"


def test_a_commit_may_be_given_by_any_name_that_git_knows(work):
    commit = work.commit()
    work.git("tag", "v1")
    report = work.write("r.xml", junit(case("test_a", "failed")))
    work("add", report, "--date", "2027-01-01", "--commit", "v1", "--branch", "main")
    assert [work.new(report, None, "--commit", name)[0] for name in ("HEAD", commit[:5])] == ["a", "a"]
    assert "give its hash" in work.disttest("report", report, "--commit", "v2", code=2).stderr


def test_in_a_shallow_clone_a_later_commit_of_the_trunk_forgives_nothing(work, tmp_path):
    clone, runs = Work(tmp_path / "clone"), []
    for hour, broken in enumerate(("a", "ab", "ab")):
        work.git("tag", f"c{hour}", work.commit(broken))
    for tag in ("c0", "c2", "c1"):
        clone.git("fetch", "-q", "--depth=1", work.path.as_uri(), tag)
        clone.git("checkout", "-q", "--detach", "FETCH_HEAD")
        runs.append(clone.run(env={"GITHUB_SHA": clone.git("rev-parse", "HEAD"), "GITHUB_REF_NAME": "main"}))
    assert [clone.new(runs[2], baseline)[0] for baseline in (None, runs[0], runs[1])] == ["b", "b", "ab"]


def test_a_stored_branch_may_have_its_remote(work):
    work.commit("a")
    origin = Origin(work.git("rev-parse", "HEAD"), "origin/main", False)
    work(
        "add",
        write_run(work.path / "old", [failed("test_x.py::test_a")], machine=Machine("cpu"), origin=origin),
    )
    work.commit("a")
    assert work.new(work.run())[0] == ""
    names = ("main", "origin/main")
    assert [len(work.json("runs", "--branch", name)["runs"]) for name in names] == [2, 2]


def test_a_checkout_that_git_refuses_has_no_baseline_and_is_none(work, capsys):
    env = {"GITHUB_SHA": work.commit("a"), "GITHUB_REF_NAME": "main"}
    refused = {**env, "GIT_TEST_ASSUME_DIFFERENT_OWNER": "1", "GIT_CONFIG_GLOBAL": os.devnull}
    work.run(env={**refused, "GIT_CONFIG_NOSYSTEM": "1"})
    assert "safe.directory" in capsys.readouterr().err
    work.commit("a")
    assert work.new(work.run())[0] == "a"
    assert work.new(work.run(env={**refused, "GIT_CONFIG_NOSYSTEM": "1"}))[0] == "a"


def test_another_runners_reports_count_once_they_are_given_a_commit_and_a_branch(work):
    old, new = (work.write(f"{n}.xml", junit(case("test_a", "failed", time=n))) for n in (1, 2))
    first, second = work.commit(), work.commit()
    work("add", old, "--date", "2027-01-01", "--commit", first[:7])
    assert "give --branch to `history add`" in work.new(new, None, "--commit", second[:7])[1]
    work("add", old, "--date", "2027-01-01", "--commit", first[:7], "--branch", "origin/main")
    assert work.new(new, None, "--commit", second[:7]) == ("", "")
    assert work.new(new, None, "--commit", first)[0] == "a"
    assert work.new(new, None, "--commit", "1234567")[0] == "a"
    found, said = work.new(new)
    assert found == "a" and "give `report` a --commit" in said


def test_a_run_that_is_named_counts_unless_it_speaks_against_itself(work):
    first = work.commit("a")
    trunk = work.run()
    same = work.run()
    work.commit("a")
    later, pull = work.run(), work.run(env={"GITHUB_HEAD_REF": "main"})
    work.file.write_text("ab")
    edited = work.run()
    work.git("checkout", "-qfb", "feature", first)
    work.commit("a")
    feature = work.run()
    work.commit("a")
    judged = work.run()
    assert [work.new(judged, each)[0] for each in (trunk, trunk / "journal.jsonl")] == [""] * 2
    for run, baseline, why in [
        (same, trunk, "the same code"),
        (trunk, later, "a later commit"),
        (judged, later, "this code lacks its commit"),
        (judged, pull, "a pull request"),
        (judged, edited, "not of committed code"),
        (judged, feature, "the branch feature"),
    ]:
        new, said = work.new(run, baseline)
        assert new == "a" and why in said

    names = [str(each) for each in (trunk, pull, edited, feature)]
    witnesses, evidence = read_evidence(Project(work.path), names, ["test_x.py"])
    assert ([bool(each.refused) for each in witnesses], len(evidence)) == ([False, True, True, True], 1)
    assert len(read_evidence(Project(work.path), [str(work.db)], ["test_x.py"])[1]) == 2


def test_runs_under_bisect_are_not_the_present(work):
    commits = [work.commit(), work.run(), work.commit(), work.commit("a"), work.commit("a"), work.run()]
    for commit in commits[3], commits[2]:
        work.git("checkout", "-q", commit)
        work.run()
    assert (work.broken(), work.broken("--branch", "main"), work.tests()["test_a"]["recent"]) == (
        "a",
        "a",
        ".F",
    )
    assert "apart from 2 of older commits" in work("tests").stdout


def test_the_trunk_is_not_old_beside_a_branch_or_after_a_reset(work):
    work.commit()
    work.git("checkout", "-qb", "feature")
    work.commit("a")
    work.run()
    work.git("checkout", "-q", "main")
    work.run()
    assert work.broken() == ""
    work.commit("b")
    work.run()
    work.git("reset", "-q", "--hard", "HEAD~")
    work.run()
    assert work.broken() == ""


def test_without_git_a_rerun_of_an_old_job_is_old_and_a_late_shard_is_not(tmp_path):
    history = Histories(tmp_path)
    jobs = [
        ("old", 1, passed),
        ("new", 1, failed),
        ("old", 2, passed),
        ("new", 2, failed),
        ("old", 1, passed),
    ]
    for number, (commit, shard, result) in enumerate(jobs):
        about = {"shard": Shard(shard, 2, commit), "origin": Origin(commit, "main", False, host="runner")}
        started = f"2027-01-01T10:0{number}:00+00:00"
        folder = tmp_path / str(number)
        history("add", write_run(folder, [result(f"t.py::test_{shard}")], started=started, **about))
    assert {name: test["recent"] for name, test in history.tests().items()} == {
        "test_1": ".F",
        "test_2": ".F",
    }


def test_a_few_selected_tests_are_not_the_present_or_a_point_of_the_trend(work):
    work.commit("ab")
    whole = work.run()
    work.commit("")
    few = [work.run("a"), work.run("z")]
    assert work.broken() == "ab"
    work("add", *(f"cuda={each}" for each in (whole, *few)))
    points = work.json("parity", "cpu", "cuda")["points"]
    assert [point["denominator"] for point in points] == [2]
    work.run("abc")
    assert work.broken("--label", "cpu") == ""


def test_the_run_that_was_made_last_is_the_present_whatever_the_clock_did(work):
    work.commit()
    now, work.clock = work.clock, work.clock + timedelta(days=900)
    work.run()
    work.clock = now
    work.commit("a")
    work.run()
    assert work.broken() == "a"
    work("prune", "--keep", 1)
    assert work.tests()["test_a"]["recent"] == "F"


class Team:
    """Works in a repository at random. Each step breaks tests that no other step has broken."""

    def __init__(self, path, seed):
        self.random = random.Random(seed)
        self.trunk = self.random.choice(["main", "master", "develop"])
        self.work = work = Work(path, self.trunk)
        if self.trunk == "develop":
            work.write("configs/disttest.yaml", "trunk: develop")
        self.names = "abcdefghijklmnopqrstuvwxyz"
        self.unused = list(self.names)
        self.own = {}
        """By commit: what it broke, or brought to the trunk."""
        self.seen = ""
        """What has failed in runs of the trunk's commits so far."""
        self.commits = [self.commit()]
        self.proposed = []
        """The jobs of branches: what `ci` takes, and the failures that count."""
        self.forgiven = self.caught = 0

    def commit(self, *flags, breaks=False):
        before = self.work.file.read_text() if self.work.file.exists() else ""
        own = self.unused.pop() if breaks or self.random.random() < 0.6 else ""
        commit = self.work.commit(before + own, *flags)
        self.own[commit] = own
        return commit

    def ci(self, commit, branch, pull=False):
        """The checkout as one of the CI systems leaves it, and that system's variables."""
        system = self.random.choice(["github", "gitlab", "jenkins"] + ["desk"] * (not pull))
        if system != "desk":
            self.work.git("checkout", "-q", "--detach", commit)
        return {
            "desk": {},
            "github": {"GITHUB_SHA": commit, "GITHUB_REF_NAME": branch, "GITHUB_HEAD_REF": branch * pull},
            "gitlab": {
                "CI_COMMIT_SHA": commit,
                "CI_COMMIT_REF_NAME": branch,
                "CI_MERGE_REQUEST_IID": "7" * pull,
            },
            "jenkins": {"GIT_COMMIT": commit, "GIT_BRANCH": f"origin/{branch}", "ghprbPullId": "7" * pull},
        }[system]

    def check(self, expected, env=()):
        """Runs it once or twice, under a clock that may have jumped."""
        for _ in range(self.random.choice([1, 2])):
            self.work.clock += timedelta(days=self.random.choice([0, 0, 0, 0.1, -0.1]))
            folder = self.work.run(self.names, env, selection="")
            assert sorted(self.work.new(folder)[0]) == sorted(expected)
            self.caught += bool(expected)
            self.forgiven += bool(self.work.file.read_text() and not expected)

    def unseen(self):
        return set(self.work.file.read_text()) - set(self.seen)

    def run_the_trunk(self, commit):
        self.own[commit] = self.unseen()
        self.check(self.own[commit], self.ci(commit, self.trunk))
        self.seen = self.work.file.read_text()
        self.commits.append(commit)

    def push(self):
        self.run_the_trunk(self.commit())

    def amend(self):
        self.commit()
        self.check(self.unseen())
        self.run_the_trunk(self.commit("--amend"))

    def job(self, commit, depth):
        """Runs the trunk's newest commit in a new clone, which has no reflog."""
        self.own[commit] = self.unseen()
        with self.work.clone(self.trunk, depth):
            self.check(self.own[commit], self.ci(commit, self.trunk))
        self.seen = self.work.file.read_text()
        self.commits.append(commit)

    def force_push(self):
        """The trunk loses a commit that CI has run, to an amend or to a reset and another commit."""
        depth, seen = self.random.choice([None, 1, 2]), self.seen
        self.job(self.commit(breaks=True), depth)
        self.commits.pop()
        self.seen = seen
        if self.random.random() < 0.5:
            self.job(self.commit("--amend"), depth)
        else:
            self.work.git("reset", "-q", "--soft", "HEAD~")
            self.job(self.commit(), depth)

    def edit(self):
        self.work.file.write_text(self.work.file.read_text() + self.unused.pop())
        self.check(self.unseen())
        self.run_the_trunk(self.commit())

    def propose(self, way=""):
        git, pull = self.work.git, self.random.random() < 0.6
        git("checkout", "-qB", "feature")
        for _ in range(2):
            git("checkout", "-q", "feature")
            commit = self.commit()
            name = self.random.choice(["feature", self.trunk]) if pull else "feature"
            self.check(self.unseen(), self.ci(commit, name, pull))
            self.proposed.append(((commit, name, pull), self.unseen()))
        git("checkout", "-q", self.trunk)
        if way := way or self.random.choice(["", "--ff", "--no-ff"]):
            git("merge", "-q", way, "-m", "Merge", "feature")
            self.run_the_trunk(self.work.git.commit() if way == "--squash" else git("rev-parse", "HEAD"))

    def squash(self):
        self.propose("--squash")
        self.rerun_a_branch()

    def rerun_a_branch(self):
        job, expected = self.random.choice(self.proposed)
        self.work.git("checkout", "-q", job[0])
        self.check(expected, self.ci(*job))

    def queue(self):
        """A test breaks, is mended and breaks again. The first two jobs start and are added in any order."""
        work, before, name = self.work, self.work.file.read_text(), self.unused.pop()
        broken, mended = work.commit(before + name), work.commit(before)
        self.own |= {broken: name, mended: ""}
        self.commits += [broken, mended]
        jobs = []
        for commit in self.random.sample([broken, mended], 2):
            work.git("checkout", "-q", "--detach", commit)
            env = {"GITHUB_SHA": commit, "GITHUB_REF_NAME": self.trunk}
            jobs.append(work.run(self.names, env, selection="", enters=False))
        work.git("checkout", "-q", self.trunk)
        work("add", *self.random.sample(jobs, 2))
        assert name not in work.broken()
        self.run_the_trunk(work.commit(before + name))

    def rerun(self):
        commit = self.random.choice(self.commits[1:])
        self.work.git("checkout", "-q", commit)
        self.check(self.own[commit], self.ci(commit, self.trunk))


@pytest.mark.parametrize("seed", range(int(os.environ.get("DISTTEST_TEST_SEEDS", 4))))
def test_exactly_the_failures_that_the_trunk_did_not_have_fail_the_job(tmp_path, seed):
    team = Team(tmp_path, seed)
    team.push()
    usual = [team.push, team.amend, team.force_push, team.edit, team.propose, team.propose, team.rerun]
    steps = [team.force_push, team.squash, team.queue, *team.random.choices([*usual, team.queue], k=5)]
    for step in [*team.random.sample(steps, len(steps)), team.rerun_a_branch, team.rerun]:
        team.work.git("checkout", "-q", team.trunk)
        step()
    team.work.git("checkout", "-q", team.trunk)
    team.work.file.write_text(team.work.file.read_text() + team.unused.pop())
    team.run_the_trunk(team.commit())
    team.work.git("checkout", "-q", team.trunk)
    team.run_the_trunk(team.work.git.commit())
    assert team.caught and team.forgiven
