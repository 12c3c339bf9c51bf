"""Native frames: what is kept of PyStack's output, and what is said where there is none."""

import asyncio
import os
import sys

import pytest

from disttest.runner.attempt import pystack
from disttest.runner.attempt.native import NativeThread, native_threads, short_name
from disttest.runner.attempt.stacks import Stack, describe_stacks, parse_stack
from disttest.runner.protocol.names import ProcessId

PRINTED = """\
Traceback for thread 12 (pt_gloo_runloop) [] (most recent call last):
    (C) File "clone3.S", line 81, in __clone3 (/lib/libc.so.6)
    (C) File "???", line 0, in c10d::ProcessGroupGloo::runLoop(int) (/e/libtorch_cpu.so)
    (C) File "wait.c", line 458, in pthread_cond_wait@@GLIBC_2.3.2 (/lib/libc.so.6)

Traceback for thread 10 (python) [Has the GIL] (most recent call last):
    (C) File "???", line 0, in outer::call() (/e/libtorch_python.so)
    (Python) File "/p/test_x.py", line 8, in test_x
        work.wait()
    (C) File "methodobject.c", line 543, in cfunction_call (/e/bin/python3.10)
    (C) File "???", line 0, in pybind11::cpp_function::dispatcher(_object*) (/e/libtorch_python.so)
    (C) File "???", line 0, in c10d::Work::wait(std::chrono::duration<long, std::ratio<1l> >) (/e/libtorch_cpu.so)
    (C) File "wait.c", line 458, in pthread_cond_wait@@GLIBC_2.3.2 (/lib/libc.so.6)
    (C) File "futex.c", line 57, in __futex_abstimed_wait_common64 (inlined) (/lib/libc.so.6)

Traceback for thread 14 (cuda-EvtHandlr) [] (most recent call last):
    (C) File "???", line 0, in ??? (/lib/libcuda.so.580)
    (C) File "poll.c", line 29, in __poll (/lib/libc.so.6)

Traceback for thread 13 (worker) [] (most recent call last):
    (C) File "???", line 0, in c10d::ProcessGroupGloo::runLoop(int) (/e/libtorch_cpu.so)
    (C) File "???", line 0, in gloo::spin() (/e/libtorch_cpu.so)
"""  # noqa: E501


def test_only_the_frames_below_python_of_threads_at_work_are_kept():
    assert native_threads(PRINTED, 10) == (
        (
            "The main thread, which holds the GIL",
            ("c10d::Work::wait (libtorch_cpu.so)", "pthread_cond_wait (libc.so.6)"),
        ),
        (
            "Thread worker",
            ("c10d::ProcessGroupGloo::runLoop (libtorch_cpu.so)", "gloo::spin (libtorch_cpu.so)"),
        ),
    )


@pytest.mark.parametrize(("call", "is_shown"), [("pthread_cond_wait", False), ("sched_yield", True)])
def test_nccls_proxy_is_shown_only_while_it_works(call, is_shown):
    printed = (
        "Traceback for thread 11 (python) [] (most recent call last):\n"
        '    (C) File "???", line 0, in ncclProxyProgress(void*) (/e/libnccl.so.2)\n'
        f'    (C) File "???", line 0, in {call} (/lib/libc.so.6)\n'
    )
    assert bool(native_threads(printed, 10)) == is_shown


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("gloo::(anonymous namespace)::ring(A const&, std::function<void (int)>)", "gloo::ring"),
        ("void at::sum<float, std::vector<int> >(at::Tensor const&) [clone .cold]", "at::sum"),
        ("c10d::Store::get(int) const::{lambda(int)#1}::operator()(int) const", "c10d::Store::get"),
        ("cuStreamSynchronize", "cuStreamSynchronize"),
    ],
)
def test_a_signature_is_cut_to_its_name(symbol, name):
    assert short_name(symbol) == name


def test_ranks_that_are_alike_are_shown_once():
    found = Stack((), (NativeThread("The main thread", ("poll (libc.so.6)",)),))
    lacking = Stack((), lacking="No native frames of {}, since why")
    stacks = {ProcessId("rank", rank): stack for rank, stack in enumerate([found, lacking, found, lacking])}
    assert describe_stacks(stacks) == (
        "Native frames of ranks 0, 2 (most recent call last):\n  The main thread:\n    poll (libc.so.6)\n\n"
        "No native frames of ranks 1, 3, since why"
    )


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (None, "pip install pystack"),
        ("echo 'Operation not permitted'; exit 1", "--cap-add SYS_PTRACE"),
        ("echo first; echo 'no interpreter'; exit 1", "PyStack failed: no interpreter"),
        ("exec /bin/sleep 600", "PyStack took more than 0.2 s"),
    ],
)
def test_a_tool_that_gives_nothing_is_explained(script, said, project, monkeypatch):
    monkeypatch.delenv(pystack.SWITCH)
    monkeypatch.setitem(sys.modules, "pystack", None)
    monkeypatch.setenv("PATH", str(project.path))
    if script:
        project.write("pystack", f"#!/bin/sh\n{script}\n").chmod(0o755)
    patience = 0.2 if "sleep" in str(script) else 60
    (reading,) = asyncio.run(pystack.read([os.getpid()], native=False, patience=patience)).values()
    assert not reading.printed and said in reading.problem


@pytest.mark.parametrize(("crash", "place"), [(True, "b.py:2"), (False, "")])
def test_a_death_is_not_placed_by_an_earlier_dump(crash, place):
    dump = 'Current thread 0x1 (most recent call first):\n  File "{}", line 2 in test_x\n'
    fatal = "Fatal Python error: Aborted\n\n" + dump.format("b.py") if crash else ""
    stack = parse_stack(dump.format("a.py") + fatal, crashed=True)
    assert (stack.place()[0], len(stack.threads)) == (place, int(crash))
