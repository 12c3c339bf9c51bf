"""The page of one run."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

from disttest.core.files import write_atomically
from disttest.core.ids import split_variant
from disttest.core.result import Outcome, Result, Run, RunInfo, reported_results
from disttest.core.text import counted
from disttest.report.describe import Fact, error_of, headline
from disttest.report.page import Page, Panel
from disttest.report.page.details import FactList, Locate, result_details, run_facts
from disttest.report.page.table import PageTable, RowGroup, TableCell, TableSide

_OUTCOMES: tuple[Outcome, ...] = ("passed", "flaky", "failed", "xpassed", "not_run", "xfailed", "skipped")


def write_run_html(
    run: Run,
    path: Path,
    baseline: Mapping[str, Sequence[str]] | None = None,
    warnings: Sequence[str] = (),
    locate: Locate = str,
    note: str = "",
) -> None:
    """`baseline` has the ids that a comparison with an earlier run gives each mark; `note` is about it."""
    results, info = reported_results(run), run.info
    marks = {test: mark for mark, tests in (baseline or {}).items() for test in tests}
    table = PageTable("failures", ["owner", "file"], ["new"], ["tolerated", "already broken", "known flaky"])
    ids = [result.id for result in results]
    cells = [table.cells[_cell(result, marks.get(result.id), info, locate)] for result in results]
    for test in sorted(marks.keys() - ids):
        ids.append(test)
        cells.append(table.cells[TableCell("absent", tags=(marks[test],))])
    table.groups += _by_file(ids)
    table.sides.append(TableSide("outcome", cells))

    facts = run_facts(info, info.machine)
    facts += [Fact("took", f"{run.duration:,.0f} s")] if run.duration else []
    notices = [*([] if run.finished else ["The run did not finish."]), *info.warnings, *warnings]
    # Paths given on the command line form a suite of this name, which tells a reader nothing.
    suites = ", ".join(name for name in info.suites if name != "paths")
    title = f"Test report: {suites}".removesuffix(": ")
    title += f", shard {info.shard.index}/{info.shard.count}" if info.shard else ""
    panel = _panel(results, baseline or {})._replace(notes=[note])
    write_atomically(path, Page(title, facts, notices, [panel], table).html())


def _by_file(ids: Iterable[str]) -> Iterator[RowGroup]:
    for start, own in groupby((test.partition("::") for test in ids), key=lambda parts: parts[0]):
        names = [name for _, _, name in own]
        file, _ = split_variant(start)
        # Another runner's test may have neither a file nor a class.
        yield RowGroup(start, names, "", {"file": file} if any(names) or file.endswith(".py") else {})


def _cell(result: Result, mark: str | None, info: RunInfo, locate: Locate) -> TableCell:
    failure = result.failure
    last_message = result.attempts[-1].message if result.attempts else ""
    message = (failure and failure.message) or result.reason or last_message
    kind = failure.kind if failure and failure.kind in ("crash", "timeout") else None
    tags = (mark, kind, result.tolerated and "tolerated", result.warnings and "warning")
    fields = (("owner", result.owner), ("issue", result.issue), ("skiplist entry", result.entry))
    return TableCell(
        status=result.outcome.replace("_", " "),
        is_problem=result.fails_run or result.outcome in ("failed", "flaky"),
        message=message,
        reason=error_of(result) if failure else headline(message),
        tags=tuple(tag for tag in tags if isinstance(tag, str)),
        fields=FactList.of(*fields) if result.outcome != "passed" or result.entry else None,
        details=result_details(result, info, locate),
    )


def _panel(results: Sequence[Result], baseline: Mapping[str, Sequence[str]]) -> Panel:
    counts = Counter(result.outcome for result in results)
    failing = sum(result.fails_run for result in results)
    executed = len(results) - counts["skipped"] - counts["not_run"]
    return Panel(
        label="",
        figure=f"{failing:,} failing" if failing else "Passed" if executed else "Nothing was executed",
        caption=f"of {counted(len(results), 'test')}" if failing else counted(len(results), "test"),
        counts={outcome.replace("_", " "): counts[outcome] for outcome in _OUTCOMES},
        tags={"Against the baseline": {mark: len(tests) for mark, tests in baseline.items()}},
    )
