"""Reports as JSON, with one test a line."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, get_args

from disttest.core.result import Outcome, Run
from disttest.report.rerun import rerun_command

JSON_VERSION = 1
_encode = json.JSONEncoder(check_circular=False).encode


def stream_json(value: object, indent: str = "") -> Iterator[str]:
    """Dicts and lists are laid out; each item of an iterator takes one line."""
    inner = indent + "  "
    if isinstance(value, dict) and any(isinstance(item, dict | list | Iterator) for item in value.values()):
        for position, (key, item) in enumerate(value.items()):
            yield f"{',' if position else '{'}\n{inner}{json.dumps(key)}: "
            yield from stream_json(item, inner)
        yield f"\n{indent}}}"
    elif isinstance(value, list | Iterator):
        opening = "["
        for item in value:
            if isinstance(value, list):
                yield f"{opening}\n{inner}"
                yield from stream_json(item, inner)
            else:
                yield f"{opening}\n{inner}{_encode(item)}"
            opening = ","
        yield "[]" if opening == "[" else f"\n{indent}]"
    else:
        yield json.dumps(value)
    if not indent:
        yield "\n"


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
