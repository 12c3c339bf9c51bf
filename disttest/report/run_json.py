"""A run as `disttest report --format json` gives it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, get_args

from disttest.core.result import Outcome, Run
from disttest.report.rerun import rerun_command

JSON_VERSION = 1


def run_json(run: Run, baseline: Mapping[str, Any] | None, warnings: Sequence[str]) -> dict[str, Any]:
    counts = Counter(result.outcome for result in run.results)
    return {
        "version": JSON_VERSION,
        "machine": run.info.machine and run.info.machine.to_json(),
        "started": run.info.started or None,
        "origin": asdict(run.info.origin),
        "finished": run.finished,
        "duration": run.duration,
        "counts": {outcome: counts[outcome] for outcome in get_args(Outcome)},
        "tests": _tests(run),
        "baseline": baseline,
        "warnings": [*run.info.warnings, *warnings],
    }


def _tests(run: Run) -> Iterator[dict[str, Any]]:
    for result in run.results:
        failure = result.failure
        yield {
            **asdict(result),
            "kind": failure and failure.kind,
            "message": failure.message if failure else "",
            "duration": result.duration,
            "fails_run": result.fails_run,
            "rerun": (failure and rerun_command(run.info, result)) or None,
        }
