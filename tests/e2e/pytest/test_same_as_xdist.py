"""What the users of pytest-xdist count on, under -j and under `--dist=each`."""

from datetime import datetime, timedelta
from itertools import combinations

import pytest

from support.light_torch import light_torch
from support.runs import Finished

TESTS = """
    import os, time, uuid, pytest

    @pytest.fixture
    def shared(tmp_path_factory):
        return tmp_path_factory.getbasetemp().parent

    @pytest.mark.parametrize("number", range(2))
    def test_meets(number, worker_id, shared):
        assert os.environ["PYTEST_XDIST_WORKER"] == worker_id
        (shared / f"here-{worker_id}").touch(exist_ok=False)
        while len(list(shared.glob("here-*"))) < 2:
            time.sleep(0.02)
        time.sleep(0.1)

    @pytest.mark.xdist_group("camera")
    @pytest.mark.parametrize("number", range(2))
    def test_grouped(number): time.sleep(0.4)

    @pytest.mark.serial
    def test_serial(): time.sleep(0.4)

    @pytest.mark.parametrize("job", [uuid.uuid4().hex for _ in range(3)])
    def test_random_id(job): time.sleep(0.1)
"""


@pytest.fixture(scope="module")
def run(module_project):
    module_project.write("pytest.ini", "[pytest]\nmarkers = serial\nfilterwarnings = error")
    module_project.write("test_a.py", TESTS)
    return Finished(
        module_project, ".", "-j", "2", "--timeout", "60", "--no-confirm", env=light_torch(module_project)
    )


def overlap(*results):
    attempts = [result.attempts[0] for result in results]
    starts = [datetime.fromisoformat(attempt.started) for attempt in attempts]
    ends = [
        start + timedelta(seconds=attempt.duration) for start, attempt in zip(starts, attempts, strict=True)
    ]
    return (min(ends) - max(starts)).total_seconds() > 0.01


def test_tests_at_once_have_their_own_worker_id_and_one_shared_folder(run):
    assert (run["test_meets[0]"].outcome, run["test_meets[1]"].outcome) == ("passed", "passed")


def test_a_group_is_a_lock_and_serial_runs_alone(run):
    together = {frozenset(pair) for pair in combinations(run, 2) if overlap(*map(run.get, pair))}
    assert {"test_meets[0]", "test_meets[1]"} in together
    assert {"test_grouped[0]", "test_grouped[1]"} not in together
    assert not any("test_serial" in pair for pair in together)


def test_ids_that_each_import_draws_anew_all_run(run):
    assert [run[name].outcome for name in run if name.startswith("test_random_id")] == ["passed"] * 3


@pytest.mark.parametrize("how", [["--", "--dist=each", "--tx", "2*popen"], ["--world-size", "2"]])
def test_each_rank_is_a_worker(project, how):
    project.write(
        "test_each.py",
        """
        import os, pathlib

        def test_each(worker_id):
            pathlib.Path(f"{worker_id}.seen").write_text(os.environ.get("RANK", "no RANK"))
        """,
    )
    Finished(project, "test_each.py", *how, env=light_torch(project))
    seen = {path.stem: path.read_text() for path in project.path.glob("*.seen")}
    assert seen == (
        {"gw0": "0", "gw1": "1"} if "--world-size" in how else dict.fromkeys(("gw0", "gw1"), "no RANK")
    )
