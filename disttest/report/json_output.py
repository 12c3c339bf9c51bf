"""JSON with one test a line: it diffs well, and a million tests need not be in memory at once."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from typing import Any

from disttest.core.environment import readable
from disttest.core.result import Run
from disttest.report.describe import outcome_counts
from disttest.report.rerun import rerun_command

JSON_VERSION = 1
_encode = json.JSONEncoder(check_circular=False).encode


class EncodedItems(list[str]):
    """Items of an iterator that are JSON already."""


def json_document(**fields: object) -> Iterator[str]:
    return chain(_stream({"version": JSON_VERSION, **fields}, ""), ["\n"])


def _stream(value: object, indent: str) -> Iterator[str]:
    """Dicts and lists are laid out; each item of an iterator takes one line."""
    inner = indent + "  "
    if isinstance(value, dict) and any(isinstance(item, dict | list | Iterator) for item in value.values()):
        for position, (key, item) in enumerate(value.items()):
            yield f"{',' if position else '{'}\n{inner}{json.dumps(key)}: "
            yield from _stream(item, inner)
        yield f"\n{indent}}}"
    elif isinstance(value, list | Iterator):
        opening = "["
        for item in value:
            if isinstance(value, list):
                yield f"{opening}\n{inner}"
                yield from _stream(item, inner)
            elif isinstance(item, EncodedItems):
                yield f"{opening}\n{inner}" + f",\n{inner}".join(item)
            else:
                yield f"{opening}\n{inner}{_encode(item)}"
            opening = ","
        yield "[]" if opening == "[" else f"\n{indent}]"
    else:
        yield json.dumps(value)


def run_json(run: Run, baseline: Mapping[str, Any] | None, warnings: Sequence[str]) -> Iterator[str]:
    """What `disttest report --format json` gives."""
    return json_document(
        machine=run.info.machine and run.info.machine.to_json(),
        started=run.info.started or None,
        origin=asdict(run.info.origin),
        environment=readable(run.info.known_environment),
        finished=run.finished,
        duration=run.duration,
        counts=outcome_counts(run),
        tests=_tests(run),
        baseline=baseline,
        warnings=[*run.info.warnings, *warnings],
    )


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
