"""What a fork of this process would lack."""

import threading

from disttest.runner.worker.templates import threads


def test_a_thread_is_named_with_its_place_unless_it_is_a_plugins_helper(monkeypatch):
    done = threading.Event()
    thread = threading.Thread(target=done.wait, daemon=True)
    monkeypatch.setattr(threading, "enumerate", lambda: [threading.main_thread(), thread])
    monkeypatch.setattr(threads, "has_process_group", bool)
    monkeypatch.setattr(threads.processes, "children", lambda pid: [])
    with threads.noting_starts():
        thread.start()
    try:
        assert threads.lost_in_a_fork().startswith("started a thread at test_threads.py:")
        assert threads.lost_in_a_fork(plugins=["threading"]) == ""
    finally:
        done.set()
        thread.join()
