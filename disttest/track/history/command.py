"""The questions that `disttest history` answers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path

import numpy as np

from disttest.core.errors import ExitCode, InputError, NothingSelected
from disttest.core.gc_pause import gc_paused
from disttest.core.git import plain_branch
from disttest.core.patterns import PatternIndex
from disttest.core.project import Project
from disttest.core.text import nearest, suggest
from disttest.report import outline as blocks
from disttest.report.output import deliver, warn
from disttest.report.runs import history_file
from disttest.report.timings import timings_text
from disttest.track.checkout import Checkout
from disttest.track.history import export, outline
from disttest.track.history.changes import changes_since
from disttest.track.history.context import Context
from disttest.track.history.feeds import history_timings
from disttest.track.history.nights import Array
from disttest.track.history.reading import History
from disttest.track.history.states import STATES, States
from disttest.track.history.store import StoredRun, parse_day, stored_runs, with_labels
from disttest.track.history.trend import Trend
from disttest.track.trunk import Trunk

USUAL_REFERENCE = "cuda"

_Chunks = Callable[[], Iterable[str]]


@dataclass
class Question:
    """The flags that the answers share. Owns the part of the history that they choose, and the warnings."""

    project: Project
    open_checkout: Callable[..., Checkout]
    """Called only by the answers that need owners, notes or skiplists."""
    db: Path | None = None
    labels: Sequence[str] = ()
    branch: str | None = None
    until: str | None = None
    areas: Sequence[str] = ()
    gaps: Path | None = None
    top: int = 20
    output_format: str = "terminal"
    output: Path | None = None

    def __post_init__(self) -> None:
        self.path = self.db or history_file(self.project.root)
        self.warnings: list[str] = []

    def choose(self, runs: Sequence[StoredRun]) -> list[StoredRun]:
        runs = with_labels(runs, *self.labels)
        if self.branch:
            branch = plain_branch(self.branch)
            named = {name: plain_branch(name) for run in runs if (name := run.about.origin.branch)}
            if branch not in named.values():
                raise InputError(
                    f"--branch: no run is of {self.branch!r}{suggest(self.branch, sorted(named))}"
                )
            runs = [run for run in runs if named.get(run.about.origin.branch or "", branch) == branch]
            if branch == Trunk(self.project, {run.about.origin for run in runs}).name:
                runs = [run for run in runs if not run.about.origin.pull_request]
        if self.until:
            last = parse_day(self.until, "--until")
            runs = [run for run in runs if run.about.started.date() <= last]
        return runs

    def ordinary(self, runs: Sequence[StoredRun]) -> list[StoredRun]:
        chosen = [run for run in self.choose(runs) if not run.about.lifted and (run.tests or run.about.shard)]
        for label in self.labels or [""]:
            if not any(run.tests and label in ("", run.about.full_label) for run in chosen):
                which = f" of {label}" * bool(label) + f" until {self.until}" * bool(self.until)
                raise NothingSelected(
                    f"the history has no run{which}, apart from any whose skips were lifted"
                )
        return chosen

    @cached_property
    def history(self) -> History:
        return History(self.path, self.ordinary(stored_runs(self.path)))

    @cached_property
    def context(self) -> Context:
        context = Context(self.history.tests, self.open_checkout(self.project, gaps=self.gaps), self.areas)
        self.warnings += context.warnings
        return context

    def answer(self, outlined: Callable[[], Iterable[blocks.Block]] | None, **formats: _Chunks) -> ExitCode:
        if outlined:
            formats["terminal"] = lambda: blocks.terminal(outlined())
            # A comment is read far from the job's stderr.
            formats["markdown"] = lambda: blocks.markdown(
                [*(f"Warning: {w}" for w in self.warnings), *outlined()]
            )
        inputs = filter(None, [self.path, self.gaps])
        deliver(formats[self.output_format](), self.output_format, self.output, inputs)
        warn([*self.warnings, *(self.context.checkout.owners.warnings if "context" in vars(self) else ())])
        return ExitCode.OK


@gc_paused()
def show_tests(question: Question, ids: Sequence[str], wanted: Sequence[str]) -> ExitCode:
    history, context = question.history, question.context
    named = _named(history, ids)
    chosen = []
    for states in history.judge(history.labels, timed=True):
        fits = np.isin(states.state, [at for at, name in enumerate(STATES) if name in wanted or not wanted])
        if "slower" in wanted:
            fits[list(states.slowdowns)] = True
        if (tests := np.flatnonzero(named & fits).tolist()) or not ids:
            chosen.append((states, tests))
    return question.answer(
        lambda: outline.tests_outline(chosen, context, question.top, each=bool(ids or "passing" in wanted)),
        json=lambda: export.tests_json(chosen, context, question.warnings),
        csv=lambda: export.tests_csv(chosen, context),
    )


def _named(history: History, patterns: Sequence[str]) -> Array:
    tests = history.tests
    named = np.full(len(tests), not patterns)
    index, used = PatternIndex(patterns), set()
    files = {
        s.file for s in tests.scopes if any(not s.file or p.may_cover_file(s.file) for p in index.patterns)
    }
    for scope, columns in tests if patterns else ():
        for test in columns if scope.file in files else ():
            if found := index.find(tests.ids[test]):
                named[test] = True
                used.update(found)
    for pattern in (pattern for at, pattern in enumerate(patterns) if at not in used):
        close = nearest(pattern, tests.ids)
        raise NothingSelected(
            f"the history has no test {pattern}" + (f"; did you mean {close}?" if close else "")
        )
    return named


@gc_paused()
def show_changes(question: Question, since: str | None) -> ExitCode:
    day = since and parse_day(since, "--since")
    history, context = question.history, question.context
    day = day or max(part.about.started for part in history.runs).date() - timedelta(outline.WEEK - 1)
    found = [changes_since(states, day) for states in history.judge(history.labels, timed=True)]
    return question.answer(
        lambda: outline.changes_outline(found, context, question.top),
        json=lambda: export.changes_json(found, context, question.warnings),
        csv=lambda: export.changes_csv(found, context),
    )


@gc_paused()
def show_parity(question: Question, since: str | None, ignored: Sequence[str]) -> ExitCode:
    if len(question.labels) < 2:
        raise InputError("give a candidate's label and then the reference's, as in: history parity rocm cuda")
    if question.output_format == "html":
        return show_page(question, since, ignored)
    trends = list(_trends(question, question.history.judge(question.labels), since, ignored))
    return question.answer(
        lambda: outline.parity_outline(trends, question.context, question.top, whole=bool(since)),
        json=lambda: export.parity_json(trends, question.context, question.warnings),
        csv=lambda: export.parity_csv(trends),
    )


def _trends(
    question: Question,
    everyone: Sequence[States],
    since: str | None,
    ignored: Sequence[str],
    *,
    strict: bool = True,
) -> Iterator[Trend]:
    if len({states.label for states in everyone}) < len(everyone):
        raise InputError("a label is given twice; `history changes` compares a label with its own past")
    day = parse_day(since, "--since") if since else None
    keys = [key.strip() for text in ignored for key in text.split(",")]
    *candidates, reference = everyone
    question.warnings += (
        f"{states.label} ran on virtual GPUs, which is no evidence about real ones"
        for states in everyone
        if states.virtual_gpus
    )
    for candidate in candidates:
        trend = Trend(candidate, reference, question.context, day, keys)
        if not trend.points:
            which = f"since {day}" if day else f"of the same tests as one of {reference.label}"
            if strict:
                raise NothingSelected(f"{candidate.label} has no run {which}")
            question.warnings.append(f"{candidate.label} has no run {which}")
            continue
        question.warnings += trend.warnings
        yield trend


@gc_paused()
def show_page(question: Question, since: str | None, ignored: Sequence[str]) -> ExitCode:
    from disttest.track.history.page import history_page

    history, labels = question.history, question.labels
    if not labels and USUAL_REFERENCE in history.labels:
        labels = sorted(history.labels, key=lambda label: label == USUAL_REFERENCE)
    shown = history.judge(labels or history.labels, timed=True)
    trends = list(_trends(question, shown, since, ignored, strict=False)) if len(labels) > 1 else []
    if not labels and len(history.labels) > 1:
        question.warnings.append(
            "there is no parity without a reference; give the labels, and the reference last"
        )
    question.output_format = "html"
    return question.answer(
        None, html=lambda: history_page(history, shown, trends, question.context, question.warnings)
    )


@gc_paused()
def show_flaky(question: Question) -> ExitCode:
    from disttest.track.history import proposals

    history, context = question.history, question.context
    chosen = [(s, proposals.flaky_proposals(s, context)) for s in history.judge(history.labels)]

    return question.answer(
        lambda: outline.proposals_outline(chosen, context, question.top),
        json=lambda: export.tests_json(chosen, context, question.warnings),
        csv=lambda: export.tests_csv(chosen, context),
        skiplist=lambda: [proposals.flaky_skiplist(chosen, context, question.warnings)],
    )


@gc_paused()
def show_timings(question: Question) -> ExitCode:
    text = timings_text(*history_timings(question.path, question.ordinary(stored_runs(question.path))))
    question.output_format = "timings"
    return question.answer(None, timings=lambda: [text])


def show_runs(question: Question) -> ExitCode:
    runs = question.choose(stored_runs(question.path))
    newest = runs[-question.top :]
    title = (
        f"The last {len(newest)} of {len(runs):,} runs" if len(newest) < len(runs) else f"Runs: {len(runs)}"
    )
    return question.answer(
        lambda: outline.runs_outline(newest, title),
        json=lambda: export.runs_json(runs),
        csv=lambda: export.runs_csv(runs),
    )
