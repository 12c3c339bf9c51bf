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
from disttest.core.pattern_index import PatternIndex
from disttest.core.patterns import Pattern
from disttest.core.project import Project
from disttest.core.skiplists.match import SkipIndex
from disttest.core.spelling import nearest, suggest
from disttest.report import outline as blocks
from disttest.report.output import emit, show, warn
from disttest.report.output_files import write_output
from disttest.report.runs import history_file
from disttest.report.timings import timings_text
from disttest.track.gap_notes import gap_notes_of
from disttest.track.history import data, feeds, outline
from disttest.track.history.changes import changes_since
from disttest.track.history.days import parse_day
from disttest.track.history.nights import Array
from disttest.track.history.ownership import Ownership
from disttest.track.history.reading import History
from disttest.track.history.records import StoredRun, only_label, recent
from disttest.track.history.states import STATES
from disttest.track.history.store import open_store
from disttest.track.history.trend import Trend, trend_of
from disttest.track.owners import Owners
from disttest.track.trunk import Trunk

USUAL_REFERENCE = "cuda"

_Chunks = Callable[[], Iterable[str]]


@dataclass
class Question:
    """The flags that the answers share. Owns the part of the history that they choose, and the warnings."""

    project: Project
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
        runs = only_label(runs, self.labels)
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
        return History(self.path, self.ordinary)

    @cached_property
    def ownership(self) -> Ownership:
        project = self.project
        own_areas = []
        for text in self.areas:
            name, _, pattern = text.partition("=")
            if not (name and pattern):
                raise InputError(f"--area {text}: expected NAME=PATTERN, such as FSDP=distributed/fsdp")
            own_areas.append((name, Pattern.parse(pattern)))
        self.warnings += (
            f"--area {name}: its pattern covers no folder, file or class"
            for name, pattern in own_areas
            if not any(pattern.covers(scope.id("")) for scope in self.history.tests.scopes)
        )
        index = SkipIndex(project.skiplists((), ())) if project.own_files("skiplist") else None
        return Ownership(
            self.history.tests,
            Owners(project.root, project.suite_roots()),
            index,
            gap_notes_of(project, self.gaps),
            own_areas,
        )

    def answer(self, outlined: Callable[[], Iterable[blocks.Block]] | None, **formats: _Chunks) -> ExitCode:
        if outlined:
            formats["terminal"] = lambda: blocks.terminal(outlined())
            # A comment is read far from the job's stderr.
            formats["markdown"] = lambda: blocks.markdown(
                [*(f"Warning: {w}" for w in self.warnings), *outlined()]
            )
        chunks, plain = formats[self.output_format](), self.output_format != "terminal"
        if self.output:
            write_output(self.output, self.output_format, chunks, filter(None, [self.path, self.gaps]))
        else:
            (emit if plain else show)(chunks)
        warn([*self.warnings, *(self.ownership.owners.warnings if "ownership" in vars(self) else ())])
        return ExitCode.OK


@gc_paused()
def show_tests(question: Question, ids: Sequence[str], wanted: Sequence[str]) -> ExitCode:
    history, ownership = question.history, question.ownership
    named = _named(history, ids)
    chosen = []
    for states in history.judge(history.labels, timed=True):
        fits = np.isin(states.state, [at for at, name in enumerate(STATES) if name in wanted or not wanted])
        if "slower" in wanted:
            fits[list(states.slowdowns)] = True
        if (tests := np.flatnonzero(named & fits).tolist()) or not ids:
            chosen.append((states, tests))
    return question.answer(
        lambda: outline.tests_outline(chosen, ownership, question.top, each=bool(ids or "passing" in wanted)),
        json=lambda: data.tests_json(chosen, ownership, question.warnings),
        csv=lambda: data.tests_csv(chosen, ownership),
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
    history, ownership = question.history, question.ownership
    day = day or max(part.about.started for part in history.parts).date() - timedelta(outline.WEEK - 1)
    found = [changes_since(states, day) for states in history.judge(history.labels, timed=True)]
    return question.answer(
        lambda: outline.changes_outline(found, ownership, question.top),
        json=lambda: data.changes_json(found, ownership, question.warnings),
        csv=lambda: data.changes_csv(found, ownership),
    )


@gc_paused()
def show_parity(question: Question, since: str | None, ignored: Sequence[str]) -> ExitCode:
    if len(question.labels) < 2:
        raise InputError("give a candidate's label and then the reference's, as in: history parity rocm cuda")
    if question.output_format == "html":
        return show_page(question, since, ignored)
    trends = list(_trends(question, question.labels, since, ignored))
    return question.answer(
        lambda: outline.parity_outline(trends, question.ownership, question.top, whole=bool(since)),
        json=lambda: data.parity_json(trends, question.ownership, question.warnings),
        csv=lambda: data.parity_csv(trends),
    )


def _trends(
    question: Question,
    labels: Sequence[str],
    since: str | None,
    ignored: Sequence[str],
    *,
    strict: bool = True,
) -> Iterator[Trend]:
    if len(set(labels)) < len(labels):
        raise InputError("a label is given twice; `history changes` compares a label with its own past")
    day = parse_day(since, "--since") if since else None
    keys = [key.strip() for text in ignored for key in text.split(",")]
    *candidates, reference = everyone = question.history.judge(labels)
    question.warnings += (
        f"{states.label} ran on virtual GPUs, which is no evidence about real ones"
        for states in everyone
        if states.nights[0].parts[0].about.virtual_gpus
    )
    for candidate in candidates:
        trend = trend_of(candidate, reference, question.ownership, day, keys)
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
    trends = list(_trends(question, labels, since, ignored, strict=False)) if len(labels) > 1 else []
    if not labels and len(history.labels) > 1:
        question.warnings.append(
            "there is no parity without a reference; give the labels, and the reference last"
        )
    question.output_format = "html"
    return question.answer(
        None, html=lambda: history_page(history, shown, trends, question.ownership, question.warnings)
    )


@gc_paused()
def show_flaky(question: Question) -> ExitCode:
    history, ownership = question.history, question.ownership
    chosen = [(s, feeds.flaky_proposals(s, ownership)) for s in history.judge(history.labels)]

    def skiplist() -> Iterator[str]:
        from disttest.core.skiplists.write import format_skiplist

        entries = []
        for states, tests in chosen:
            own = list(feeds.flaky_entries(states, tests, ownership))
            if left := len(tests) - sum(len(entry["tests"]) for entry in own):
                question.warnings.append(
                    f"{states.label}: left out {left:,} of the tests, which name no file"
                )
            if own and not own[0]["when"].get("platform"):
                question.warnings.append(
                    f"the platform of {states.label} is unknown, so its entries apply everywhere"
                )
            entries += own
        yield format_skiplist(entries)

    return question.answer(
        lambda: outline.proposals_outline(chosen, ownership, question.top),
        json=lambda: data.tests_json(chosen, ownership, question.warnings),
        csv=lambda: data.tests_csv(chosen, ownership),
        skiplist=skiplist,
    )


@gc_paused()
def show_timings(question: Question) -> ExitCode:
    history = History(
        question.path, lambda runs: recent(question.ordinary(runs)), older_commits=True, few_tests=True
    )
    text = timings_text(*(feeds.timings_from(history, virtual=virtual) for virtual in (False, True)))
    question.output_format = "timings"
    return question.answer(None, timings=lambda: [text])


def show_runs(question: Question) -> ExitCode:
    with open_store(question.path) as store, store.reading():
        runs = question.choose(store.runs())
    newest = runs[-question.top :]
    title = (
        f"The last {len(newest)} of {len(runs):,} runs" if len(newest) < len(runs) else f"Runs: {len(runs)}"
    )
    return question.answer(
        lambda: outline.runs_outline(newest, title),
        json=lambda: data.runs_json(runs),
        csv=lambda: data.runs_csv(runs),
    )
