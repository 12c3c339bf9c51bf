"""`pytest --disttest`: hangs end with their stacks, and no process outlives pytest."""

import os
import pty
import signal
import uuid

import pytest

from support.light_torch import light_torch
from support.own_pytest import Pytest, start_pytest
from support.runs import TAG, survivors, wait_until

HANGS = """
    import ctypes, multiprocessing, signal, subprocess, time
    import pytest

    SPAWN = multiprocessing.get_context("spawn")
    EARLIER = []

    def wait(rank):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(600) if rank else time.sleep(601)

    @pytest.fixture(scope="session")
    def server():
        process = subprocess.Popen(["sleep", "600"])
        yield process
        process.kill()
        process.wait()
        with open("torn down", "a") as file: file.write("x")

    def test_before_it():
        EARLIER.append(subprocess.Popen(["sleep", "600"]))
        time.sleep(0.1)

    def test_ranks(server):
        ranks = [SPAWN.Process(target=wait, args=(rank,)) for rank in (0, 1)]
        for each in ranks: each.start()
        for each in ranks: each.join()

    def test_after_it(server):
        assert server.poll() is None and EARLIER[0].poll() is None
        assert not multiprocessing.active_children()

    def test_native():
        print("last words")
        lock = ctypes.create_string_buffer(64)
        for _ in range(2): ctypes.PyDLL(None).pthread_mutex_lock(lock)  # It keeps the GIL through signals.

    def test_last(): pass
    """


@pytest.mark.parametrize("xdist", [(), ("-n", "1")], ids=["serial", "xdist"])
def test_a_hang_ends_with_its_stacks_and_the_next_test_runs(project, xdist):
    project.write("test_x.py", HANGS)
    run = Pytest(project, "--disttest-timeout=3", "test_x.py", *xdist, code=1, env=light_torch(project))
    assert run["test_after_it"] == run["test_last"] == "passed"
    assert run.messages["test_ranks"].startswith("timed out after 3 s in body: ranks 0, 1 are at test_x.py:9")
    assert "Stack of ranks 0, 1 (most recent call last):\n" in run.texts["test_ranks"]
    assert "test_x.py:35" in run.messages["test_native"]
    assert "2 failed, 3 passed" in run.output
    assert (project.path / "torn down").read_text() == "xx"
    assert xdist or "last words" in run.output


def test_a_rank_whose_end_is_reported_late_has_ended_for_the_next_test(project):
    """A hung test's ranks are ended after its verdict, and their templates may be slow to tell."""
    project.write(
        "conftest.py",
        """
        import ctypes, signal, threading, time, psutil

        RANKS, TEMPLATES = [], []

        def pytest_runtest_logfinish(nodeid):
            if nodeid.endswith("test_first"):
                rank, kill = psutil.Process(RANKS[0].pid), ctypes.CDLL(None).kill
                with open(f"/proc/{rank.pid}/stat") as file: TEMPLATES.append(int(file.read().split()[3]))
                kill(TEMPLATES[0], signal.SIGSTOP)
                kill(rank.pid, signal.SIGKILL)
                try:
                    while rank.status() != "zombie" or rank.num_threads() > 1: time.sleep(0.001)
                except psutil.NoSuchProcess: pass
                threading.Timer(0.5, kill, (TEMPLATES[0], signal.SIGCONT)).start()
        """,
    )
    project.write(
        "test_x.py",
        """
        import multiprocessing, os, signal, time
        from conftest import RANKS, TEMPLATES

        def wait(started):
            started.set()
            time.sleep(600)

        def test_first():
            spawn = multiprocessing.get_context("spawn")
            RANKS.append(spawn.Process(target=wait, args=(started := spawn.Event(),)))
            RANKS[0].start()
            started.wait()

        def test_second():
            assert TEMPLATES != [os.getpid()]
            assert multiprocessing.active_children() == [] and RANKS[0].exitcode == -signal.SIGKILL
        """,
    )
    run = Pytest(project, "--disttest", "test_x.py", env=light_torch(project))
    assert run == {"test_first": "passed", "test_second": "passed"}


def test_a_test_without_processes_has_its_limit_too(project):
    project.write(
        "test_x.py",
        """
        import threading, time, pytest

        @pytest.fixture
        def stuck():
            yield
            time.sleep(600)

        def test_teardown(stuck):
            threading.Thread(target=time.sleep, args=(600,)).start()  # Python would wait for it at its exit.

        @pytest.mark.xfail
        def test_catches_it():
            try: time.sleep(600)
            except BaseException: pass
        """,
    )
    run = Pytest(project, "--disttest-timeout=1s", "test_x.py", code=1)
    assert run.messages == {
        "test_teardown": 'failed on teardown with "timed out after 1 s in teardown: '
        "the test's process is at test_x.py:6\"",
        "test_catches_it": "timed out after 1 s in body: the test's process is at test_x.py:13",
    }


RANKS = """
    import multiprocessing, os, subprocess, sys, time
    from pathlib import Path
    import pytest

    def wait(name):
        Path(name).touch()
        time.sleep(600)

    def test_own():
        ranks = [multiprocessing.get_context(x).Process(target=wait, args=(x,)) for x in ("spawn", "fork")]
        for each in ranks: each.start()
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        if os.fork() == 0: wait("raw")
        try: time.sleep(600)
        finally:
            for each in ranks: each.join()

    @pytest.mark.disttest(world_size=2)
    def test_marked(rank):
        Path("raw").touch()
        wait(("spawn", "fork")[rank])
    """


@pytest.mark.parametrize("test", ["test_own", "test_marked"])
@pytest.mark.parametrize("how", ["killed", "Ctrl-C"])
def test_nothing_outlives_pytest(project, tmp_path_factory, test, how):
    project.write("test_x.py", RANKS)
    tag, scratch = uuid.uuid4().hex, tmp_path_factory.mktemp("t")
    env = {**light_torch(project), TAG: tag, "TMPDIR": str(scratch)}
    process = start_pytest(project, "--disttest", f"test_x.py::{test}", env=env, start_new_session=True)
    try:
        wait_until(lambda: all((project.path / name).exists() for name in ("spawn", "fork", "raw")))
        process.kill() if how == "killed" else os.killpg(process.pid, signal.SIGINT)
        output = process.communicate(timeout=120)[0]
    finally:
        process.kill()
    assert process.returncode == (-signal.SIGKILL if how == "killed" else 2), output
    assert "for_pytest/" not in output
    wait_until(lambda: not survivors(tag), 30)
    assert list(scratch.glob("dt-*")) == []


def test_pdb_lands_in_the_failing_rank(project):
    project.write(
        "test_x.py",
        """
        import multiprocessing, pytest

        def work(rank):
            secret = 40 + rank
            assert rank == 0

        def test_own():
            ranks = [multiprocessing.get_context("spawn").Process(target=work, args=(n,)) for n in (0, 1)]
            for each in ranks: each.start()
            for each in ranks: each.join()
            assert ranks[1].exitcode == 0

        @pytest.mark.disttest(world_size=2)
        def test_marked(rank):
            work(rank * 2)

        def test_plain():
            work(3)
        """,
    )
    ours, theirs = pty.openpty()
    process = start_pytest(
        project,
        *("--disttest", "--pdb", "test_x.py"),
        env=light_torch(project),
        start_new_session=True,
        preexec_fn=lambda: os.close(
            os.open(os.ttyname(theirs), os.O_RDWR)
        ),  # It becomes the session's terminal.
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
    )
    os.close(theirs)
    screen = []

    def shows(text):
        while text not in "".join(screen):
            screen.append(os.read(ours, 4096).decode())
        screen[:] = ["".join(screen).partition(text)[2]]

    try:
        for prompt, value in (("(rank 1 pdb) ", "4100"), ("(rank 1 pdb) ", "4200"), ("(Pdb) ", "4300")):
            shows(prompt)
            assert "(Pdb)" not in screen[0]
            os.write(ours, b"p secret * 100\n")
            shows(value)
            shows(prompt)
            os.write(ours, b"c\n")
        shows("3 failed")
        assert process.wait(60) == 1
    finally:
        process.kill()
        os.close(ours)
