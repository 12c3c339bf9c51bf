"""Turn reports and runs into what the store takes: a label, a date and results for each run."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time, timezone
from pathlib import Path

from disttest.core.accelerators import platforms
from disttest.core.errors import InputError
from disttest.core.ids import without_addresses
from disttest.core.machine import Machine
from disttest.core.result import Origin, Run, stand_in
from disttest.report.rerun import public_rerun
from disttest.track.history.records import VIRTUAL, About, NewRun
from disttest.track.read.junit import Document
from disttest.track.read.load import Report, read_documents, report_of
from disttest.track.read.separate import count_repeats, separate_runs, started
from disttest.track.table import Case, Record, Table, locate, table_of
from disttest.track.trunk import overruled

DEFAULT_LABEL = "default"
_STAND_INS, _ = locate(stand_in("any", "").id)


@dataclass(frozen=True)
class Given:
    """What the user says about the runs. It overrules the reports."""

    when: datetime | date | None = None
    origin: Origin = field(default_factory=Origin)
    as_retries: bool = False


def label_of(machine: Machine) -> str:
    """A machine that was only assumed has a history of its own."""
    return machine.name or machine.platform


def is_virtual(machine: Machine | None) -> bool:
    return machine is not None and machine.virtual_gpus


def local_run(run: Run) -> NewRun:
    table = table_of(run.results)
    about = _about(DEFAULT_LABEL, datetime.fromisoformat(run.info.started), Report(table, runs=[run]))
    return NewRun(replace(about, local=True), _lasting(table))


def runs_in(path: Path, label: str, given: Given, warnings: list[str]) -> Iterator[NewRun]:
    """A folder or an archive may hold one run in many files, or many runs."""
    documents, _, passed_over = read_documents([path], details=True, as_retries=given.as_retries)
    warnings += passed_over
    for group in _groups(documents, path, given):
        moment = min(filter(None, map(started, group)), default=None)
        report = report_of(group, as_retries=given.as_retries)
        warnings += report.warnings
        warnings += report.incomplete
        whole = not report.incomplete and not report.stand_ins()
        table = _lasting(report.table)
        if not table and not any(run.info.shard for run in report.runs):
            warnings.append(f"{group[0].name} holds no tests, and was left out")
            continue
        about = _about(_platform_in(group[0].name, path), _when(moment, given.when), report)
        if about.started.year < 1970:
            raise InputError(
                f"{group[0].name} cannot have run on {about.started.date()}; give another --date"
            )
        about = replace(
            about,
            label=label.removesuffix(VIRTUAL) or about.label,
            virtual_gpus=about.virtual_gpus or label.endswith(VIRTUAL),
            origin=overruled(about.origin, given.origin),
            finished=about.finished and whole,
        )
        yield NewRun(about, table, report.guessed)


def _groups(documents: Sequence[Document], path: Path, given: Given) -> list[list[Document]]:
    """Each of disttest's runs is one, since it says what it is. Other reports are told apart by time."""
    foreign = [document for document in documents if not document.runs]
    groups = separate_runs(foreign)
    undated = [document for document in foreign if not started(document)]
    if undated and not given.when and len(groups) != 1:
        remedy = "add it by itself, with --date" if groups else "give --date"
        raise InputError(f"{undated[0].name} has no timestamp, and no date in its path; {remedy}")
    if given.when and len(runs := separate_runs(documents)) > 1 and count_repeats(runs):
        raise InputError(
            f"{path} holds {len(runs):,} runs from different times, and --date can name only one; "
            "leave it out, or add them one by one"
        )
    if undated or (given.when and foreign):
        groups = [foreign]
    return [*groups, *([document] for document in documents if document.runs)]


def _when(reported: datetime | None, given: datetime | date | None) -> datetime:
    """A day alone keeps the report's time of day, which orders the runs of that day."""
    if isinstance(given, datetime):
        return given
    if given is None:
        if reported is None:
            raise InputError("a run does not say when it started; give --date")
        return reported
    return datetime.combine(given, reported.time() if reported else time(), timezone.utc)


def _about(label: str, moment: datetime, report: Report) -> About:
    if not (runs := report.runs):
        return About(label, moment)
    info = report.info()
    return About(
        label_of(info.machine) if info.machine else label,
        moment.astimezone(timezone.utc),
        info.origin,
        virtual_gpus=any(is_virtual(run.info.machine) for run in runs),
        run_id=info.id or None,
        machine=info.machine,
        suites=tuple(sorted(info.suites)),
        # Version 0.1.0 recorded neither a host nor what narrowed a run.
        selection=info.selection if info.selection or info.origin.host else None,
        reruns=tuple(map(public_rerun, info.reruns)),
        shard=info.shard,
        finished=all(run.finished for run in runs),
        lifted=any(run.info.only_listed for run in runs) or _has_lifted(report.table),
    )


def _has_lifted(table: Table) -> bool:
    records = (record for tests in table.values() for record in tests.values())
    return any(isinstance(record, Case) and record.result and record.result.lifted for record in records)


def _platform_in(name: str, path: Path) -> str:
    """`rocm-0105.xml` and `rocm/0105.xml` say that much. Folders further up may be named for anything."""
    words = re.findall(r"[a-z]+", name.removeprefix(str(path.parent.parent)).lower())
    named = set(words).intersection(platforms())
    return named.pop() if len(named) == 1 else DEFAULT_LABEL


def _lasting(table: Table) -> Table:
    """Only real tests, under names that the next run will have too."""
    return {scope: _renamed(tests) for scope, tests in table.items() if tests and scope != _STAND_INS}


def _renamed(tests: dict[str, Record]) -> dict[str, Record]:
    if "0x" not in "".join(tests):
        return tests
    renamed = {}
    seen: Counter[str] = Counter()
    for name, record in tests.items():
        name = without_addresses(name)
        seen[name] += 1
        renamed[name if seen[name] == 1 else f"{name} ({seen[name]})"] = record
    return renamed
