"""Adding runs to the history: `history add`, and the end of `disttest run`."""

import re
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time, timedelta, timezone
from itertools import pairwise
from pathlib import Path

from disttest.core.dates import parse_time
from disttest.core.errors import InputError
from disttest.core.files import split_label
from disttest.core.git import is_same_commit, plain_branch
from disttest.core.ids import without_addresses
from disttest.core.project import Project
from disttest.core.result import Origin, Run
from disttest.core.suite import Suite
from disttest.report.output import warn
from disttest.report.rerun import public_rerun
from disttest.report.runs import history_file, make_folders
from disttest.track.checkout import OpenSource, Returns, SourceFiles
from disttest.track.explain import facts_of, platform_in, platform_of_path
from disttest.track.history.runs import VIRTUAL, About, StoredRun, label_of, parse_day
from disttest.track.history.store import WAIT_SECONDS, Addition, open_store
from disttest.track.read.files import FileReader
from disttest.track.read.junit import Document
from disttest.track.read.load import Report, report_of
from disttest.track.table import STAND_INS, Case, Records, Table, outcome_of, records_in, table_of
from disttest.track.trunk import Trunk, overruled

DEFAULT_LABEL = "default"
RUN_WAIT_SECONDS = 10.0
"""How long the end of a run waits for other writers. Somebody is waiting for its exit code."""


PAUSE = timedelta(hours=6)
"""After so long without a new report, the next one belongs to another run."""
REPEAT = timedelta(hours=1)
"""Tests that passed, and run again this much later, belong to another run and are no retries."""


_DAY = re.compile(r"(?<!\d)(20\d\d)([-_.]?)([01]\d)\2([0-3]\d)(?!\d)")


def record_run(project: Project, open_source: OpenSource, run: Run, suites: Sequence[Suite] = ()) -> None:
    """Adds a run that has just ended. A run never fails because of the history."""
    if not run.results or run.info.machine is None:
        return
    try:
        report = Report(_lasting(table_of(run.results)), runs=[run])
        about = _about(DEFAULT_LABEL, datetime.fromisoformat(run.info.started), report)
        _add(project, open_source, None, replace(about, local=True), report, suites)
    except Exception as error:  # Damage that SQLite does not notice can raise anything.
        warn([f"this run is not in the history: {error}"])


def add_runs(
    project: Project,
    open_source: OpenSource,
    db: Path | None,
    paths: Sequence[str],
    day: str | None,
    as_retries: bool,
    **origin: str | None,
) -> Iterator[tuple[Addition, StoredRun]]:
    """Adds the runs in each `[LABEL=]PATH`, one transaction each. `day` and `origin` overrule the reports."""
    when = None if day is None else (":" in day and parse_time(day)) or parse_day(day, "--date")
    stated = {name: text.strip() for name, text in origin.items() if text and text.strip()}
    for name, text in stated.items():
        if not text.isprintable():
            raise InputError(f"--{name.replace('_', '-')}: {text!r} has a character that cannot be printed")
    given = Origin(
        project.commit(stated["commit"]) if "commit" in stated else None,
        plain_branch(stated["branch"]) if "branch" in stated else None,
        torch_commit=stated.get("torch_commit"),
        job_url=stated.get("job_url"),
    )
    if given.commit and (repository := project.repository()):
        given = replace(given, parents=repository.parents(given.commit))
    named = [(label.strip(), Path(path)) for label, path in map(split_label, paths)]
    for label, path in named:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        if not label.isprintable():
            raise InputError(f"the label {label!r} has a character that cannot be printed")
    for label, path in named:
        for about, report in _runs_in(path, when, as_retries):
            about = replace(
                about,
                label=label.removesuffix(VIRTUAL) or about.label,
                virtual_gpus=about.virtual_gpus or label.endswith(VIRTUAL),
                origin=overruled(about.origin, given),
            )
            yield _add(project, open_source, db, about, report)


def _add(
    project: Project,
    open_source: OpenSource,
    db: Path | None,
    about: About,
    report: Report,
    suites: Sequence[Suite] = (),
) -> tuple[Addition, StoredRun]:
    if db is None:
        make_folders(project.root)
    returns = _early_returns(project, open_source, about, report)
    wait = RUN_WAIT_SECONDS if about.local else WAIT_SECONDS
    with open_store(db or history_file(project.root), "create", wait) as store:
        about = _with_order(about, store.last_added(about.label), project, suites)
        return store.add(about, report.table, report.guessed, returns)


def _early_returns(project: Project, open_source: OpenSource, about: About, report: Report) -> Returns:
    """They are noted now, so that later edits of the tests change no past night."""
    files, commit = SourceFiles(project, open_source, report.roots()), about.origin.commit
    returns = dict(files.early_returns(report.table, facts_of(about.machine, about.label)))
    if returns and commit and not about.local and (repository := project.repository()):
        head = repository.commit_named("HEAD")
        if head and not is_same_commit(head, commit):
            cause = f"{about.label} ran at {commit[:10]}, which is not checked out"
            warn([f"{cause}, so a test that returned early counts as passed"])
            return {}
    return returns


def _with_order(about: About, others: Sequence[About], project: Project, suites: Sequence[Suite]) -> About:
    """Notes where its commit stands among the others, since a reader of the history may lack git."""
    own = about.origin
    trunk = Trunk(project, {other.origin for other in others}, own, suites)
    if not trunk.knows_the_past():
        return about
    later = {other.origin.commit for other in others if trunk.has_overtaken(other.origin, own)}
    late = (other.origin for other in others if other.started >= about.started)
    earlier = {origin.commit for origin in late if trunk.has_overtaken(own, origin)}
    later_commits, earlier_commits = (tuple(sorted(filter(None, each))) for each in (later, earlier))
    return replace(about, later_commits=later_commits, earlier_commits=earlier_commits)


def _runs_in(path: Path, when: datetime | date | None, as_retries: bool) -> Iterator[tuple[About, Report]]:
    """A folder or an archive may hold one run in many files, or many runs."""
    reader = FileReader(details=True, as_retries=as_retries)
    documents = reader.documents([path])
    warn(reader.warnings)
    for group in _groups(documents, path, dated=when is not None):
        name, moment = group[0].name, min(filter(None, map(started, group)), default=None)
        report = report_of(group, as_retries=as_retries)
        warn([*report.warnings, *report.incomplete])
        whole = not report.incomplete and not report.stand_ins()
        report.table = _lasting(report.table)
        if not report.table and not any(run.info.shard for run in report.runs):
            warn([f"{name} holds no tests, and was left out"])
            continue
        label = platform_of_path(path) or platform_in(name.removeprefix(str(path.parent.parent)))
        about = _about(label or DEFAULT_LABEL, _when(moment, when), report)
        if about.started.year < 1970:
            raise InputError(f"{name} cannot have run on {about.started.date()}; give another --date")
        yield replace(about, finished=about.finished and whole), report


def _groups(documents: Sequence[Document], path: Path, *, dated: bool) -> list[list[Document]]:
    """The reports of each run. disttest's say which run they are, and others are told apart by time."""
    foreign = [document for document in documents if not document.runs]
    groups = separate_runs(foreign)
    undated = [document for document in foreign if not started(document)]
    if undated and not dated and len(groups) != 1:
        remedy = "add it by itself, with --date" if groups else "give --date"
        raise InputError(f"{undated[0].name} has no timestamp, and no date in its path; {remedy}")
    if dated and _has_repeats(runs := separate_runs(documents)):
        raise InputError(
            f"{path} holds {len(runs):,} runs from different times, and --date can name only one; "
            "leave it out, or add them one by one"
        )
    if undated or (dated and foreign):
        groups = [foreign]
    return [*groups, *([document] for document in documents if document.runs)]


def _when(reported: datetime | None, given: datetime | date | None) -> datetime:
    """When a run started. A day alone keeps the report's time of day, which orders the runs of that day."""
    if isinstance(moment := given or reported, datetime):
        return moment
    if moment is None:
        raise InputError("a run does not say when it started; give --date")
    return datetime.combine(moment, reported.time() if reported else time(), timezone.utc)


def _about(label: str, moment: datetime, report: Report) -> About:
    if not (runs := report.runs):
        return About(label, moment)
    info, cases = report.info(), (each for _, each in records_in(report.table) if isinstance(each, Case))
    return About(
        label_of(info.machine) if info.machine else label,
        moment.astimezone(timezone.utc),
        info.origin,
        virtual_gpus=report.has_virtual_gpus,
        run_id=info.id or None,
        machine=info.machine,
        suites=tuple(sorted(info.suites)),
        # Version 0.1.0 recorded neither a host nor what narrowed a run.
        selection=info.selection if info.selection or info.origin.host else None,
        reruns=tuple(map(public_rerun, info.reruns)),
        shard=info.shard,
        finished=all(run.finished for run in runs),
        lifted=any(run.info.only_listed for run in runs) or any(c.result and c.result.lifted for c in cases),
        serial=info.serial,
        surveys=info.surveys,
        environment=info.environment,
    )


def _lasting(table: Table) -> Table:
    """Only real tests, under names that the next run will have too."""
    return {scope: _without_addresses(own) for scope, own in table.items() if own and scope != STAND_INS}


def _without_addresses(tests: Records) -> Records:
    if "0x" not in "".join(tests):
        return tests
    renamed = {}
    seen: Counter[str] = Counter()
    for name, record in tests.items():
        name = without_addresses(name)
        seen[name] += 1
        renamed[name if seen[name] == 1 else f"{name} ({seen[name]})"] = record
    return renamed


def started(document: Document) -> datetime | None:
    """Its timestamp, else the last date in its path."""
    if moment := parse_time(document.timestamp):
        return moment
    for year, _, month, day in reversed(_DAY.findall(document.name)):
        with suppress(ValueError):
            return datetime(int(year), int(month), int(day), tzinfo=timezone.utc)
    return None


def separate_runs(documents: Sequence[Document]) -> list[list[Document]]:
    """The dated reports, oldest first, in a group for each run, such as its shards and retries."""
    dated = [(moment, document) for document in documents if (moment := started(document))]
    groups: list[list[Document]] = []
    recent: deque[tuple[datetime, Document]] = deque()
    passed: set[Hashable] = set()
    for moment, document in sorted(dated, key=lambda pair: pair[0]):
        paused = not recent or moment - recent[-1][0] >= PAUSE
        while not paused and recent and moment - recent[0][0] >= REPEAT:
            passed.update(_tests_in([recent.popleft()[1]], only_passed=True))
        if paused or _repeats(document, passed):
            groups.append([])
            recent, passed = deque(), set()
        groups[-1].append(document)
        recent.append((moment, document))
    return groups


def _has_repeats(groups: Iterable[Sequence[Document]]) -> bool:
    """Whether any group runs again what had passed in earlier ones."""
    passed: set[Hashable] = set()
    for earlier, group in pairwise(groups):
        passed.update(_tests_in(earlier, only_passed=True))
        if any(_repeats(document, passed) for document in group):
            return True
    return False


def _tests_in(documents: Iterable[Document], *, only_passed: bool = False) -> Iterator[Hashable]:
    for suite, table in (each for document in documents for each in document.tables.items()):
        for test, record in records_in(table):
            if not only_passed or outcome_of(record) == "passed":
                yield suite, test


def _repeats(document: Document, passed: set[Hashable]) -> bool:
    """Whether half of its tests had passed already."""
    again = [test in passed for test in _tests_in([document])] if passed else []
    return 2 * sum(again) >= len(again) > 0
