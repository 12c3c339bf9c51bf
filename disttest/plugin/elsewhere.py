"""Tests that run in sessions of the runner, as those with our mark do. pytest is shown their reports."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from itertools import islice, takewhile
from typing import TYPE_CHECKING

import pytest

from disttest.plugin import reports
from disttest.plugin.runner import Runner
from disttest.runner.protocol.events import Item, RunElsewhere
from disttest.runner.protocol.names import RUN_VARIABLE, SHARING_MARKS
from disttest.runner.protocol.requests import ConfigureWorker, Judgement
from disttest.runner.worker import coverage, fixtures
from disttest.runner.worker.compat.pytest import base_of_temporary_folders, tear_down_fixtures
from disttest.runner.worker.error_text import failure
from disttest.runner.worker.pytest import xdist
from disttest.runner.worker.pytest.cases import Cases
from disttest.runner.worker.pytest.items import describe
from disttest.runner.worker.pytest.reports import reports_in, show_warnings

if TYPE_CHECKING:
    from disttest.core.skiplists import Entry

_Test = Callable[[pytest.Item], bool]


def _has_fresh_ranks(item: Item) -> bool:
    """Whether it surely shares no process with the next test. Otherwise the runner decides that."""
    is_usual = item.settings is not None and item.settings.keys().isdisjoint(("launch", "isolation"))
    return is_usual and not item.shares_ranks and SHARING_MARKS.isdisjoint(item.marks)


class Elsewhere:
    def __init__(
        self, session: pytest.Session, runner: Runner, entry_for: Callable[[pytest.Item], "Entry | None"]
    ) -> None:
        self._session, self._runner, self._entry_for = session, runner, entry_for
        self._cases = Cases(session.items)
        self._places = {item: place for place, item in enumerate(session.items)}
        self._judged: dict[pytest.Item, Judgement] = {}
        """The tests that have run together with an earlier one."""
        self._is_worker = hasattr(session.config, "workerinput")
        self._worker_input = self._configure_workers()
        self._asked = 0

    def _configure_workers(self) -> dict[str, object]:
        config = self._session.config
        if self._is_worker:
            return dict(config.workerinput)  # type: ignore[attr-defined]
        dist = getattr(config.option, "dist", "no")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(RUN_VARIABLE, os.path.basename(self._runner.scratch))
            packed = xdist.Controller(config).configure(ConfigureWorker("gw0", 1))
        config.option.dist = dist
        return dict(xdist.unpack(packed)["workerinput"])

    def run(self, item: pytest.Item, following: pytest.Item | None, runs_elsewhere: _Test) -> None:
        hook, entry = item.ihook, self._entry_for(item)
        hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        if entry and entry.action == "skip":
            judged = Judgement("skipped", entry.reason)
        else:
            judged = self._judged.pop(item) if item in self._judged else self._ask(item, runs_elsewhere)
        record = json.loads(judged.reports or '{"reports": [], "warnings": []}')
        made = reports_in(record, item.config)
        if not any(each.when == "teardown" for each in made):
            made = [reports.blank_report(item, when) for when in ("setup", "call", "teardown")]
            made[1].duration = judged.seconds
        self._show_retries(item, judged)
        if judged.outcome:
            reports.set_outcome(made, judged.outcome, judged.message, judged.details)
        # pytest may have kept fixtures for this test, which the next must not find.
        if error := tear_down_fixtures(self._session, following):
            reports.set_outcome(
                made, "failed", (failed := failure(error)).message, failed.details, "teardown"
            )
        reports.apply_entry(made, entry)
        for report in made:
            report.nodeid, report.location = item.nodeid, item.location
            if report.when != "setup":
                report.sections += [
                    (f"Captured stdout of {who}", text) for who, text in judged.outputs.items()
                ]
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        show_warnings(record, item.config)

    def _show_retries(self, item: pytest.Item, judged: Judgement) -> None:
        """The runner has retried the test in the place of any rerun plugin, which must still hear of it."""
        if not judged.retried:
            return
        if not item.config.pluginmanager.hasplugin("rerunfailures"):
            return self._runner.connect().warn(
                item, f"it was retried after this failure: {judged.retried[0]}"
            )
        vars(item)["execution_count"] = len(judged.retried) + 1
        for number, message in enumerate(judged.retried):
            reports.set_outcome([report := reports.blank_report(item, "call")], "failed", message)
            vars(report).update(outcome="rerun", rerun=number)
            item.ihook.pytest_runtest_logreport(report=report)

    def _ask(self, item: pytest.Item, runs_elsewhere: _Test) -> Judgement:
        def goes_with(other: pytest.Item) -> bool:
            entry = self._entry_for(other)
            return (
                other.path == item.path and runs_elsewhere(other) and not (entry and entry.action == "skip")
            )

        # An xdist worker does not know which tests will be its own.
        goes_alone = self._is_worker or _has_fresh_ranks(self._describe(item))
        later = () if goes_alone else islice(self._session.items, self._places[item] + 1, None)
        items, config = [item, *takewhile(goes_with, later)], item.config
        if fixtures.settings_of(item).get("launch") == "self":  # Under pytest it would have these fixtures.
            tear_down_fixtures(self._session, None)
        self._asked += 1
        base = base_of_temporary_folders(config)  # Each session empties its own.
        given = {"workerinput": self._worker_input, "basetemp": base and f"{base}/ranks-{self._asked}"}
        question = RunElsewhere(
            tuple(map(self._describe, items)),
            config.invocation_params.args,
            self._runner.sys_path,
            xdist.pack(given),
            {name: value for name, value in os.environ.items() if name.startswith("PYTEST_XDIST_")},
            max(1, most - self._session.testsfailed) if (most := config.option.maxfail) else 0,
        )
        answer = self._runner.connect().ask(question, item)
        self._judged.update(zip(items, answer.judgements, strict=False))
        if answer.stops_run:
            self._session.shouldstop = answer.stops_run
        data, plugin = f"{self._runner.folder}/coverage", config.pluginmanager.get_plugin(coverage.PLUGIN)
        if plugin and os.path.isdir(data):
            coverage.give_to_plugin(plugin, data)
        return self._judged.pop(item, Judgement("failed", answer.stops_run))

    def _describe(self, item: pytest.Item) -> Item:
        case = self._cases.of(item)
        return describe(item, replace(case, name=xdist.without_group(item, case.name)), definitions=False)
