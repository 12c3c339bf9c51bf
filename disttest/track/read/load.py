"""Read the runs and JUnit files under some paths as one report."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from disttest.core.dates import parse_time
from disttest.core.environment import Environment, merged
from disttest.core.result import Origin, Run, RunInfo, stand_in
from disttest.core.shards import check_shards
from disttest.hardware.machine import Machine, told_apart
from disttest.report.journal import is_run_folder
from disttest.report.rerun import variables_of
from disttest.track.read.files import FileReader, read_run
from disttest.track.read.junit import Document
from disttest.track.read.merge import merge
from disttest.track.table import (
    STAND_INS,
    Case,
    Table,
    Test,
    as_case,
    count_tests,
    id_of,
    records_in,
    result_of,
)

_SOME_VIRTUAL = "some of the merged runs had virtual GPUs"


@dataclass
class Report:
    """Everything under some paths, as one table. Its length is the number of tests."""

    table: Table = field(default_factory=dict)
    guessed: set[str] = field(default_factory=set)
    """Files that were read off a dotted name, whose root is unknown."""
    runs: list[Run] = field(default_factory=list)
    """The disttest runs among the paths, without their results."""
    files: list[Path] = field(default_factory=list)
    incomplete: list[str] = field(default_factory=list)
    """What is wrong with each file that lacks some of its tests."""
    warnings: list[str] = field(default_factory=list)
    timestamp: str = ""
    """Of the first report that has one, as it was written."""
    environment: Environment = field(default_factory=dict)
    """That of all its runs together."""
    environment_of: Callable[[Test], Environment] | None = None
    """For a report made from a history, in which each test has its own last run."""

    def __len__(self) -> int:
        return count_tests(self.table)

    @property
    def machines(self) -> list[Machine]:
        return list(dict.fromkeys(run.info.machine for run in self.runs if run.info.machine))

    @property
    def machine(self) -> Machine | None:
        """None where it is unknown, or the runs come from different machines."""
        return self.machines[0] if len(self.machines) == 1 else None

    @property
    def has_virtual_gpus(self) -> bool:
        return any(used_virtual_gpus(run.info) for run in self.runs)

    def roots(self) -> list[Path]:
        """The folders from which the ids of disttest's own runs start."""
        infos = (run.info for run in self.runs if run.info.directory)
        return [Path(info.directory, rerun.root) for info in infos for rerun in info.reruns]

    def holes(self) -> list[str]:
        """Why tests may be absent without a trace: incomplete files, and shards that do not add up."""
        return [*self.incomplete, *check_shards([run.info for run in self.runs])]

    def stand_ins(self) -> list[str]:
        """The holes that disttest had already found, and wrote into these reports as errors."""
        return [as_case(record).message for record in self.table.get(STAND_INS, {}).values()]

    def run(self) -> Run:
        finished = not self.incomplete and all(run.finished for run in self.runs)
        duration = max((run.duration for run in self.runs), default=0.0)
        results = tuple(result_of(id_of(test), record) for test, record in records_in(self.table))
        return Run(self.info(), results, duration, finished)

    def whole_run(self) -> Run:
        """The run with an error for each hole, so that its exit code and its JUnit both show them."""
        run = self.run()
        holes = {"incomplete": self.incomplete, "shards": check_shards([each.info for each in self.runs])}
        errors = (stand_in(f"{kind}[{n}]", hole) for kind in holes for n, hole in enumerate(holes[kind], 1))
        return replace(run, results=(*run.results, *errors))

    def info(self) -> RunInfo:
        """The description of one run that stands for all of them. It has only the facts that they share."""
        infos = [run.info for run in self.runs]
        if len(infos) <= 1:
            return infos[0] if infos else RunInfo("", self.timestamp)
        origins = [asdict(info.origin) for info in infos]
        agreed = {key: value for key, value in origins[0].items() if all(o[key] == value for o in origins)}
        if any(origin["pull_request"] for origin in origins):
            agreed["pull_request"] = True
        # As in a resumed run, results from two commits belong to neither.
        is_mixed = any(len({o[key] for o in origins} - {None}) > 1 for key in ("commit", "torch_commit"))
        if is_mixed or any(origin["dirty"] for origin in origins):
            agreed["dirty"] = True
        warnings = [warning for info in infos for warning in info.warnings]
        if self.machine is None and self.has_virtual_gpus:
            warnings.append(_SOME_VIRTUAL)
        return RunInfo(
            id=infos[0].id,
            started=min(info.started for info in infos),
            machine=self.machine,
            suites=tuple(dict.fromkeys(suite for info in infos for suite in info.suites)),
            only_listed=all(info.only_listed for info in infos),
            lift=tuple(dict.fromkeys(pattern for info in infos for pattern in info.lift)),
            surveys=tuple(dict.fromkeys(survey for info in infos for survey in info.surveys)),
            origin=Origin(**agreed),
            selection="+".join(sorted({info.selection for info in infos} - {""})),
            reruns=tuple(dict.fromkeys(rerun for info in infos for rerun in info.reruns)),
            warnings=tuple(dict.fromkeys(warnings)),
            environment=self.environment,
        )


def forgiving_nothing(why: str, environment: Environment) -> Report:
    """A baseline that does not count. It can still tell what has changed."""
    return Report(warnings=[f"every failure is new, since {why}"], environment=environment)


def used_virtual_gpus(info: RunInfo) -> bool:
    """Also where only some of the runs that were merged into it did."""
    return _SOME_VIRTUAL in info.warnings or bool(info.machine and info.machine.virtual_gpus)


def load_run(path: Path) -> Run:
    """A run's folder or journal, or any JUnit file, tree, zip or `.gz`. One with holes is unfinished."""
    return read_run(path) if is_run_folder(path) else read_report([path]).run()


def read_report(paths: Sequence[Path], *, details: bool = True, as_retries: bool = False) -> Report:
    """Without `details` there are no tracebacks and no output, and a passed test is only its duration.

    `as_retries` is the user's word that a test's later results are retries of its earlier ones.
    """
    reader = FileReader(details, as_retries)
    report = report_of(reader.documents(paths), as_retries=as_retries)
    return replace(report, files=reader.files, warnings=reader.warnings + report.warnings)


def report_of(documents: Sequence[Document], *, as_retries: bool) -> Report:
    """Uses up the tables of the documents."""
    # Retries count in the order of time, since CI names its files at random.
    times = {id(document): moment for document in documents if (moment := parse_time(document.timestamp))}
    if len(times) == len(documents):
        documents = sorted(documents, key=lambda document: times[id(document)])
    report = Report(timestamp=next((each.timestamp for each in documents if id(each) in times), ""))
    for document in documents:
        report.guessed |= document.guessed
        report.runs += document.runs
        report.warnings += (f"{document.name}: {warning}" for warning in document.warnings)
        if any(run.info.shard for run in document.runs):
            # A report on one shard says that the others are absent. They may be here now.
            document.tables.get("", {}).get(STAND_INS, {}).pop("shards[1]", None)
        if document.incomplete:
            report.incomplete.append(f"{document.name} {document.incomplete}")
    report.environment = merged(run.info.known_environment for run in report.runs)
    # The merged run has no one job, or no one set of variables, so each failure keeps its own.
    if len({run.info.origin.job_url for run in report.runs}) > 1:
        _note_on_failures(documents, "job_url", lambda info: info.origin.job_url)
    if len({variables_of(run.info.environment) for run in report.runs}) > 1:
        _note_on_failures(documents, "variables", lambda info: variables_of(info.environment))
    if len(report.machines) > 1:
        machines = "; ".join(told_apart(report.machines))
        report.warnings.append(f"runs from different machines were merged: {machines}")
    report.table, doubts = merge(documents, as_retries=as_retries)
    report.warnings += doubts
    return report


def _note_on_failures(documents: Sequence[Document], key: str, value_in: Callable[[RunInfo], Any]) -> None:
    """Fills in that field of each result, unless an earlier merge has."""
    for document in (each for each in documents if len(each.runs) == 1):
        noted = {key: value_in(document.runs[0].info)}
        for tests in document.tables.get("", {}).values():
            for name, record in tests.items():
                if not isinstance(record, Case) or record.outcome in ("passed", "skipped"):
                    continue
                if record.result and getattr(record.result, key) is None:
                    tests[name] = record._replace(result=replace(record.result, **noted))
