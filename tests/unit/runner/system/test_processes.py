"""Reading the process tree."""

import os

from disttest.runner.system import processes


def test_the_threads_that_gvisor_lists_are_no_children(monkeypatch):
    own = os.getpid()
    files = {
        f"/proc/{own}/task/{own}/children": b"7 8 7 ",
        "/proc/7/status": b"Name:\tx\nTgid:\t7\n",
        "/proc/8/status": b"Name:\tx\nTgid:\t7\n",
    }
    monkeypatch.setattr(processes, "_KERNEL_LISTS_CHILDREN", True)
    monkeypatch.setattr(processes, "_read", lambda path: files.get(path, b""))
    assert processes.children(own) == [7]
