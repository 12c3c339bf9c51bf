"""A rank's failure is quick to come and to read."""

from support.light_torch import light_torch
from support.own_pytest import Pytest
from support.runs import Finished

TESTS = """
    import contextlib, multiprocessing, os, queue, threading, time, pytest

    SPAWN = multiprocessing.get_context("spawn")

    @contextlib.contextmanager
    def decorator():
        yield

    @decorator()
    def count(results):
        got, want = 3, 4
        try:
            assert got == want
        except AssertionError as error:
            os.write(2, f"its args are {error.args}\\n".encode())
            raise

    def leave_an_orphan(results):
        if os.fork() == 0:
            time.sleep(1.3)
            results.put("late")
        os._exit(1)

    def start(target, *args):
        (rank := SPAWN.Process(target=target, args=args)).start()
        return rank

    def test_for_ever():
        start(count, results := SPAWN.Queue())
        results.get()

    def test_expects_a_timeout():
        barrier = SPAWN.Barrier(2)
        rank = start(count, barrier)
        with pytest.raises(threading.BrokenBarrierError):
            barrier.wait(600)
        assert rank.exitcode == 1 and (lock := SPAWN.Lock()).acquire == lock.acquire

    def test_an_orphan_answers():
        rank = start(leave_an_orphan, results := SPAWN.SimpleQueue())
        assert results.get() == "late" and rank.exitcode == 1

    def test_joins():
        start(count, None).join()
    """


def test_a_wait_ends_only_if_nobody_is_left_and_the_terminal_folds(project):
    project.write("test_x.py", TESTS)
    options = "--no-confirm", "--timeout=60", "-k", "not joins"
    run = Finished(project, "test_x.py", *options, code=1, env=light_torch(project))
    assert [name for name, outcome in run.outcomes().items() if outcome != "passed"] == ["test_for_ever"]
    failure = run["test_for_ever"].failure
    assert failure.message == "rank 0: AssertionError: assert 3 == 4"
    assert "nobody is left" in failure.details and "contextlib.py" in failure.details
    assert "[2 frames of Python]" in run.stdout and "contextlib.py" not in run.stdout
    assert "its args are ()" in run.stdout and run.stdout.count("Traceback") == 1
    assert "so it times out now, not after 600 s" in run.stderr
    assert "so it times out now" in "".join(run["test_expects_a_timeout"].warnings)


def test_pytests_terminal_folds_and_its_report_does_not(project):
    project.write("test_x.py", TESTS)
    options = "--disttest", "--assert=plain", "-k", "joins"
    run = Pytest(project, *options, code=1, env=light_torch(project))
    assert run.messages["test_joins"].startswith("rank 0: AssertionError; the test did not notice")
    assert "contextlib.py" in run.texts["test_joins"] and "contextlib.py" not in run.output
