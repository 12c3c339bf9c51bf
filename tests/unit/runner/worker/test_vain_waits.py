"""A wait ends early only if the test does not know of the failure, and nothing could end the wait."""

import _thread
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from disttest.runner.protocol.events import Child
from disttest.runner.protocol.names import STACKS_VARIABLE, ProcessId, interpreter_command
from disttest.runner.protocol.requests import Address, Context
from disttest.runner.worker.launchers import vain_waits


@pytest.fixture
def folder(monkeypatch, tmp_path):
    """This process seems to have one thread and no children, whatever earlier tests have left."""
    frames, families, main = sys._current_frames, vain_waits.processes.families, threading.main_thread()
    earlier = frames().keys() - {main.ident}
    monkeypatch.setattr(
        sys, "_current_frames", lambda: {x: y for x, y in frames().items() if x not in earlier}
    )
    monkeypatch.setattr(threading, "enumerate", lambda: [main])
    monkeypatch.setattr(vain_waits.processes, "families", lambda pids: families({*pids} - {os.getpid()}))
    agent = SimpleNamespace(context=Context(Address("", 0, str(tmp_path))), tell=lambda event: None)
    for name, value in {"agent": agent, "ended_early": [], "_started": (), "_SLICE": 0.001}.items():
        monkeypatch.setattr(vain_waits, name, value)
    assert vain_waits._is_alone()
    return str(tmp_path)


@pytest.mark.parametrize("seen", [False, True])
def test_a_failure_that_the_test_has_seen_shortens_no_timeout(seen, folder, monkeypatch):
    monkeypatch.setattr(vain_waits, "_children", lambda: [Child(ProcessId("rank", 0), 0, 1, seen=seen)])
    answers = iter([0, 0, 0, 1])
    assert vain_waits._in_slices(lambda _: next(answers), 600) == seen
    assert len(vain_waits.ended_early) == (not seen)
    with pytest.raises(vain_waits.NobodyLeft):
        vain_waits._in_slices(lambda _: False, None)


def test_a_raw_thread_could_end_a_wait(folder):
    began, over = threading.Event(), threading.Event()
    _thread.start_new_thread(lambda: began.set() or over.wait(), ())
    began.wait()
    is_alone = vain_waits._is_alone()
    over.set()
    assert not is_alone


@pytest.mark.parametrize("name", ["daemon", " ".join(interpreter_command(3))], ids=["daemon", "template"])
def test_so_could_a_program_that_is_not_below_us_unless_it_is_a_template(name, folder):
    command, env = ["/bin/sh", "-c", "echo; read x", name], {STACKS_VARIABLE: folder}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as orphan:
        orphan.stdout.readline()
        assert vain_waits._is_alone() == (name != "daemon")


def test_so_could_a_callback_of_rpc(folder, monkeypatch):
    rpc = SimpleNamespace(_is_current_rpc_agent_set=lambda: True)
    monkeypatch.setitem(sys.modules, "torch.distributed.rpc", rpc)
    assert not vain_waits._is_alone()
