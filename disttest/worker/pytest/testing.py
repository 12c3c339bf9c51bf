"""The pytest plugin that runs the tests that the runner names, and reports a verdict for each."""

import json
import os
import warnings
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import monotonic
from typing import Any

import pytest

from disttest.model.ids import without_addresses
from disttest.protocol import events
from disttest.protocol.events import Aftermath, Phase, Verdict
from disttest.protocol.requests import RunTest
from disttest.worker import debugger
from disttest.worker.agent import agent
from disttest.worker.compat import pytest as private
from disttest.worker.compat import torch as harness
from disttest.worker.exiting import flush_streams
from disttest.worker.launchers import children
from disttest.worker.pytest.cases import Cases
from disttest.worker.pytest.collecting import Collector, skip_reason
from disttest.worker.pytest.ending import is_watched
from disttest.worker.pytest.options import pose_as_pytest
from disttest.worker.pytest.shared_state import SharedState
from disttest.worker.templates import environment, living
from disttest.worker.texts import clip, failure, headline

_PRECEDENCE = ("passed", "skipped", "xfailed", "xpassed", "failed")
_NO_RANKS = "the test started no ranks, so its body never ran (is its world size 0?)"
_SLOW_FIXTURE = 1.0
_MOST_WARNINGS = 20
_SECONDS_A_CONTEXT = 0.1  # A program that computes for less has not opened one.
_to_json = json.JSONEncoder(default=repr, skipkeys=True).encode


class Warnings:
    """The plugin that keeps the warnings that pytest would summarise, until they are taken."""

    def __init__(self) -> None:
        self._texts: dict[str, None] = {}

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        if len(self._texts) < _MOST_WARNINGS:
            place = f"{os.path.basename(warning_message.filename)}:{warning_message.lineno}"
            text = str(warning_message.message).strip().partition("\n")[0][:300]
            self._texts[f"{place}: {warning_message.category.__name__}: {text}"] = None

    def take(self) -> tuple[str, ...]:
        texts, self._texts = self._texts, {}
        return tuple(texts)


@dataclass
class _Current:
    """What is known so far of the test in hand."""

    verdict: Verdict | None = None
    raised: BaseException | None = None
    without_ranks: bool = False
    reports: list[Any] = field(default_factory=list)
    aftermath: Aftermath = field(default_factory=Aftermath)

    def note(self, **facts: Any) -> None:
        self.aftermath = replace(self.aftermath, **facts)


class Tester:
    """Each `run` ends by telling the runner one `Finished`."""

    def __init__(
        self,
        session: pytest.Session,
        collector: Collector,
        cases: Cases,
        warned: Warnings,
        arguments: Sequence[str],
    ) -> None:
        self.in_fork = False
        """The process is for this test or its class, so what it sets up is lost to the others."""
        self._session = session
        self._collector = collector
        self._cases = cases
        self._keeps_reports = is_watched(session.config)
        self._shared = SharedState(collector.found)
        self._warnings = warned
        self._arguments = arguments
        self._current = _Current()
        self._previous: pytest.Item | None = None
        session.config.pluginmanager.register(self)
        harness.watch_harness(self._on_join, _on_harness_timeout)

    def run(self, order: RunTest) -> None:
        environment.change(order.env)
        current = self._current = _Current()
        before = _seconds_of_programs()
        if item := self._cases.find(order.case):
            self._run_item(item, order)
        else:
            missing = Verdict(
                "failed", "this import of the file has no such test; do its names change from run to run?"
            )
            self._record(self._collector.problem_of(Path(order.case.path)) or missing)
        assert current.verdict is not None
        flush_streams()
        off_gpu = harness.sees_contexts() and _seconds_of_programs() - before < _SECONDS_A_CONTEXT
        current.note(reports=_to_json(current.reports), warnings=self._warnings.take(), off_gpu=off_gpu)
        facts = (tuple(children.children()), harness.devices_with_context(), harness.has_process_group())
        agent.tell(events.Finished(current.verdict, monotonic(), *facts, current.aftermath))
        children.forget_ended()
        self._current = _Current()

    def tear_down(self) -> None:
        self._previous = None
        if error := private.tear_down_fixtures(self._session):
            agent.tell(events.TeardownFailed(failure(error, "in teardown: ")))

    def _run_item(self, item: pytest.Item, order: RunTest) -> None:
        current, cls, name = self._current, getattr(item, "cls", None), self._cases.of(item).name
        notices = [
            f"THIS VERDICT MAY BE FALSE: this torch has no {hook}, where disttest sees each rank's end"
            for hook in harness.missing_hooks(cls)
        ]
        if without_addresses(name) != without_addresses(order.case.name):
            notices.append(f"its parameters differ from import to import, and it ran as {name}")
        current.note(notices=tuple(notices))
        if item is self._previous:
            private.forget_failed_setup(item)
        self._previous = item
        pose_as_pytest([f"{os.path.relpath(item.path)}::{item.nodeid.partition('::')[2]}"], self._arguments)
        agent.tell(Phase("set-up", may_fail=private.is_expected_to_fail(item)))
        following = self._cases.find(order.following) if order.following else None
        try:
            item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        except pytest.exit.Exception as stop:
            current.note(stops_run=f"it called pytest.exit: {stop.msg}")
            self._fail(Verdict("failed", current.aftermath.stops_run))
        except BaseException as error:
            self._fail(failure(error))
        if why := self._session.shouldstop or self._session.shouldfail:
            current.note(stops_run=f"a hook or plugin stopped pytest: {why}")
        if current.verdict is None:
            self._fail(
                Verdict("failed", "pytest ran no part of this test; is --setup-only or a plugin in the way?")
            )
        elif (
            current.without_ranks or harness.class_without_ranks(cls)
        ) and current.verdict.outcome == "passed":
            self._fail(Verdict("failed", _NO_RANKS))

    def _on_join(self, processes: list[Any], strict: bool) -> None:
        self._current.without_ranks = not processes
        children.note_join(processes, strict)
        agent.answer_with(children.snapshot)

    def _record(self, verdict: Verdict) -> Verdict:
        earlier = self._current.verdict
        if earlier and earlier.outcome == verdict.outcome == "failed":
            verdict = replace(earlier, details=clip(f"{earlier.details}\n\n{verdict.details}"))
        elif earlier and _PRECEDENCE.index(verdict.outcome) <= _PRECEDENCE.index(earlier.outcome):
            verdict = earlier
        self._current.verdict = verdict
        return verdict

    def _fail(self, verdict: Verdict) -> None:
        agent.tell(events.Failing(self._record(replace(verdict, time=monotonic()))))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None]:
        if not self.in_fork or fixturedef.scope not in ("session", "package", "module"):
            yield
            return
        before, began = living.held_exclusively() or living.lost_in_a_fork(), monotonic()
        yield
        exclusive = living.held_exclusively()
        what = exclusive or living.lost_in_a_fork()
        if what == before and (seconds := monotonic() - began) > _SLOW_FIXTURE:
            what, exclusive = f"took {seconds:.0f} s", ""
        if what != before and not self._current.aftermath.exclusive:
            shared = f"the {fixturedef.scope} fixture `{fixturedef.argname}` {what}"
            self._current.note(shared=shared, exclusive=bool(exclusive))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        agent.tell(Phase("body"))
        before = self._shared.look(item) if self.in_fork else {}
        yield
        if self.in_fork:
            changed = (name for name, state in self._shared.look(item).items() if before.get(name) != state)
            self._current.note(changed=next(changed, ""))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None]:
        agent.tell(Phase("teardown"))
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None]:
        yield
        self._current.raised = call.excinfo.value if call.excinfo else None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Failing subtests show only here, not in what the protocol returns."""
        if self._previous is None:
            return  # Another process's, shown to the session before it ends.
        current, config = self._current, self._session.config
        error, current.raised = current.raised, None
        is_subtest = hasattr(report, "context")
        if self._keeps_reports and (report.failed or not is_subtest):
            current.reports.append(config.hook.pytest_report_to_serializable(config=config, report=report))
        if report.failed:
            self._on_failure(report, error)
        elif is_subtest:
            pass
        elif report.skipped and hasattr(report, "wasxfail"):
            self._record(Verdict("xfailed", str(report.wasxfail).removeprefix("reason: ")))
        elif report.skipped:
            self._record(Verdict("skipped", skip_reason(report)))
        elif report.passed and report.when == "call":
            self._record(Verdict("passed"))

    def _on_failure(self, report: pytest.TestReport, error: BaseException | None) -> None:
        text = report.longreprtext
        if text.startswith(("[XPASS(strict)]", "Unexpected success")):
            self._record(Verdict("xpassed", text))
            return
        if error is not None:
            debugger.after_failure(error, error.__traceback__)
        crash = getattr(report.longrepr, "reprcrash", None)
        message = crash.message if crash else headline(error) if error else text
        if hasattr(report, "context"):
            text = f"subtest {report.head_line}\n{text}"
        if report.when != "call":
            message = f"in {'set-up' if report.when == 'setup' else 'teardown'}: {message}"
        logs = "".join(f"\n\n{title}:\n{content}" for title, content in report.sections)
        asserted = report.when == "call" and isinstance(error, AssertionError | pytest.fail.Exception)
        self._fail(Verdict("failed", clip(message), clip(text + logs), "assertion" if asserted else "error"))


def _seconds_of_programs() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _on_harness_timeout() -> None:
    """PyTorch's harness is about to end the ranks. The runner takes their stacks, and ends them itself."""
    agent.tell(events.HarnessTimedOut())
    agent.listen()
