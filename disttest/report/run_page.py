"""One offline page for a run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from disttest.core.files import write_atomically
from disttest.core.result import Outcome, Result, Run, reported_results
from disttest.core.text import counted
from disttest.report.describe import Fact
from disttest.report.messages import error_of, headline
from disttest.report.page.table import Cell, Panel, Table, run_facts, table_page
from disttest.track.table import as_case, file_of, locate, record_of

_OUTCOMES: tuple[Outcome, ...] = ("passed", "flaky", "failed", "xpassed", "not_run", "xfailed", "skipped")


def write_run_html(
    run: Run, path: Path, baseline: Mapping[str, Sequence[str]] | None = None, warnings: Sequence[str] = ()
) -> None:
    """`baseline` has the ids that a comparison with an earlier run gives each mark."""
    results = reported_results(run)
    marks = {test: mark for mark, tests in (baseline or {}).items() for test in tests}
    table = Table(["outcome"], "failures", (result for result in results if result.failure))
    for result in results:
        cell = _cell(result, marks.get(result.id))
        table.add(file_of(locate(result.id)[0]), result.id, [cell], [table.details_of(result, run.info)])
    present = {result.id for result in results} if marks else set()
    for test in (test for test in marks if test not in present):
        table.add(file_of(locate(test)[0]), test, [Cell("absent", tags=(marks[test],))])

    facts = run_facts(run.info, run.info.machine)
    facts += [Fact("took", f"{run.duration:,.0f} s")] if run.duration else []
    notices = [*([] if run.finished else ["The run did not finish."]), *run.info.warnings, *warnings]
    # Paths given on the command line form a suite of this name, which tells a reader nothing.
    suites = ", ".join(name for name in run.info.suites if name != "paths")
    title = f"Test report: {suites}".removesuffix(": ")
    title += f", shard {run.info.shard.index}/{run.info.shard.count}" if run.info.shard else ""
    write_atomically(path, table_page(title, facts, notices, [_panel(results, baseline or {})], table))


def _cell(result: Result, mark: str | None) -> Cell:
    is_problem = result.fails_run or result.outcome in ("failed", "flaky")
    message = as_case(record_of(result)).message
    kind = result.failure.kind if result.failure else None
    tags = (mark, kind in ("crash", "timeout") and kind, result.tolerated and "tolerated")
    return Cell(
        result.outcome.replace("_", " "),
        is_problem,
        message,
        error_of(result) if result.failure else headline(message),
        tuple(tag for tag in (*tags, result.warnings and "warning") if isinstance(tag, str)),
        result.issue or "",
        result.entry or "",
        result.owner or "",
    )


def _panel(results: Sequence[Result], baseline: Mapping[str, Sequence[str]]) -> Panel:
    counts = Counter(result.outcome for result in results)
    failing = sum(result.fails_run for result in results)
    executed = len(results) - counts["skipped"] - counts["not_run"]
    return Panel(
        label="",
        figure=f"{failing:,} failing" if failing else "Passed" if executed else "Nothing was executed",
        caption=f"of {counted(len(results), 'test')}" if failing else counted(len(results), "test"),
        counts={outcome.replace("_", " "): counts[outcome] for outcome in _OUTCOMES if counts[outcome]},
        tags={"Against the baseline": {mark: len(tests) for mark, tests in baseline.items()}},
    )
