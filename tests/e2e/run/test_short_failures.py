"""A rank's failure is quick to come and to read."""

import pytest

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


LIKE_PYTEST = """
    import decimal, multiprocessing, os, socket, struct, time
    import pytest

    SPAWN = multiprocessing.get_context("spawn")

    def start(target, *args):
        (rank := SPAWN.Process(target=target, args=args)).start()
        return rank

    @pytest.mark.parametrize("code", [0, 3])
    def test_takes_the_code_itself(code):
        rank = start(os._exit, code)
        os.waitid(os.P_PID, rank.pid, os.WEXITED | os.WNOWAIT)
        assert not SPAWN.Event().wait(0.6)
        os.kill(rank.pid, 0)
        assert os.waitstatus_to_exitcode(os.waitpid(rank.pid, 0)[1]) == code

    def test_sleeps_at_an_event():
        (rank := start(os._exit, 3)).join()
        began = time.monotonic()
        SPAWN.Event().wait(1.7)
        assert time.monotonic() - began > 1.6 and rank.exitcode == 3

    def test_other_timeouts():
        start(os._exit, 0).join()
        ours, theirs = SPAWN.Pipe()
        with socket.socket(fileno=os.dup(ours.fileno())) as same:
            same.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, 100_000))
        with pytest.raises(BlockingIOError):
            ours.recv()
        assert not SPAWN.Event().wait(decimal.Decimal("0.1"))
    """


@pytest.mark.parametrize(("option", "count"), [("--cold", 4), ("-k=not itself", 2)], ids=["cold", "warm"])
def test_a_watched_wait_takes_nothing_from_the_test(project, option, count):
    """`os.wait` knows only cold ranks."""
    project.write("test_x.py", LIKE_PYTEST)
    run = Finished(project, "test_x.py", "--no-confirm", "--timeout=30", option, env=light_torch(project))
    assert list(run.outcomes().values()) == ["passed"] * count


FREED = """
    import mmap, pytest, torch

    def free(rank, how):
        whole, memory = torch.ones(1000), mmap.mmap(-1, 32)
        whole = torch.frombuffer(memory, dtype=torch.float32) if how == "unmapped" else whole
        part = whole[-4:]
        if how == "unmapped":
            memory.close()
        elif how != "whole":
            whole.untyped_storage().resize_(how)
        assert part is None

    @pytest.mark.parametrize("how", [0, 8, "unmapped", "whole"])
    def test_free(how):
        torch.multiprocessing.spawn(free, (how,))
    """


def test_memory_that_has_been_freed_is_not_read(project):
    project.write("test_x.py", FREED)
    run = Finished(project, "test_x.py", "--no-confirm", code=1)
    shown = [run[name].failure.message.removeprefix("rank 0: AssertionError: ") for name in run.outcomes()]
    freed, whole = (
        "assert <tensor of shape [4] on cpu> is None",
        "assert tensor([1.0, 1.0, 1.0, 1.0]) is None",
    )
    assert shown == [freed, freed, freed, whole]


def test_pytests_terminal_folds_and_its_report_does_not(project):
    project.write("test_x.py", TESTS)
    options = "--disttest", "--assert=plain", "-k", "joins"
    run = Pytest(project, *options, code=1, env=light_torch(project))
    assert run.messages["test_joins"].startswith("rank 0: AssertionError; the test did not notice")
    assert "contextlib.py" in run.texts["test_joins"] and "contextlib.py" not in run.output
