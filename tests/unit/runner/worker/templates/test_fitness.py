"""What a fork of this process would lack."""

import threading

from disttest.runner.worker.templates import fitness


def test_a_thread_is_named_with_its_place_unless_it_is_a_plugins_helper(monkeypatch):
    done = threading.Event()
    thread = threading.Thread(target=done.wait, daemon=True)
    monkeypatch.setattr(threading, "enumerate", lambda: [threading.main_thread(), thread])
    monkeypatch.setattr(fitness, "has_process_group", bool)
    monkeypatch.setattr(fitness.processes, "children", lambda pid: [])
    with fitness.noting_threads():
        thread.start()
    try:
        assert fitness.lost_in_a_fork().startswith("started a thread at test_fitness.py:")
        assert fitness.lost_in_a_fork(plugins=["threading"]) == ""
    finally:
        done.set()
        thread.join()
