"""How a process comes to run tests: forked from a module's template, or by an import of its own."""

import contextlib
import os
import sys
from typing import NoReturn

import pytest

from disttest.system import processes
from disttest.worker import canary, children, forking, imports
from disttest.worker.agent import agent
from disttest.worker.collecting import Collector
from disttest.worker.exiting import disown_exit_handlers, leave
from disttest.worker.testing import Tester
from disttest.worker.wire import Message


def serve_module(request: Message) -> None:
    """Import and collect a file, and become the template of its tests."""
    agent.attach(request["context"], "import", role="template")
    processes.adopt_orphans()
    own = imports.Imports()
    watching = contextlib.ExitStack()

    def on_read(name: str) -> None:
        # Such an import may go on to wait for the other ranks, so each rank must do it for itself.
        if name in request["per_rank"]:
            agent.tell("per_rank", variable=name)
            os._exit(0)

    def serve(collector: Collector, session: pytest.Session) -> None:
        watching.close()
        collector.report()
        tester = Tester(session, collector)
        changed = imports.changed_for_libraries(os.environ, agent.context["ignore_env"])
        stale = [name for name in changed if name in own.written]
        reading = imports.files_being_read()
        fork = forking.serve(request["fds"][0], read=own.read, stale=stale, unfit=imports.lost_in_a_fork())
        if fork is None:
            return
        imports.set_environment(fork["env"])
        if fork["task"] == "canary":
            run_canary(fork)
        _become_test_process(fork)
        imports.reseed()
        imports.reopen(reading)
        tester.run()
        children.abandon()
        leave(0)

    with watching:
        watching.enter_context(imports.watched(own, on_read))
        Collector(request, serve).run()


def import_and_test(request: Message) -> None:
    """A fork of the libraries, or a new interpreter, that imports the file for itself."""
    _become_test_process(request)
    if not request.get("fresh"):
        imports.reseed()

    def run(collector: Collector, session: pytest.Session) -> None:
        collector.report()
        Tester(session, collector).run()

    Collector(request, run).run()
    children.abandon()


def run_canary(request: Message) -> NoReturn:
    agent.attach(request["context"], "canary", role="member")
    agent.tell("answer", broken=canary.sing(request["context"]["gpu"]))
    os._exit(0)


def _become_test_process(request: Message) -> None:
    os.setpgid(0, 0)  # A test that signals its own group must not reach the templates.
    agent.attach(request["context"], request["name"], role="member")
    children.install()
    if not request.get("fresh"):
        disown_exit_handlers()
        children.end_daemons_at_exit()
        if request["one_thread"] and (torch := sys.modules.get("torch")):
            torch.set_num_threads(1)
            imports.accept_at_load("OMP_NUM_THREADS")
    if request["name"] != "main":
        agent.answer_with(children.describe)
