"""The gaps that opened and closed since an earlier `parity --format json`."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from disttest.model.errors import InputError
from disttest.model.ids import without_addresses
from disttest.parity.compare import Candidate, Comparison, passes

JSON_VERSION = 1


class Earlier(NamedTuple):
    parity: float | None
    gaps: list[str]


class Changes(NamedTuple):
    previous_parity: float | None
    opened: list[str]
    closed: list[str]
    """These pass on the candidate now."""
    dropped: list[str]
    """These still do not, but no longer count: they left the reference, or stopped passing there."""


def parse_previous(text: str, path: Path) -> dict[str, Earlier]:
    """The earlier candidates, by label."""
    problem = "not the output of `disttest parity --format json`"
    try:
        data = json.loads(text)
        if data["version"] > JSON_VERSION:
            raise InputError(f"{path} has parity format {data['version']}; upgrade disttest")
        return {
            str(candidate["label"]): Earlier(
                None if candidate["parity"] is None else _percentage(candidate["parity"]),
                [str(gap["id"]) for gap in candidate["gaps"]],
            )
            for candidate in data["candidates"]
        }
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: {problem}: {error.msg}") from None
    except KeyError as error:
        raise InputError(f"{path}: {problem}: it lacks {error}") from None
    except (TypeError, ValueError, OverflowError, RecursionError):
        raise InputError(f"{path}: {problem}: `version`, `parity` or `gaps` has a wrong value") from None


def _percentage(value: float) -> float:
    if not 0 <= value <= 100:
        raise ValueError(value)
    return value


def changes_since(previous: Mapping[str, Earlier], comparison: Comparison) -> dict[str, Changes]:
    """By label. A lone candidate needs no equal label, since labels come from file names that hold dates."""
    candidates = comparison.candidates
    if len(previous) == len(candidates) == 1:
        previous = {candidates[0].side.label: next(iter(previous.values()))}
    return {
        candidate.side.label: _changes(previous[candidate.side.label], candidate)
        for candidate in candidates
        if candidate.side.label in previous
    }


def _changes(earlier: Earlier, candidate: Candidate) -> Changes:
    before = {without_addresses(test): test for test in earlier.gaps}
    now = {without_addresses(gap.id): gap.id for gap in candidate.gaps}
    ended = {key: test for key, test in before.items() if key not in now}
    fixed = {key for key in _passing(candidate) if key in ended} if ended else set()
    return Changes(
        earlier.parity,
        opened=[test for key, test in now.items() if key not in before],
        closed=[test for key, test in ended.items() if key in fixed],
        dropped=[test for key, test in ended.items() if key not in fixed],
    )


def _passing(candidate: Candidate) -> Iterator[str]:
    for table in (candidate.joined.table, candidate.joined.rest):
        for scope, tests in table.items():
            yield from (without_addresses(scope.id(name)) for name, record in tests.items() if passes(record))
