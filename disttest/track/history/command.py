"""The questions that `disttest history` answers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path

import numpy as np

from disttest.core.errors import ExitCode, InputError, NothingSelected
from disttest.core.git import plain_branch
from disttest.core.patterns import PatternIndex
from disttest.core.project import Project
from disttest.core.skiplists import format_skiplist
from disttest.core.text import nearest, suggest
from disttest.report.outline import Block, as_text
from disttest.report.output import deliver, warn
from disttest.report.runs import history_file
from disttest.report.timings import timings_text
from disttest.track.checkout import Checkout
from disttest.track.history import export, outline
from disttest.track.history.changes import changes_since
from disttest.track.history.context import HistoryContext
from disttest.track.history.feeds import history_timings
from disttest.track.history.nights import Array
from disttest.track.history.reading import History
from disttest.track.history.runs import VIRTUAL, StoredRun, parse_day, with_labels
from disttest.track.history.states import STATES, States
from disttest.track.history.store import stored_runs
from disttest.track.history.trend import Trend
from disttest.track.join import variant_keys
from disttest.track.trunk import Trunk

USUAL_REFERENCE = "cuda"


@dataclass
class Question:
    """The flags of a question, and a method for each answer. It owns the runs that they choose."""

    project: Project
    open_checkout: Callable[..., Checkout]
    """Called only by the answers that need owners, notes or skiplists."""
    db: Path | None = None
    labels: Sequence[str] = ()
    branch: str | None = None
    since: str | None = None
    until: str | None = None
    areas: Sequence[str] = ()
    ignore_variant: Sequence[str] = ()
    gaps: Path | None = None
    top: int = 20
    output_format: str = "terminal"
    output: Path | None = None

    def __post_init__(self) -> None:
        self.path = self.db or history_file(self.project.root)
        self.first_day = parse_day(self.since, "--since") if self.since else None
        self.warnings: list[str] = []

    def tests(self, ids: Sequence[str], wanted: Sequence[str]) -> ExitCode:
        history, context = self._history, self._context
        named, chosen = named_tests(history, ids), []
        for states in history.judge(history.labels, timed=True):
            fits = np.isin(states.state, [at for at, name in enumerate(STATES) if name in (wanted or STATES)])
            if "slower" in wanted:
                fits[list(states.slowdowns)] = True
            if (tests := np.flatnonzero(named & fits).tolist()) or not ids:
                chosen.append((states, tests))
        return self._answer(
            outline.tests_outline(chosen, context, self.top, each=bool(ids or "passing" in wanted)),
            json=export.tests_json(chosen, context, self.warnings),
            csv=export.tests_csv(chosen, context),
        )

    def changes(self) -> ExitCode:
        history, context = self._history, self._context
        last = max(run.about.started for run in history.runs).date()
        day = self.first_day or last - timedelta(outline.WEEK - 1)
        found = [changes_since(states, day) for states in history.judge(history.labels, timed=True)]
        return self._answer(
            outline.changes_outline(found, context, self.top),
            json=export.changes_json(found, context, self.warnings),
            csv=export.changes_csv(found, context),
        )

    def parity(self) -> ExitCode:
        if len(self.labels) < 2:
            raise InputError("give a candidate and then the reference, as in: history parity rocm cuda")
        if self.output_format == "html":
            return self.page()
        trends = list(self._trends(self._history.judge(self.labels)))
        return self._answer(
            outline.parity_outline(trends, self._context, self.top, whole=bool(self.since)),
            json=export.parity_json(trends, self._context, self.warnings),
            csv=export.parity_csv(trends),
        )

    def page(self) -> ExitCode:
        from disttest.track.history.page import history_page

        history, labels = self._history, self.labels
        if not labels and USUAL_REFERENCE in history.labels:
            labels = sorted(history.labels, key=lambda label: label == USUAL_REFERENCE)
        shown = history.judge(labels or history.labels, timed=True)
        trends = list(self._trends(shown)) if len(labels) > 1 else []
        if not labels and len(history.labels) > 1:
            self.warnings.append("there is no parity without a reference; give the labels, and name it last")
        return self._answer(html=history_page(history, shown, trends, self._context, self.warnings))

    def flaky(self) -> ExitCode:
        history, context = self._history, self._context
        chosen = [(states, context.unlisted_flaky(states)) for states in history.judge(history.labels)]
        if self.output_format == "skiplist":
            entries = [entry for each in chosen for entry in export.flaky_entries(*each, context)]
            return self._answer(skiplist=[format_skiplist(entries)])
        return self._answer(
            outline.proposals_outline(chosen, context, self.top),
            json=export.tests_json(chosen, context, self.warnings),
            csv=export.tests_csv(chosen, context),
        )

    def timings(self) -> ExitCode:
        return self._answer(timings=[timings_text(*history_timings(self.path, self._ordinary_runs()))])

    def runs(self) -> ExitCode:
        runs = self._chosen_runs()
        title = f"The last {self.top} of {len(runs):,} runs" if self.top < len(runs) else f"Runs: {len(runs)}"
        blocks = outline.runs_outline(runs[-self.top :], title)
        return self._answer(blocks, json=export.runs_json(runs), csv=export.runs_csv(runs))

    def _answer(self, blocks: Iterable[Block] = (), **formats: Iterable[str]) -> ExitCode:
        """All formats are generators, so only the chosen one does any work."""
        chosen = self.output_format
        chunks = formats[chosen] if chosen in formats else as_text(blocks, chosen, self.warnings)
        deliver(chunks, chosen, self.output, filter(None, [self.path, self.gaps]))
        warn([*self.warnings, *(self._context.checkout.owners.warnings if "_context" in vars(self) else ())])
        return ExitCode.OK

    def _chosen_runs(self) -> list[StoredRun]:
        runs = with_labels(stored_runs(self.path), *self.labels)
        if self.branch:
            branch = plain_branch(self.branch)
            named = {name: plain_branch(name) for run in runs if (name := run.about.origin.branch)}
            if branch not in named.values():
                raise InputError(f"--branch: no run is of {self.branch!r}{suggest(branch, sorted(named))}")
            runs = [run for run in runs if named.get(run.about.origin.branch or "", branch) == branch]
            if branch == Trunk(self.project, {run.about.origin for run in runs}).name:
                runs = [run for run in runs if not run.about.origin.pull_request]
        if self.until:
            last = parse_day(self.until, "--until")
            runs = [run for run in runs if run.about.started.date() <= last]
        return runs

    def _ordinary_runs(self) -> list[StoredRun]:
        chosen = [r for r in self._chosen_runs() if not r.about.lifted and (r.tests or r.about.shard)]
        for label in self.labels or [""]:
            if not any(run.tests and label in ("", run.about.full_label) for run in chosen):
                which = f"run of {label}" if label else "run"
                which += f" until {self.until}" if self.until else ""
                raise NothingSelected(f"the history has no {which}, apart from any whose skips were lifted")
        return chosen

    @cached_property
    def _history(self) -> History:
        return History(self.path, self._ordinary_runs(), self.project.repository())

    @cached_property
    def _context(self) -> HistoryContext:
        context = HistoryContext(
            self._history.tests, self.open_checkout(self.project, gaps=self.gaps), self.areas
        )
        self.warnings += context.warnings
        return context

    def _trends(self, everyone: Sequence[States]) -> Iterator[Trend]:
        """A candidate without a trend is an error, but for the page, which has more to show."""
        if len({states.label for states in everyone}) < len(everyone):
            raise InputError("a label is given twice; `history changes` compares a label with its own past")
        *candidates, reference = everyone
        ignored = variant_keys(self.ignore_variant)
        for label in (states.label for states in everyone if states.label.endswith(VIRTUAL)):
            self.warnings.append(f"{label} ran on virtual GPUs, which is no evidence about real ones")
        which = f"since {self.first_day}" if self.since else f"of the same tests as one of {reference.label}"
        for candidate in candidates:
            trend = Trend(candidate, reference, self._context, self.first_day, ignored)
            if trend.points:
                self.warnings += trend.warnings
                yield trend
            elif self.output_format == "html":
                self.warnings.append(f"{candidate.label} has no run {which}")
            else:
                raise NothingSelected(f"{candidate.label} has no run {which}")


def named_tests(history: History, patterns: Sequence[str]) -> Array:
    """For each test, whether a pattern covers it. Without patterns, all are named."""
    tests, index, used = history.tests, PatternIndex(patterns), set()
    named = np.full(len(tests), not patterns)
    for scope, columns in tests:
        if any(not scope.file or pattern.may_cover_file(scope.file) for pattern in index.patterns):
            for test in columns:
                used.update(found := index.find(tests.ids[test]))
                named[test] = bool(found)
    for pattern in (pattern for at, pattern in enumerate(patterns) if at not in used):
        hint = f"; did you mean {close}?" if (close := nearest(pattern, tests.ids)) else ""
        raise NothingSelected(f"the history has no test {pattern}{hint}")
    return named
