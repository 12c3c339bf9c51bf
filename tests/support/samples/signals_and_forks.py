"""What a spawned rank inherits, and what its own forks warn of. All pass under pytest."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings

import pytest

WARNS = sys.version_info >= (3, 12)


def at_import(*_):
    pass


signal.signal(signal.SIGUSR1, at_import)
signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
signal.signal(signal.SIGALRM, signal.signal(signal.SIGALRM, at_import))  # Only for a moment.


def in_a_rank(target, method="spawn"):
    process = multiprocessing.get_context(method).Process(target=target)
    process.start()
    process.join()
    assert process.exitcode == 0


def check_handlers():
    seen = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGHUP, signal.SIGALRM, signal.SIGUSR1)]
    assert seen == [signal.default_int_handler, signal.SIG_IGN, signal.SIG_IGN, at_import]
    assert signal.getsignal(signal.SIGVTALRM) == signal.SIG_DFL


def test_a_rank_ignores_what_the_test_ignores_and_its_import_wins():
    assert signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    signal.signal(signal.SIGINT, print)
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    signal.signal(signal.SIGVTALRM, signal.SIG_IGN)
    in_a_rank(check_handlers)


def check_default():
    assert signal.getsignal(signal.SIGPROF) == signal.SIG_DFL


def test_a_fork_server_keeps_the_signals_of_its_start():
    in_a_rank(check_default, "forkserver")
    signal.signal(signal.SIGPROF, signal.SIG_IGN)
    in_a_rank(check_default, "forkserver")


def test_a_signal_handler_may_ask_about_a_rank_that_is_being_asked_about():
    process, seen = multiprocessing.get_context("spawn").Process(target=signal.pause), []
    process.start()
    signal.signal(signal.SIGALRM, lambda *_: seen.append(process.is_alive()))
    for count in range(1, 50):
        signal.setitimer(signal.ITIMER_REAL, 0.001)
        while len(seen) < count:
            assert process.is_alive()
    process.kill()
    process.join()
    assert all(seen)
    assert process.exitcode == -signal.SIGKILL


class System:
    fork = os.fork  # A built-in does not bind.


def fork(work=lambda: 0):
    """The warnings, and the child's exit code."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        filters = list(warnings.filters)
        if not (pid := System().fork()):
            os._exit(work() if warnings.filters == filters else 9)
        assert warnings.filters == filters
    assert all(each.filename == __file__ and "multi-threaded" in str(each.message) for each in seen)
    return len(seen), os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def warnings_with_a_thread():
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    return fork()[0]


def forks():
    assert fork() == (0, 0)
    assert fork(warnings_with_a_thread) == (0, WARNS)
    assert warnings_with_a_thread() == WARNS


def forks_after_numpy():
    import numpy as np

    np.ones((500, 500)) @ np.ones((500, 500))
    with open("after_numpy", "a") as file:  # Some builds of OpenBLAS end their threads at a fork.
        print(fork(), file=file)


@pytest.mark.parametrize("target", [forks, forks_after_numpy])
def test_a_fork_warns_only_of_the_ranks_own_threads(target):
    in_a_rank(target)


def test_a_fork_in_the_test_warns_at_its_own_line():
    assert warnings_with_a_thread() == WARNS
