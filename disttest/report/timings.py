"""The timings file: how long each test takes, for balancing shards.

    {"timings": 1, "seconds": {"test_x.py::test_a": 1.25}}

Times on virtual GPUs stand apart, under `virtual_seconds`.

Also read are pytest-split's bare mapping of ids to seconds, its older list of pairs, and PyTorch's
test-times.json, which has a time for each file: {job: {config: {"distributed/test_x": 12.5}}}.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from disttest.core.errors import InputError
from disttest.core.files import read_text, write_atomically
from disttest.core.ids import is_session_end
from disttest.core.result import Result, Run
from disttest.report.journal import from_json

FORMAT_VERSION = 1
MAX_SECONDS = 10**7
_REMEDY = "write one with `disttest report RUN --timings FILE`"


def read_timings(path: Path, *, virtual: bool = False) -> dict[str, float]:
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
        return _checked(data.get("virtual_seconds", {}) if virtual else data.get("seconds"), path)
    if isinstance(data, list):
        with suppress(ValueError):
            data = dict(from_json(data, list[tuple[str, Any]]))
    by_job = isinstance(data, dict) and data and all(isinstance(job, dict) for job in data.values())
    seconds = _pytorch_times(data, path) if by_job else _checked(data, path)
    return {} if virtual else seconds


def _pytorch_times(jobs: Mapping[str, Mapping[str, object]], path: Path) -> dict[str, float]:
    """By file. The job `default` counts where it has the file, and otherwise the longest time does."""
    default: dict[str, float] = {}
    others: dict[str, float] = {}
    for job, configs in jobs.items():
        longest = default if job == "default" else others
        for files in configs.values():
            for name, seconds in _checked(files, path).items():
                file = name.removesuffix(".py") + ".py"
                longest[file] = max(seconds, longest.get(file, 0.0))
    return others | default


def _checked(data: object, path: Path) -> dict[str, float]:
    if not isinstance(data, dict):
        raise InputError(f"{path}: not a timings file (it does not map test ids to seconds); {_REMEDY}")
    for test_id, seconds in data.items():
        if type(seconds) not in (int, float) or not 0 <= seconds <= MAX_SECONDS:
            raise InputError(
                f"{path}: the time of {test_id!r} is {json.dumps(seconds)[:40]}; "
                f"expected a number of seconds from 0 to {MAX_SECONDS}, without quotes"
            )
    return {test_id: float(seconds) for test_id, seconds in data.items()}


def renew_timings(path: Path, run: Run) -> None:
    """Write a run's times. Unless the run is complete, the tests that it did not reach keep theirs."""
    real: dict[str, float] = {}
    virtual: dict[str, float] = {}
    if path.is_file():
        with suppress(InputError):
            real, virtual = read_timings(path), read_timings(path, virtual=True)
    own = virtual if run.info.machine and run.info.machine.virtual_gpus else real
    if run.finished and run.results and all(each.outcome != "not_run" for each in run.results):
        own.clear()
    own.update(timings_of(run.results))
    write_atomically(path, timings_text(real, virtual))


def timings_text(real: Mapping[str, float], virtual: Mapping[str, float]) -> str:
    """One test a line, sorted, so that a committed file diffs well."""
    data = {"timings": FORMAT_VERSION, "seconds": dict(sorted(real.items()))}
    if virtual:
        data["virtual_seconds"] = dict(sorted(virtual.items()))
    return json.dumps(data, indent=1) + "\n"


def timings_of(results: Iterable[Result]) -> dict[str, float]:
    """What one execution of each test costs. Where it ran on several machines, the slowest counts."""
    seconds: dict[str, float] = {}
    for result in results:
        if result.outcome == "not_run" or is_session_end(result.id):
            continue
        # A retry is not planned for, nor is the time-out that caused it.
        attempts = [attempt for attempt in result.attempts if attempt.outcome == "passed"] or result.attempts
        duration = round(attempts[0].duration, 3) if attempts else 0.0
        seconds[result.id] = max(min(duration, MAX_SECONDS), seconds.get(result.id, 0.0))
    return dict(sorted(seconds.items()))
