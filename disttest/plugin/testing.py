"""The tests that run in pytest's own process: their deadline, and the verdict of all their processes."""

import math
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from disttest.plugin import reports
from disttest.plugin.held_reports import HeldReports
from disttest.plugin.interrupts import Interrupts
from disttest.plugin.runner import Runner, is_debugged
from disttest.runner.protocol.current_test import BODY, DEBUGGED, SET_UP, TEARDOWN, CurrentTest
from disttest.runner.protocol.names import MOST_INTERRUPTS
from disttest.runner.system.clock import monotonic
from disttest.runner.templates import hints
from disttest.runner.worker.compat import plugin as private
from disttest.runner.worker.compat.pytest import (
    AroundHook,
    is_expected_to_fail,
    prepare_to_run_again,
    tear_down_fixtures,
)

if TYPE_CHECKING:
    from disttest.core.skiplists import Entry
    from disttest.core.suite import Settings

DEFAULT_TIMEOUT = 300.0
_PHASES: dict[int, reports.Phase] = {SET_UP: "setup", BODY: "call", TEARDOWN: "teardown"}
_BETWEEN_TESTS = CurrentTest()
_Call = Callable[[], Any]


@dataclass
class _Test:
    item: pytest.Item
    entry: "Entry | None"
    reports: HeldReports
    limit: float
    check_rank_exits: bool
    is_cold: bool
    began: float = 0.0
    """This and the fields below are those of the present try."""
    phase: int = SET_UP
    is_inside: bool = False
    """Whether a phase is running, where pytest takes an exception for the test's failure."""
    is_judged: bool = False
    interrupts: int = 0
    interrupted_in: str = ""
    is_given_up: bool = False


class Testing:
    """Runs around pytest's hooks. `go_on` gets a test that pytest cannot return from, once it is reported."""

    def __init__(
        self, session: pytest.Session, runner: Runner, go_on: Callable[[pytest.Item], NoReturn]
    ) -> None:
        self.has_interrupted = False
        self._session, self._runner, self._go_on = session, runner, go_on
        self._test: _Test | None = None
        self._cold: set[str] = set()
        """The test functions whose warm run was void."""
        self._interrupts = Interrupts(self._on_interrupt, self._give_up)

    def close(self) -> None:
        self._interrupts.close()

    def arounds(self) -> dict[str, AroundHook]:
        return {
            "pytest_runtest_setup": self._around_setup,
            "pytest_runtest_call": self._around_call,
            "pytest_runtest_teardown": self._around_teardown,
            "pytest_runtest_makereport": self._around_report,
            "pytest_runtest_logstart": self._around_start,
            "pytest_runtest_logreport": self._around_log,
            "pytest_runtest_logfinish": self._around_finish,
            "pytest_exception_interact": self._around_debugger,
        }

    def run(self, item: pytest.Item, call: _Call, entry: "Entry | None", settings: "Settings | None") -> Any:
        """`settings` are those of its mark."""
        __tracebackhide__ = True
        if hints.HARNESS[-1] in sys.modules:  # Its tests may start no process, and must not pass then.
            self._runner.connect()
        if entry and entry.action == "skip":
            item.add_marker(pytest.mark.skip(reason=entry.reason), append=False)
        limit = self._runner.timeout or (settings.timeout if settings else DEFAULT_TIMEOUT)
        checks, function = not settings or settings.check_rank_exits, item.nodeid.partition("[")[0]
        is_cold = function in self._cold or bool(settings and settings.start == "cold")
        test = self._test = _Test(item, entry, HeldReports(item), limit, checks, is_cold)
        try:
            while True:
                self._begin_try(test)
                result = call()
                self._judge()
                if not test.reports.is_void:
                    return result
                self._cold.add(function)
                test.is_cold = True
                test.reports.run_again()
                tear_down_fixtures(self._session, None)  # They may hold warm processes.
                prepare_to_run_again(item)
        except KeyboardInterrupt:
            if self._runner.connection and not test.is_judged:
                self.suspend_limit()
                self._runner.connection.show_interrupted(item)
            raise
        finally:
            self._test = None
            if not test.is_judged:
                self._runner.current_test.write(_BETWEEN_TESTS)
                test.reports.release(is_judged=False)

    def _begin_try(self, test: _Test) -> None:
        test.began, test.is_judged, test.interrupts, test.interrupted_in = monotonic(), False, 0, ""
        test.limit = math.inf if is_debugged() else test.limit
        test.reports.begin_try()
        self._runner.begin_test(is_cold=test.is_cold, checks=test.check_rank_exits)
        self._enter(test, SET_UP)

    def _enter(self, test: _Test, phase: int) -> None:
        test.phase, may_fail = phase, phase == BODY and is_expected_to_fail(test.item)
        self._runner.current_test.write((test.began, test.limit, phase, may_fail, test.check_rank_exits))

    def suspend_limit(self) -> None:
        if (test := self._test) and not test.is_judged:
            test.limit = math.inf
            self._enter(test, test.phase)

    def _around_setup(self, call: _Call, arguments: Mapping[str, Any]) -> Any:
        __tracebackhide__ = True
        if (test := self._test) and test.is_judged and not test.reports.is_void:  # A plugin runs it again.
            self._begin_try(test)
        return self._in_phase(SET_UP, call)

    def _around_call(self, call: _Call, arguments: Mapping[str, Any]) -> Any:
        __tracebackhide__ = True
        return self._in_phase(BODY, call)

    def _around_teardown(self, call: _Call, arguments: Any) -> Any:
        __tracebackhide__ = True
        if (test := self._test) and self._keeps_no_fixture(test):
            arguments["nextitem"] = None
        return self._in_phase(TEARDOWN, call)

    def _keeps_no_fixture(self, test: _Test) -> bool:
        """It has lost processes that a fixture may need, or has a failure that will stop pytest."""
        if test.interrupts or private.has_failed_ranks(getattr(test.item, "cls", None)):
            return True
        most = self._session.config.option.maxfail
        return bool(
            most and test.reports.failures and self._session.testsfailed + test.reports.failures >= most
        )

    def _in_phase(self, phase: int, call: _Call) -> Any:
        __tracebackhide__ = True
        if (test := self._test) is None or test.is_judged:
            return call()
        if phase != test.phase:
            self._enter(test, phase)
        try:
            test.is_inside = True
            return call()
        finally:
            test.is_inside = False

    def _around_report(self, call: _Call, arguments: Mapping[str, Any]) -> Any:
        report = call()
        if (test := self._test) and not test.is_judged:
            test.reports.made.append(report)
            if report.when == "teardown":  # A rerun plugin must find the verdict in the reports.
                self._judge()
        return report

    def _around_start(self, call: _Call, arguments: Mapping[str, Any]) -> Any:
        return self._test.reports.start(call) if self._test else call()

    def _around_log(self, call: _Call, arguments: Mapping[str, Any]) -> Any:
        if (test := self._test) is None:
            return call()
        hold = not test.is_judged and bool(test.entry or self._needs_runner(test))
        return test.reports.log(arguments["report"], call, hold=hold)

    def _around_finish(self, call: _Call, arguments: Mapping[str, Any]) -> Any:
        self._judge()
        return [] if self._test and self._test.reports.is_void else call()

    def _around_debugger(self, call: _Call, arguments: Mapping[str, Any]) -> Any:
        """`--pdb` does not stop again in pytest for a rank's failure, or for one that is listed."""
        is_done = self._test and (self._test.entry or os.path.exists(f"{self._runner.folder}/{DEBUGGED}"))
        return [] if is_done and self._session.config.getoption("usepdb", False) else call()

    def _needs_runner(self, test: _Test) -> bool:
        connection = self._runner.connection
        return (
            bool(connection and connection.needs_verdict(test.item)) or monotonic() >= test.began + test.limit
        )

    def _judge(self) -> None:
        """Write the verdict into the reports that no plugin has seen, and show them, once for each try."""
        if (test := self._test) is None or test.is_judged:
            return
        test.is_judged = True
        self._runner.current_test.write(_BETWEEN_TESTS)
        if (needs_runner := test.interrupts or self._needs_runner(test)) or test.entry:
            unseen = test.reports.unseen()
            if needs_runner:
                self._ask_runner(test, unseen)
            reports.apply_entry(unseen, None if test.reports.is_void else test.entry)
        test.reports.release()

    def _ask_runner(self, test: _Test, unseen: list[pytest.TestReport]) -> None:
        answer = self._runner.connect().judge(test.item, *reports.verdict_of(test.reports.made))
        if not answer.judgements:
            self._session.shouldstop = answer.stops_run
            return reports.set_outcome(unseen, "failed", answer.stops_run)
        (judged,), cls = answer.judgements, getattr(test.item, "cls", None)
        if test.interrupts or private.has_failed_ranks(cls):
            private.renew_class_ranks(cls)
        if judged.is_void and not (test.is_cold or test.is_given_up):
            test.reports.is_void = True
            reports.set_outcome(unseen, "passed", "")  # No rerun plugin is to act on it.
        elif judged.outcome:
            when = test.interrupted_in or "call"
            reports.set_outcome(unseen, judged.outcome, judged.message, judged.details, when)

    def _note_interrupt(self) -> _Test | None:
        if (test := self._test) is None or test.is_judged:
            return None
        self._runner.connect().note_interrupt()
        self.has_interrupted, test.interrupts = True, test.interrupts + 1
        test.interrupted_in = test.interrupted_in or _PHASES[test.phase]
        return test

    def _on_interrupt(self) -> None:
        """The runner has taken the stacks, and is ending the test's processes."""
        __tracebackhide__ = True
        if test := self._note_interrupt():
            if test.interrupts >= MOST_INTERRUPTS or test.is_given_up:
                self._give_up()
            if test.is_inside:
                raise pytest.fail.Exception("disttest interrupted it")

    def _give_up(self) -> None:
        """The test will never return. Finish it on top of its frames, and do not come back.

        If its teardown hangs too, the runner's next signal leads here again.
        """
        if not (test := self._note_interrupt()):
            return
        item, log = test.item, test.item.ihook.pytest_runtest_logreport
        test.is_inside, test.is_given_up = False, True
        error = None
        if test.phase != TEARDOWN:
            log(report=self._report_with_output(test))
            self._enter(test, TEARDOWN)
            error = tear_down_fixtures(self._session, None)
        last = self._report_with_output(test)
        if error:
            reports.set_outcome([last], "failed", f"{type(error).__name__}: {error}")
        if hasattr(item.config, "workerinput"):  # xdist replaces a worker that dies.
            self._runner.die_as_worker(item)
        log(report=last)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        self._test = None
        self._go_on(item)

    def _report_with_output(self, test: _Test) -> pytest.TestReport:
        when = _PHASES[test.phase]
        report = reports.blank_report(
            test.item, when, 0 if test.phase == TEARDOWN else monotonic() - test.began
        )
        output = private.stop_capturing(test.item.config)
        report.sections += [(f"Captured {name} {when}", text) for name, text in output.items() if text]
        return report
