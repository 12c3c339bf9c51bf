"""The timings file: how long each test takes, for balancing shards.

    {"timings": 1, "seconds": {"test_x.py::test_a": 1.25}}

A bare mapping of ids to seconds, as pytest-split writes, is read too.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from disttest.model.errors import InputError
from disttest.model.result import Result, Run
from disttest.support.files import write_atomically
from disttest.support.textfile import read_text

FORMAT_VERSION = 1
MAX_SECONDS = 10**7
_REMEDY = "write one with `disttest report RUN --timings FILE`"


def read_timings(path: Path) -> dict[str, float]:
    try:
        data = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not a timings file ({error.msg}); {_REMEDY}") from None
    except (RecursionError, ValueError):
        data = None
    if isinstance(data, dict) and "timings" in data:
        if data["timings"] != FORMAT_VERSION:
            later = isinstance(data["timings"], int) and data["timings"] > FORMAT_VERSION
            raise InputError(
                f"{path} has timings format {json.dumps(data['timings'])[:40]}, and this disttest reads "
                f"{FORMAT_VERSION}; {'upgrade disttest' if later else _REMEDY}"
            )
        data = data.get("seconds")
    if not isinstance(data, dict):
        raise InputError(f"{path}: not a timings file (it does not map test ids to seconds); {_REMEDY}")
    for test_id, seconds in data.items():
        if type(seconds) not in (int, float) or not 0 <= seconds <= MAX_SECONDS:
            raise InputError(
                f"{path}: the time of {test_id!r} is {json.dumps(seconds)[:40]}; "
                f"expected a number of seconds from 0 to {MAX_SECONDS}, without quotes"
            )
    return {test_id: float(seconds) for test_id, seconds in data.items()}


def write_timings(path: Path, results: Iterable[Result], kept: Mapping[str, float] | None = None) -> None:
    """One test a line, sorted, so that a committed file diffs well."""
    seconds = dict(sorted({**(kept or {}), **timings_of(results)}.items()))
    write_atomically(path, json.dumps({"timings": FORMAT_VERSION, "seconds": seconds}, indent=1) + "\n")


def renew_timings(path: Path, run: Run) -> None:
    """A lost shard or an interrupted run must not cost the times of the tests that it did not reach."""
    kept = {}
    is_whole = run.finished and run.results and all(each.outcome != "not_run" for each in run.results)
    if not is_whole and path.is_file():
        with suppress(InputError):
            kept = read_timings(path)
    write_timings(path, run.results, kept)


def timings_of(results: Iterable[Result]) -> dict[str, float]:
    """What one execution of each test costs. Where it ran on several machines, the slowest counts."""
    seconds: dict[str, float] = {}
    for result in results:
        if result.outcome == "not_run":
            continue
        # A retry is not planned for, nor is the time-out that caused it.
        attempts = [attempt for attempt in result.attempts if attempt.outcome == "passed"] or result.attempts
        duration = round(attempts[0].duration, 3) if attempts else 0.0
        seconds[result.id] = max(min(duration, MAX_SECONDS), seconds.get(result.id, 0.0))
    return dict(sorted(seconds.items()))
