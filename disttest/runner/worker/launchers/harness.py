"""The test's side of PyTorch's harness: which ranks it waits for, and when it gives up on them."""

import sys
from typing import Any

from disttest.runner.protocol import events
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat import torch as private
from disttest.runner.worker.launchers import children

_without_ranks = False


def begin_test() -> None:
    global _without_ranks
    _without_ranks = False
    if private.HARNESS in sys.modules:
        private.watch_harness(_on_join, _on_timeout)


def why_no_body_ran(cls: object) -> str:
    """After a test that has passed: a failure's message, if its harness had no ranks to run it on."""
    if _without_ranks or private.class_without_ranks(cls):
        return "the test started no ranks, so its body never ran (is its world size 0?)"
    return ""


def warnings_for(cls: object) -> list[str]:
    return [
        f"THIS VERDICT MAY BE FALSE: this torch has no {hook}, where disttest sees each rank's end"
        for hook in private.missing_hooks(cls)
    ]


def _on_join(processes: list[Any], strict: bool) -> None:
    global _without_ranks
    _without_ranks = not processes
    children.note_join(processes, strict)
    agent.answer_with(children.snapshot)


def _on_timeout() -> None:
    """The harness is about to end the ranks. The runner takes their stacks, and ends them itself."""
    agent.tell(events.HarnessTimedOut())
    agent.listen()
