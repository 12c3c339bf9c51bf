"""What makes the user's pytest a worker: the same agent and launchers as in a session of `disttest run`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from disttest.runner.for_pytest import leftovers
from disttest.runner.protocol import events
from disttest.runner.protocol.current_test import STARTED, folder_of
from disttest.runner.protocol.names import MAIN, server_socket
from disttest.runner.protocol.requests import Address, Answer, Context, Judgement
from disttest.runner.system.clock import monotonic
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat import multiprocessing as multiprocessing_private
from disttest.runner.worker.launchers import children, harness, spawn, torchrun
from disttest.runner.worker.pytest.reports import show_warning

_LOST = "disttest's runner has ended, so the ranks cannot be judged"


class Connection:
    """With `watches`, pytest's child processes report to the runner. They are warm but for `why_cold`."""

    def __init__(self, scratch: str, pid: int, watches: bool, option: Any, why_cold: str) -> None:
        self._why_cold, self._is_warm, self._pid = why_cold, not why_cold, pid
        self._folder = folder_of(scratch, pid)
        address = Address(server_socket(scratch), -pid, self._folder)
        pdb, plain = getattr(option, "usepdb", False), getattr(option, "assertmode", None) == "plain"
        agent.context = Context(address, watches, not why_cold, pdb, plain_asserts=plain)
        # A program that is no launcher has nothing to report, so it need not wake the runner.
        agent.attach_later = lambda: agent.attach(agent.context, MAIN, streams=(), own_pytest=pid)
        if watches:
            Path(self._folder, STARTED).touch()
            children.install(breakpoints=False)
            torchrun.install()
            spawn.install()

    def expect_ranks(self, path: Path) -> None:
        if agent.context.warm:
            agent.tell(events.ExpectRanks(str(path), dict(os.environ)))

    def note_start(self) -> None:
        children.note_start()

    def begin_test(self, *, is_cold: bool, checks: bool) -> None:
        agent.context = replace(agent.context, warm=self._is_warm and not is_cold, check_rank_exits=checks)
        children.begin_test()
        harness.begin_test()

    def needs_verdict(self, item: pytest.Item) -> bool:
        """Whether the runner may know of processes of this test, or it should have had some."""
        if harness.why_no_body_ran(getattr(item, "cls", None)):
            return True
        return children.are_involved() and (not agent.attach_later or torchrun.has_launched(self._folder))

    def note_interrupt(self) -> None:
        agent.tell(events.Phase("exit"))

    def show_interrupted(self, item: pytest.Item) -> None:
        """After Ctrl-C: have the runner show where the test's processes were."""
        if self.needs_verdict(item):
            self.ask(events.TestInterrupted(item.nodeid))

    def ask(self, question: events.Question | events.Finished, item: pytest.Item | None = None) -> Answer:
        """Any warnings of the answer go into pytest's summary, under that test."""
        agent.tell(question)
        answer = agent.listen()
        # Ctrl-C may have left the answer to an earlier question unread.
        while isinstance(question, events.PytestEnding) and isinstance(answer, Answer) and answer.judgements:
            answer = agent.listen()
        if not isinstance(answer, Answer):
            return Answer(stops_run=_LOST)
        if item:
            warnings, self._why_cold = (self._why_cold, *answer.warnings), ""
            for text in filter(None, warnings):
                self.warn(item, text)
        return answer

    def judge(self, item: pytest.Item, outcome: Any, message: str, details: str) -> Answer:
        """Tell the runner pytest's own verdict on the test, and get that of all its processes."""
        verdict = events.Verdict(outcome, message, details)
        answer = self.ask(events.Finished(verdict, monotonic(), tuple(children.children())), item)
        cls = getattr(item, "cls", None)
        for notice in harness.warnings_for(cls):
            self.warn(item, notice)
        if outcome == "passed" and (why := harness.why_no_body_ran(cls)):
            return replace(answer, judgements=(Judgement("failed", why),))
        return answer

    def warn(self, item: pytest.Item, text: str) -> None:
        file, line = str(item.path), (item.location[1] or 0) + 1
        show_warning(item.config, pytest.PytestWarning, f"disttest: {text}", item.nodeid, file, line)

    def close(self) -> bool:
        """Have the leftover ranks ended. True where other processes are left."""
        try:
            if agent.attach_later:
                return agent.context.in_test and bool(
                    leftovers.living(leftovers.started_by(self._pid, self._folder))
                )
            return self.ask(events.PytestEnding()).has_processes
        finally:
            if agent.context.in_test:
                multiprocessing_private.abandon_children()
            agent.detach()
