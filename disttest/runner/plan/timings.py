"""Find the tests' durations in a timings file, whose ids may start at another root than theirs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from disttest.core.ids import split_variant
from disttest.core.plan import PlannedTest

_Shift = tuple[str, str]
"""The folders to take off the front of a test's id, and those to put there."""


def timings_for(tests: Iterable[PlannedTest], timings: Mapping[str, float]) -> dict[str, float]:
    """The durations under the tests' own ids. It looks only at ids, so that every shard finds the same."""
    if not timings:
        return {}
    suites: defaultdict[str, list[str]] = defaultdict(list)
    for test in tests:
        suites[test.source.suite.name].append(test.id)
    find = _best if any("::" in name for name in timings) else _spread
    return {test_id: seconds for ids in suites.values() for test_id, seconds in find(ids, timings).items()}


def _spread(ids: Sequence[str], timings: Mapping[str, float]) -> dict[str, float]:
    """For timings of whole files, such as PyTorch's: each test takes an equal part."""
    files = {test_id: split_variant(test_id)[0].partition("::")[0] for test_id in ids}
    tests = Counter(files.values())
    seconds = _best(list(tests), timings)
    return {test_id: seconds[file] / tests[file] for test_id, file in files.items() if file in seconds}


def _best(ids: Sequence[str], timings: Mapping[str, float]) -> dict[str, float]:
    """The durations under the shift that finds most of these ids. A suite has one root, so one serves."""
    best = _shifted(ids, timings, ("", ""))
    if 2 * len(best) >= len(ids):
        return best
    ours, theirs = ({test_id.partition("::")[0] for test_id in side} for side in (ids, timings))
    shifts = [(folders, "") for folders in _leading(ours, theirs)]
    shifts += [("", folders) for folders in _leading(theirs, ours)]
    return max((best, *(_shifted(ids, timings, shift) for shift in sorted(shifts))), key=len)


def _shifted(ids: Sequence[str], timings: Mapping[str, float], shift: _Shift) -> dict[str, float]:
    ours, theirs = shift
    names = ((test_id, theirs + test_id[len(ours) :]) for test_id in ids if test_id.startswith(ours))
    return {test_id: timings[name] for test_id, name in names if name in timings}


def _leading(files: Iterable[str], others: Collection[str]) -> set[str]:
    """The leading folders without which one of `files` is one of `others`."""
    cuts = ((file, position + 1) for file in files for position, mark in enumerate(file) if mark == "/")
    return {file[:cut] for file, cut in cuts if file[cut:] in others}
