"""Running the tests that the runner names, and reporting a verdict for each."""

import os
import signal
from dataclasses import dataclass, field, replace
from os import times as _times
from pathlib import Path
from typing import Any

import pytest

from disttest.core.ids import without_addresses
from disttest.runner.protocol import events
from disttest.runner.protocol.events import Extras, Phase, Verdict
from disttest.runner.protocol.names import INTERRUPT_SIGNAL
from disttest.runner.protocol.requests import CaseId, OpenSession, RunTests
from disttest.runner.system.clock import monotonic
from disttest.runner.worker import coverage, debugger
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat import pytest as private
from disttest.runner.worker.compat import torch as torch_private
from disttest.runner.worker.error_text import captured, clip, failure, headline, is_captured
from disttest.runner.worker.exiting import flush_streams
from disttest.runner.worker.launchers import children, harness, vain_waits
from disttest.runner.worker.pytest import reruns
from disttest.runner.worker.pytest.cases import Cases
from disttest.runner.worker.pytest.collecting import CollectionPlugin, skip_reason
from disttest.runner.worker.pytest.options import mpi_refusal, pose_as_pytest
from disttest.runner.worker.pytest.reports import ReportGate
from disttest.runner.worker.templates import environment

_PRECEDENCE = ("passed", "skipped", "xfailed", "xpassed", "failed")
_NOT_RUN = "pytest ran no part of this test; is a plugin in the way?"
_SECONDS_A_CONTEXT = 0.1  # A program that uses less CPU time has not opened a GPU context.
_PASSED, _BODY, _TEARDOWN = Verdict("passed"), Phase("body"), Phase("teardown")
is_interrupted = False


def allow_interrupt() -> None:
    """Let the runner end the session in mid-test as Ctrl-C does, so that pytest tears down its fixtures."""
    own = os.getpid()

    def interrupt(*_: object) -> None:
        global is_interrupted
        if os.getpid() == own and not is_interrupted:
            is_interrupted = True
            agent.tell(Phase("exit"))
            raise KeyboardInterrupt

    signal.signal(INTERRUPT_SIGNAL, interrupt)


def _raise_if_interrupted() -> None:
    """Raise the interrupt again, in case the test has caught it."""
    if is_interrupted:
        raise KeyboardInterrupt


@dataclass
class _Current:
    """What is known so far of the test that is running."""

    item: pytest.Item | None = None
    verdict: Verdict | None = None
    raised: dict[str, BaseException] = field(default_factory=dict)
    """What each phase has raised in this try."""
    tries: int = 0
    last_report: pytest.TestReport | None = None
    notices: list[str] = field(default_factory=list)
    stops_run: str = ""
    has_delays: bool = False


class Tester:
    """Runs tests on the runner's orders, and sends one `Finished` for each test that it begins."""

    def __init__(
        self,
        session: pytest.Session,
        task: OpenSession,
        collector: CollectionPlugin,
        cases: Cases,
        reports: ReportGate,
    ) -> None:
        self.in_fork = False
        """Whether this is a fork of the session. Its plugins end with it, so they are shown nothing."""
        self._session = session
        self._task = task
        self._collector = collector
        self._cases = cases
        self._reports = reports
        self._current = _Current()
        self._may_change_result, self._reruns = False, 0
        self._ran: set[int] = set()
        self._kept_for: pytest.Item | None = None

    def holds_reports(self) -> bool:
        if self._task.role == "worker" and not self.in_fork:  # A worker's plugins write no report file.
            return False
        return self._may_change_result or self.in_fork or _runner_knows_more()

    def run(self, order: RunTests) -> None:
        # A plugin may have stopped pytest on seeing a report that was held back.
        if why := self._why_stopped():
            return agent.tell(events.Stopped(why))
        environment.change(order.env)
        plain = self._session.config.getoption("assertmode", None) == "plain"
        agent.context = replace(agent.context, plain_asserts=plain, check_rank_exits=order.check_rank_exits)
        self._may_change_result, self._reruns = order.holds_reports, order.reruns
        for case, following in zip(order.cases, (*order.cases[1:], order.following), strict=True):
            if not self._run_case(case, following, is_last=case is order.cases[-1]):
                return

    def _run_case(self, case: CaseId, following: CaseId | None, *, is_last: bool) -> bool:
        """Run and report one test. True where the next may follow without waiting for the runner."""
        current = self._current = _Current(self._cases.find(case))
        children.begin_test()
        harness.begin_test()
        current.has_delays = children.follow_delays()
        self._reports.begin(self)
        began, programs = monotonic(), _seconds_of_programs()
        if current.item:
            self._run_item(current.item, case, self._cases.find(following) if following else None)
        else:
            self._record(self._collector.problem_of(Path(case.path)) or self._cases.why_missing(case))
        _raise_if_interrupted()
        assert current.verdict is not None
        flush_streams()
        self._reports.screen.say()
        last, properties = current.last_report, {}  # type: ignore[var-annotated]
        for name, value in last.user_properties if last else ():
            properties.setdefault(str(name), []).append(str(value))
        devices = torch_private.devices_with_context()
        is_light = _seconds_of_programs() - programs < _SECONDS_A_CONTEXT
        extras = Extras(
            self._reports.end(),
            self._reports.shown if self._reports.held or self._reports.shown < 0 else None,
            captured(last.sections) if last else "",
            properties,
            self._reports.take_warnings(),
            (*current.notices, *vain_waits.ended_early),
            current.stops_run or mpi_refusal(),
            off_gpu=torch_private.sees_contexts() and is_light and not devices,
        )
        is_plain = current.verdict.outcome in ("passed", "skipped", "xfailed") and current.tries < 2
        needs_runner = is_last or extras.stops_run or _runner_knows_more()
        goes_on = is_plain and not needs_runner
        facts = (tuple(children.children()), devices, torch_private.has_process_group())
        now = monotonic()
        agent.tell(events.Finished(current.verdict, now, *facts, extras, now - began, goes_on))
        self._current = _Current()
        return goes_on

    def tear_down(self, following: pytest.Item | None = None) -> Verdict | None:
        """End the fixtures that were kept for a test that has not come. Returns any failure."""
        self._kept_for, error = None, private.tear_down_fixtures(self._session, following)
        return failure(error, "in teardown: ") if error else None

    def _run_item(self, item: pytest.Item, case: CaseId, following: pytest.Item | None) -> None:
        current, cls, name = self._current, getattr(item, "cls", None), self._cases.of(item).name
        current.notices += harness.warnings_for(cls)
        if name != case.name and without_addresses(name) != without_addresses(case.name):
            current.notices.append(f"its parameters differ from import to import, and it ran as {name}")
        if private.is_expected_to_fail(item):
            agent.tell(events.MayFail())
        if self._kept_for not in (None, item) and (failed := self.tear_down(item)):
            agent.tell(events.SessionFailed(failed))
        if id(item) in self._ran:
            private.prepare_to_run_again(item)
        self._ran.add(id(item))
        self._kept_for = following
        reruns.note_attempt(item, self._reruns)
        pose_as_pytest(item.path, item.nodeid, self._task.arguments)
        try:
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        except pytest.exit.Exception as stop:
            current.stops_run = f"it called pytest.exit: {stop.msg}"
            self._fail(Verdict("failed", current.stops_run))
        except BaseException as error:
            _raise_if_interrupted()
            self._fail(failure(error))
            self.tear_down()
        current.stops_run = self._why_stopped() or current.stops_run
        if current.verdict is None:
            self._fail(Verdict("failed", _NOT_RUN))
        elif current.verdict == _PASSED and (why := harness.why_no_body_ran(cls)):
            self._fail(Verdict("failed", why))

    def _why_stopped(self) -> str:
        why = self._session.shouldstop or self._session.shouldfail
        return f"a hook or plugin stopped pytest: {why}" if why else ""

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

    def arounds(self) -> dict[str, private.AroundHook]:
        return {
            "pytest_runtest_setup": self._around_setup,
            "pytest_runtest_call": self._around_call,
            "pytest_runtest_teardown": self._around_teardown,
            "pytest_runtest_makereport": self._around_report,
        }

    def _around_setup(self, call: Any, arguments: Any) -> Any:
        """Notice reruns. A second set-up shows one, however the plugin has hidden the first failure."""
        __tracebackhide__ = True
        current = self._current
        current.tries += 1
        if current.tries > 1:
            error = next((each for each in current.raised.values() if not _is_skip(each)), None)
            if failed := current.verdict if current.verdict and current.verdict.outcome == "failed" else None:
                agent.tell(events.Rerunning(failed))
            elif error:
                agent.tell(events.Rerunning(failure(error)))
            current.verdict, current.raised = None, {}
        coverage.begin_phase(arguments["item"], "setup")
        return call()

    def _around_call(self, call: Any, arguments: Any) -> Any:
        __tracebackhide__ = True
        agent.tell(_BODY)
        if self._current.has_delays and agent.process.is_rank:
            children.start_late()
        coverage.begin_phase(arguments["item"], "run")
        try:
            with coverage.unless_excluded(arguments["item"]):
                return call()
        finally:
            agent.tell(_TEARDOWN)

    def _around_teardown(self, call: Any, arguments: Any) -> Any:
        """Keep the shared fixtures for a failed test that the runner may run again.

        Launched ranks must all tear down alike, whichever has failed.
        """
        __tracebackhide__ = True
        verdict, item = self._current.verdict, arguments["item"]
        may_run_again = (self._may_change_result or _runner_knows_more()) and not agent.process.is_rank
        if verdict and verdict.outcome == "failed" and may_run_again:
            arguments["nextitem"], self._kept_for = item.parent, item
        coverage.begin_phase(item, "teardown")
        return call()

    def _around_report(self, call: Any, arguments: Any) -> Any:
        """Note the error before the hook, where plugins may rerun, and after, when unittest's is known."""
        info, raised = arguments["call"], self._current.raised
        if info.excinfo:
            raised[info.when] = info.excinfo.value
        if info.when == "setup" and info.excinfo:
            agent.tell(_TEARDOWN)
        report = call()
        if self._reruns:
            report.rerun = self._reruns  # pytest-rerunfailures sets the same attribute.
        if info.excinfo:
            raised[info.when] = info.excinfo.value
        return report

    def on_report(self, report: pytest.TestReport) -> None:
        """Update the verdict. Failing subtests show only here, and not in what the protocol returns."""
        is_subtest = hasattr(report, "context")
        if not is_subtest:
            self._current.last_report = report
        if report.failed or str(report.outcome) == "rerun":
            self._on_failure(report, self._current.raised.get(report.when or ""))
        elif is_subtest:
            pass
        elif report.skipped and hasattr(report, "wasxfail"):
            self._record(Verdict("xfailed", str(report.wasxfail).removeprefix("reason: ")))
        elif report.skipped:
            self._record(Verdict("skipped", skip_reason(report)))
        elif report.passed and report.when == "call":
            self._record(_PASSED)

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
        logs = "".join(f"\n\n{title}:\n{log}" for title, log in report.sections if not is_captured(title))
        asserted = report.when == "call" and isinstance(error, AssertionError | pytest.fail.Exception)
        verdict = Verdict("failed", clip(message), clip(text + logs), "assertion" if asserted else "error")
        assert self._current.item is not None
        self._fail(reruns.with_reruns(verdict, self._current.item, error))


def _runner_knows_more() -> bool:
    return children.are_involved() or environment.is_stale


def _is_skip(error: BaseException) -> bool:
    return isinstance(error, pytest.skip.Exception | pytest.xfail.Exception)


def _seconds_of_programs() -> float:
    times = _times()
    return times.children_user + times.children_system
