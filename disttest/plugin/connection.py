"""What makes the user's pytest a worker: the same agent and launchers as in a session of `disttest run`."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

import pytest

from disttest.runner.protocol import events
from disttest.runner.protocol.current_test import folder_of
from disttest.runner.protocol.names import MAIN, server_socket
from disttest.runner.protocol.requests import Address, Answer, Context, Judgement
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat import multiprocessing as multiprocessing_private
from disttest.runner.worker.launchers import children, harness, spawn, torchrun
from disttest.runner.worker.pytest.reports import show_warning

_LOST = "disttest's runner has ended, so the ranks cannot be judged"


class Connection:
    """With `watches`, pytest's child processes report to the runner. They are warm but for `why_cold`."""

    def __init__(self, scratch: str, watches: bool, pdb: bool, why_cold: str) -> None:
        self._why_cold = why_cold
        address = Address(server_socket(scratch), -os.getpid(), folder_of(scratch, os.getpid()))
        with contextlib.suppress(OSError):  # The first question will find that the runner has gone.
            agent.attach(Context(address, watches, not why_cold, pdb), MAIN, streams=(), with_stacks=False)
        if watches:
            children.install(breakpoints=False)
            torchrun.install()
            spawn.install()
            harness.begin_test()

    def expect_ranks(self, path: Path) -> None:
        if agent.context.warm:
            agent.tell(events.ExpectRanks(str(path), dict(os.environ)))

    def note_start(self) -> None:
        children.note_start()

    def begin_test(self) -> None:
        children.begin_test()
        harness.begin_test()

    def has_processes(self) -> bool:
        return children.are_involved()

    @contextlib.contextmanager
    def cold_ranks(self) -> Iterator[None]:
        usual, agent.context = agent.context, replace(agent.context, warm=False)
        try:
            yield
        finally:
            agent.context = usual

    def note_interrupt(self) -> None:
        agent.tell(events.Phase("exit"))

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
                self._warn(item, text)
        return answer

    def judge(self, item: pytest.Item, outcome: Any, message: str, details: str) -> Answer:
        """Tell the runner pytest's own verdict on the test, and get that of all its processes."""
        verdict = events.Verdict(outcome, message, details)
        answer = self.ask(events.Finished(verdict, monotonic(), tuple(children.children())), item)
        cls = getattr(item, "cls", None)
        for notice in harness.warnings_for(cls):
            self._warn(item, notice)
        if outcome == "passed" and (why := harness.why_no_body_ran(cls)):
            return replace(answer, judgements=(Judgement("failed", why),))
        return answer

    def _warn(self, item: pytest.Item, text: str) -> None:
        file, line = str(item.path), (item.location[1] or 0) + 1
        show_warning(item.config, pytest.PytestWarning, f"disttest: {text}", item.nodeid, file, line)

    def close(self) -> bool:
        """Have the leftover ranks ended. True where other processes are left."""
        try:
            return self.ask(events.PytestEnding()).has_processes
        finally:
            if agent.context.in_test:
                multiprocessing_private.abandon_children()
            agent.detach()
