"""The search and git's bisection, on tests whose outcomes are drawn and not run."""

import random
import subprocess

import pytest

from disttest.core.git import Repository
from disttest.core.result import Attempt
from disttest.runner.bisect.answer import Answer
from disttest.runner.bisect.commits import Commits
from disttest.runner.bisect.outcomes import Outcome, Outcomes
from disttest.runner.bisect.pythons import Pythons
from disttest.runner.bisect.search import RISK, Progress, Search, Untestable
from disttest.runner.inputs import read_inputs
from disttest.runner.spec import RunSpec
from support.repository import Git

PASS, WRONG, OTHER = Outcome(), Outcome("wrong", "wrong"), Outcome("other", "other")


def search(candidates, attempt, progress=None, repeat=None):
    """`attempt` takes a candidate's name and its run's number, and gives the tests' outcomes."""
    runs = iter(range(10**9))

    def prepare(name):
        def attempts():
            run = next(runs)
            while True:
                yield Outcomes(attempt(name, run), seconds=1e-9)

        return attempts

    candidates.prepare, progress = prepare, progress or Progress()
    list(Search(candidates, progress, repeat, lambda text: None).steps())
    return Answer(candidates, progress)


class Numbered(Pythons):
    def __init__(self, count):
        self._names = [f"{number:02}" for number in range(count)]
        self.good, self.bad = self._names[0], self._names[-1]


@pytest.mark.parametrize("is_by_run", [False, True], ids=["by attempt", "by hash seed"])
@pytest.mark.parametrize("rate", [1, 0.7, 0.3])
def test_a_wrong_answer_is_rarer_than_promised(rate, is_by_run):
    chance, wrong, searches = random.Random(rate), 0, 100
    for _ in range(searches):
        planted, draws = f"{chance.randrange(1, 12):02}", {}

        def attempt(name, run, planted=planted, draws=draws):
            draw = draws.setdefault(run, chance.random()) if is_by_run else chance.random()
            return {"a": WRONG if name >= planted and draw < rate else PASS}

        answer = search(Numbered(12), attempt)
        assert answer.progress.risk < RISK
        wrong += bool(answer.first_bad) and answer.first_bad.name != planted
        assert answer.first_bad or "in a row at the bad end" in answer.progress.problem
    assert wrong <= searches * RISK


def test_only_tests_that_pass_at_the_good_end_count_and_the_earliest_breakage_is_named():
    def attempt(name, run):
        tests = {
            "always": WRONG,
            "late": WRONG if name >= "07" else PASS,
            "early": WRONG if name >= "03" else PASS,
        }
        return tests | ({"new": WRONG} if name >= "02" else {})

    answer = search(Numbered(10), attempt)

    assert (answer.first_bad.name, answer.first_bad.tests) == ("03", ["early"])
    assert [note.rpartition(" ")[2] for note in answer.progress.notes] == ["always", "new"]


@pytest.mark.parametrize(("untested", "left"), [("04", ["04", "05"]), ("05", ["05", "06"])])
def test_a_step_with_another_error_is_never_blamed(untested, left):
    def attempt(name, run):
        return {"a": OTHER if name == untested else WRONG if name >= "05" else PASS}

    found = search(Numbered(9), attempt).to_json()

    assert (found["first_bad"], found["candidates"]) == (None, left)


def test_one_failure_of_another_kind_does_not_skip_a_step():
    calls = iter(range(10**6))

    def attempt(name, run):
        return {"a": WRONG if name >= "05" else OTHER if next(calls) % 3 == 0 else PASS}

    assert search(Numbered(9), attempt).first_bad.name == "05"


def generated(path, chance):
    """The hashes of a history with merges, and the numbers of each commit's ancestors and itself."""
    git, script, ancestors = Git(path, "main"), "", []
    for number in range(count := chance.randrange(5, 40)):
        near = range(max(0, number - 4), number)
        parents = chance.sample(
            near, min(len(near), len(near) if number == count - 1 else chance.choice([1, 1, 2]))
        )
        ancestors.append({number}.union(*(ancestors[each] for each in parents)))
        script += f"commit refs/heads/c{number:02}\nmark :{number + 1}\n"
        script += f"committer t <t@example.org> {number} +0000\ndata 0\n"
        script += "".join(f"{'merge' if at else 'from'} :{each + 1}\n" for at, each in enumerate(parents))
    subprocess.run(["git", "fast-import", "--quiet"], cwd=path, input=script.encode(), check=True)
    git("checkout", "-q", "c00")
    return git("for-each-ref", "--format=%(objectname)").split(), ancestors


@pytest.mark.parametrize("seed", range(12))
def test_git_finds_the_planted_commit_among_merges_or_names_all_that_it_may_be(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    hashes, ancestors = generated(tmp_path, chance)
    planted = chance.choice(sorted(ancestors[-1] - {0}))
    good = chance.choice([number for number, own in enumerate(ancestors) if planted not in own])
    unbuildable = set(chance.sample(range(len(hashes) - 1), len(hashes) // 5))
    monkeypatch.chdir(tmp_path)

    def attempt(name, run):
        if (number := hashes.index(name)) in unbuildable:
            raise Untestable("it does not build", "")
        return {"a": WRONG if planted in ancestors[number] else PASS}

    commits = Commits(Repository(tmp_path), hashes[good], hashes[-1], None, read_inputs(RunSpec()), tmp_path)
    with commits.worktree(progress := Progress()):
        found = search(commits, attempt, progress).to_json()

    assert hashes[planted] in found["candidates"] and found["first_bad"] in (hashes[planted], None)
    doubtful = {hashes.index(each) for each in found["candidates"]} - unbuildable
    assert len(doubtful) == 1 and (found["first_bad"] or len(found["candidates"]) > 1)


def failure(tmp_path, message, line, kind="assertion"):
    (file := tmp_path / "test_a.py").write_text("assert a == b\nassert c == d\n  assert a  ==  b\n")
    details = f'File "{file}", line {line}\n\nrank 0 failed:\nFile "{file}", line {len(message) % 3 + 1}'
    return Outcome.of_failure(Attempt("failed", kind=kind, message=message, details=details), file).error


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        (("rank 0: assert 3 == 4", 1), ("rank 1: assert 'x' == [17]", 3), True),
        (("assert 3 == 4", 1), ("assert 3 == 4", 2), False),
        (("OSError: no /tmp/a1/b at 0x7f3e", 1), ("OSError: no /var/c at 0xab", 1), True),
        (("KeyError: 'a'", 1), ("KeyError: 'b'", 1), False),
        (("timed out in recv", 1, "timeout"), ("timed out in barrier", 2, "timeout"), True),
    ],
)
def test_an_error_is_its_words_and_its_statement(tmp_path, one, other, is_same):
    assert (failure(tmp_path, *one) == failure(tmp_path, *other)) == is_same


def test_two_assertions_below_one_line_of_the_test_are_two_errors(tmp_path):
    (test := tmp_path / "test_a.py").write_text("check()\n")
    (library := tmp_path / "lib.py").write_text("assert shape == 1\nassert total == 4\n")
    failures = (f'File "{test}", line 1\nFile "{library}", line {line}' for line in (1, 2))
    attempts = (Attempt("failed", kind="assertion", message="assert 2 == 1", details=x) for x in failures)
    assert len({Outcome.of_failure(each, test).error for each in attempts}) == 2
