"""The tests that run in pytest's own process: their deadline, and the verdict of all their processes.

pytest's plugins see a test's reports as they come, until the runner may know more than pytest. From then on
they are held back until the teardown is over, and the runner's verdict is written into them.
"""

import math
import multiprocessing
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import pytest

from disttest.plugin import reports
from disttest.plugin.interrupts import Interrupts
from disttest.plugin.runner import HANG, Runner, is_debugged
from disttest.runner.protocol.current_test import BODY, DEBUGGED, EARLIER, SET_UP, TEARDOWN, CurrentTest
from disttest.runner.protocol.names import MOST_INTERRUPTS
from disttest.runner.system import processes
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

DEFAULT_TIMEOUT = 300.0
_PHASES: dict[int, reports.Phase] = {SET_UP: "setup", BODY: "call", TEARDOWN: "teardown"}
_BETWEEN_TESTS = CurrentTest()
_Call = Callable[[], Any]


@dataclass
class _Try:
    """One run of a test, from its set-up to its verdict. A rerun plugin may make several."""

    item: pytest.Item
    entry: "Entry | None"
    clock: CurrentTest
    made: list[pytest.TestReport] = field(default_factory=list)
    shown: list[pytest.TestReport] = field(default_factory=list)
    is_inside: bool = False
    """Whether a phase is running, where pytest takes an exception for the test's failure."""
    interrupts: int = 0
    interrupted_in: str = ""
    is_judged: bool = False


def _function(item: pytest.Item) -> str:
    return item.nodeid.partition("[")[0]


class Testing:
    def __init__(
        self,
        session: pytest.Session,
        runner: Runner,
        entry_for: Callable[[pytest.Item], "Entry | None"],
        go_on_elsewhere: Callable[[pytest.Item], None],
    ) -> None:
        self._session, self._runner = session, runner
        self._entry_for, self._go_on_elsewhere = entry_for, go_on_elsewhere
        self._limit = math.inf if is_debugged() else runner.timeout or DEFAULT_TIMEOUT
        self._try: _Try | None = None
        self._held: list[tuple[pytest.TestReport, _Call]] = []
        self._is_void = False
        self._seen_before: set[str] = set()
        """What plugins have seen of a void run of this test, and must not see again."""
        self._cold: set[str] = set()
        """The test functions whose ranks must start cold."""
        self._has_begun = False
        self._interrupts = Interrupts(self._on_interrupt, self._give_up)

    def close(self) -> None:
        self._try = None
        self._runner.current_test.write(_BETWEEN_TESTS)
        self._interrupts.close()

    def arounds(self) -> dict[str, AroundHook]:
        return {
            "pytest_runtest_setup": self._around_setup,
            "pytest_runtest_call": lambda call, _: self._in_phase(BODY, call),
            "pytest_runtest_teardown": self._around_teardown,
            "pytest_runtest_makereport": self._around_report,
            "pytest_runtest_logstart": self._around_start,
            "pytest_runtest_logreport": self._around_log,
            "pytest_runtest_logfinish": self._around_finish,
            "pytest_exception_interact": self._around_debugger,
        }

    def run(self, item: pytest.Item, call: _Call) -> Any:
        __tracebackhide__ = True
        if not self._has_begun:
            self._note_earlier_processes()
        if hints.HARNESS[-1] in sys.modules:  # Its tests may start no process, and must not pass then.
            self._runner.connect()
        if (entry := self._entry_for(item)) and entry.action == "skip":
            item.add_marker(pytest.mark.skip(reason=entry.reason), append=False)
        try:
            if _function(item) not in self._cold:
                result = self._run_once(item, entry, call)
                if not self._is_void:
                    return result
                self._cold.add(_function(item))
                tear_down_fixtures(self._session, None)  # They may hold warm processes.
                prepare_to_run_again(item)
            with self._runner.connect().cold_ranks():
                return self._run_once(item, entry, call)
        finally:
            held, self._try, self._held, self._seen_before = self._held, None, [], set()
            self._runner.current_test.write(_BETWEEN_TESTS)
            for report, show in held:  # pytest is stopping. Without a verdict, the test has not passed.
                if not (report.passed and report.when == "call"):
                    show()

    def _run_once(self, item: pytest.Item, entry: "Entry | None", call: _Call) -> Any:
        __tracebackhide__ = True
        self._is_void = False
        self._begin(item, entry)
        result = call()
        self._judge()
        return result

    def _note_earlier_processes(self) -> None:
        self._has_begun = True
        self._runner.reap()
        warm = (each.pid for each in multiprocessing.active_children())
        pids = {*processes.children(os.getpid()), *warm}
        Path(self._runner.folder, EARLIER).write_text(" ".join(map(str, pids)))

    def _begin(self, item: pytest.Item, entry: "Entry | None") -> None:
        self._try = _Try(
            item, entry, CurrentTest(monotonic(), self._limit, SET_UP, is_expected_to_fail(item))
        )
        self._runner.current_test.write(self._try.clock)
        if self._runner.connection:
            self._runner.connection.begin_test()

    def suspend_limit(self) -> None:
        if current := self._try:
            current.clock = current.clock._replace(limit=math.inf)
            self._runner.current_test.write(current.clock)

    def _around_setup(self, call: _Call, arguments: Mapping[str, Any]) -> Any:
        __tracebackhide__ = True
        if self._try and self._try.is_judged and self._try.item is arguments["item"]:
            self._begin(self._try.item, self._try.entry)
        return self._in_phase(SET_UP, call)

    def _around_teardown(self, call: _Call, arguments: Any) -> Any:
        __tracebackhide__ = True
        if self._try and self._try.interrupts:  # The processes of any fixture may have been ended.
            arguments["nextitem"] = None
        return self._in_phase(TEARDOWN, call)

    def _in_phase(self, phase: int, call: _Call) -> Any:
        __tracebackhide__ = True
        if (current := self._try) is None or current.is_judged:
            return call()
        began, limit, _, may_fail = current.clock
        current.clock = CurrentTest(began, limit, phase, may_fail)
        self._runner.current_test.write(current.clock)
        try:
            current.is_inside = True
            return call()
        finally:
            current.is_inside = False

    def _around_report(self, call: _Call, arguments: Mapping[str, Any]) -> Any:
        report = call()
        if (current := self._try) and not current.is_judged:
            current.made.append(report)
            if report.when == "teardown":  # A rerun plugin must find the verdict in the reports.
                self._judge()
        return report

    def _around_start(self, call: _Call, arguments: Mapping[str, Any]) -> Any:
        return [] if "start" in self._seen_before else call()

    def _around_log(self, call: _Call, arguments: Mapping[str, Any]) -> Any:
        current, report = self._try, arguments["report"]
        if self._is_void or (report.when == "setup" and report.passed and "setup" in self._seen_before):
            return []
        if current is None or current.is_judged:
            return call()
        if not any(each is report for each in current.made):
            current.made.append(report)
        if self._held or current.entry or self._needs_runner(current):
            self._held.append((report, call))
            return []
        current.shown.append(report)
        return call()

    def _around_finish(self, call: _Call, arguments: Mapping[str, Any]) -> Any:
        self._judge()
        return [] if self._is_void else call()

    def _around_debugger(self, call: _Call, arguments: Mapping[str, Any]) -> Any:
        """`--pdb` does not stop again in pytest for a rank's failure, or for one that is listed."""
        current = self._try
        if current and (current.entry or os.path.exists(f"{self._runner.folder}/{DEBUGGED}")):
            return []
        return call()

    def _needs_runner(self, current: _Try) -> bool:
        connection = self._runner.connection
        return bool(connection and connection.has_processes()) or current.clock.is_overdue

    def _judge(self) -> None:
        """Write the verdict into the reports that no plugin has seen, and show them. It does so once."""
        if (current := self._try) is None or current.is_judged:
            return
        current.is_judged = True
        self._runner.current_test.write(_BETWEEN_TESTS)
        needs_runner = current.interrupts or self._needs_runner(current)
        if not (needs_runner or self._held or current.entry):
            return
        unseen = [each for each in current.made if not any(each is shown for shown in current.shown)]
        if not unseen:  # A plugin has run the test in a way of its own.
            unseen, hook = [reports.blank_report(current.item, "teardown")], current.item.ihook
            self._held.append((unseen[0], lambda: hook.pytest_runtest_logreport(report=unseen[0])))
        if needs_runner:
            self._ask_runner(current, unseen)
        if not self._is_void:
            reports.apply_entry(unseen, current.entry)
        held, self._held = self._held, []
        for _, show in () if self._is_void else held:
            show()

    def _ask_runner(self, current: _Try, unseen: list[pytest.TestReport]) -> None:
        item = current.item
        answer = self._runner.connect().judge(item, *reports.verdict_of(current.made))
        if not answer.judgements:
            self._session.shouldstop = answer.stops_run
            return reports.set_outcome(unseen, "failed", answer.stops_run)
        (judged,) = answer.judgements
        if current.interrupts:
            private.renew_class_ranks(getattr(item, "cls", None))
        if judged.is_void and _function(item) not in self._cold and current.interrupts < MOST_INTERRUPTS:
            self._is_void = True
            self._seen_before = {"start", *(each.when or "" for each in current.shown)}
            reports.set_outcome(unseen, "passed", "")  # No rerun plugin is to act on it.
        elif judged.outcome:
            reports.set_outcome(
                unseen, judged.outcome, judged.message, judged.details, current.interrupted_in
            )

    def _on_interrupt(self) -> None:
        """The runner has taken the stacks, and is ending the test's processes."""
        __tracebackhide__ = True
        if (current := self._try) is None or current.is_judged:
            return
        self._runner.connect().note_interrupt()
        current.interrupts += 1
        current.interrupted_in = current.interrupted_in or _PHASES[current.clock.phase]
        if current.interrupts == MOST_INTERRUPTS:
            self._give_up()
        if current.is_inside:
            raise pytest.fail.Exception("disttest interrupted it")

    def _give_up(self) -> None:
        """The test will never return. Report it from on top of its frames, and do not come back."""
        if (current := self._try) is None or current.is_judged:
            return
        item, config, when = current.item, self._session.config, _PHASES[current.clock.phase]
        current.is_inside, current.interrupts = False, MOST_INTERRUPTS
        current.interrupted_in = current.interrupted_in or when
        last = [reports.blank_report(item, when, monotonic() - current.clock.began)]
        last += [reports.blank_report(item, "teardown")] if when != "teardown" else []
        last[0].sections += [
            (f"Captured {x} {when}", text) for x, text in private.stop_capturing(config).items() if text
        ]
        if worker := getattr(config, "workerinput", None):  # xdist replaces a worker that dies.
            for judged in self._runner.connect().judge(item, "failed", "", "").judgements:
                Path(self._runner.scratch, HANG + worker["workerid"]).write_text(
                    f"{judged.message}\n{judged.details}", "utf-8"
                )
            os._exit(1)
        for report in last:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        self._try = None
        self._go_on_elsewhere(item)
