"""A run's failures set against a baseline."""

from collections.abc import Iterator, Sequence
from typing import Any

from disttest.core.result import Result
from disttest.core.text import counted
from disttest.report.messages import error_of
from disttest.report.outline import Block, Cell, Heading, Name, Section
from disttest.track.parity.baseline import Triage, by_error

GROUP_LIMIT = 20
NAME_LIMIT = 5


def baseline_outline(triage: Triage) -> Iterator[Block]:
    yield Heading(
        f"Against the baseline: {counted(len(triage.new), 'new failure')}, "
        f"{len(triage.broken):,} already broken, {len(triage.flaky):,} known flaky, "
        f"{len(triage.fixed):,} fixed"
    )
    yield _errors("New", triage.new, "red")
    yield _errors("Already broken on the baseline", triage.broken, "yellow")
    yield _errors("Known flaky", triage.flaky, "yellow")
    rows = [(Name(test),) for test in triage.lost[:GROUP_LIMIT]]
    title = f"Ran on the baseline but not here: {counted(len(triage.lost), 'test')}"
    yield Section(title, ("test",), rows, len(triage.lost) - len(rows), "yellow")


def _errors(title: str, results: Sequence[Result], colour: str) -> Section:
    groups = by_error(results)
    rows: list[Sequence[Cell]] = []
    for group in groups[:GROUP_LIMIT]:
        rows.append((len(group), error_of(group[0])))
        rows += (("", Name(f"  {result.id}")) for result in group[:NAME_LIMIT])
        if len(group) > NAME_LIMIT:
            rows.append(("", f"  and {len(group) - NAME_LIMIT:,} more"))
    title = f"{title}: {counted(len(results), 'test')}"
    return Section(title, ("tests", "error"), rows, max(0, len(groups) - GROUP_LIMIT), colour)


def baseline_marks(triage: Triage) -> dict[str, list[str]]:
    """For a run's page: the ids that get each mark."""
    sorts = {"new": triage.new, "already broken": triage.broken, "known flaky": triage.flaky}
    ids = {mark: [result.id for result in results] for mark, results in sorts.items()}
    return {**ids, "fixed": triage.fixed, "ran only on the baseline": triage.lost}


def baseline_json(triage: Triage) -> dict[str, Any]:
    sorts = {"new": triage.new, "already_broken": triage.broken, "known_flaky": triage.flaky}
    return {
        **{name: [result.id for result in results] for name, results in sorts.items()},
        "fixed": triage.fixed,
        "not_run_here": triage.lost,
        "errors": [
            {"sort": name, "error": error_of(group[0]), "tests": [result.id for result in group]}
            for name, results in sorts.items()
            for group in by_error(results)
        ],
    }
