"""What changed since an earlier `parity --format json`."""

import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from disttest.core.errors import InputError
from disttest.core.ids import with_variant, without_addresses
from disttest.track.parity.compare import Candidate, Comparison, Gap, Status, passes
from disttest.track.table import Table

JSON_VERSION = 1
PREVIOUS_BYTES = 512 * 2**20


class Group(NamedTuple):
    """Tests of one class that were no gap. Each id is `prefix + name + suffix`, to keep the file small."""

    passed: bool
    """On the candidate."""
    prefix: str
    suffix: str
    names: list[str]


class Earlier(NamedTuple):
    parity: float | None
    gaps: dict[str, str]
    """Each id with its status."""
    renamed: dict[str, str]
    """The gaps' ids by the candidate's own spelling, which a test keeps once the reference lacks it."""
    others: list[Group]
    is_whole: bool
    """False for the output of version 0.1.0, which names only a few of the tests that were no gap."""


class Changed(NamedTuple):
    id: str
    was: str
    now: Status


class Changes(NamedTuple):
    previous_parity: float | None
    opened: list[str]
    """All of `regressed`, `new` and `newly_counted`, and those of which the earlier report does not say."""
    closed: list[str]
    """These pass on the candidate now."""
    dropped: list[str]
    """These still do not, but no longer count: they left the reference, or stopped passing there."""
    regressed: list[str]
    """These passed on the candidate."""
    new: list[str]
    """Neither side had these."""
    newly_counted: list[str]
    """These did not pass on the candidate then either, but the reference has begun to pass them."""
    changed: list[Changed]
    """A gap then and now, of another status."""

    @property
    def unsorted(self) -> list[str]:
        known = {*self.regressed, *self.new, *self.newly_counted}
        return [test for test in self.opened if test not in known]

    def words(self) -> dict[str, str]:
        """What happened to each test, in a word or two."""
        sorts = {
            "opened": self.opened,
            "regressed": self.regressed,
            "new": self.new,
            "newly counted": self.newly_counted,
            "closed": self.closed,
            "dropped": self.dropped,
            "changed": [change.id for change in self.changed],
        }
        return {test: word for word, tests in sorts.items() for test in tests}


def other_tests(candidate: Candidate, reference: Table) -> Iterator[Group]:
    """For a later comparison, which has to know what passed and what existed."""
    joined = candidate.joined
    for table, own in ((reference, joined.table), (joined.rest, joined.rest)):
        for scope, tests in table.items():
            here = own.get(scope, {})
            # Most records are plain passes, which need no call.
            passed = [name for name, record in here.items() if type(record) is float or passes(record)]
            neither = [
                name
                for name, record in tests.items()
                if type(record) is not float and not passes(record) and not passes(here.get(name))
            ]
            prefix = scope._replace(variant=()).id("?").removesuffix("?")
            for names in filter(None, (passed, neither)):
                yield Group(names is passed, prefix, with_variant("", scope.variant), names)


def parse_previous(text: str, path: Path) -> dict[str, Earlier]:
    """The earlier candidates, by label."""
    problem = "not the output of `disttest parity --format json`"
    try:
        data = json.loads(text)
        if data["version"] > JSON_VERSION:
            raise InputError(f"{path} has parity format {data['version']}; upgrade disttest")
        return {str(each["label"]): _earlier(each, data.get("nowhere", ())) for each in data["candidates"]}
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: {problem}: {error.msg}") from None
    except KeyError as error:
        raise InputError(f"{path}: {problem}: it lacks {error}") from None
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError):
        raise InputError(
            f"{path}: {problem}: `version`, `parity` or a list of tests has a wrong value"
        ) from None


def _earlier(candidate: Mapping[str, Any], nowhere: Collection[str]) -> Earlier:
    parity = candidate["parity"]
    if parity is not None and not 0 <= parity <= 100:
        raise ValueError(parity)
    gaps = {str(gap["id"]): str(gap.get("status", "")) for gap in candidate["gaps"]}
    renamed = {str(gap.get("candidate_id")): str(gap["id"]) for gap in candidate["gaps"]}
    if "others" in candidate:
        others = [
            Group(
                bool(each["passed"]), str(each["prefix"]), str(each["suffix"]), list(map(str, each["names"]))
            )
            for each in candidate["others"]
        ]
        return Earlier(parity, gaps, renamed, others, is_whole=True)
    slower = (test["id"] for test in candidate.get("slower", ()))
    passed = list(map(str, (*candidate.get("ahead", ()), *candidate.get("flaky", ()), *slower)))
    others = [Group(True, "", "", passed), Group(False, "", "", list(map(str, nowhere)))]
    return Earlier(parity, gaps, renamed, others, is_whole=False)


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
    now = {without_addresses(gap.id): gap for gap in candidate.gaps}
    ended = {key: test for key, test in before.items() if key not in now}
    passing = (earlier.renamed.get(test, test) for test in _passing(candidate)) if ended else ()
    fixed = ended.keys() & map(without_addresses, passing)
    opened = [gap for key, gap in now.items() if key not in before]
    passed = _passed_before(earlier, candidate, opened)
    return Changes(
        earlier.parity,
        opened=[gap.id for gap in opened],
        closed=[test for key, test in ended.items() if key in fixed],
        dropped=[test for key, test in ended.items() if key not in fixed],
        regressed=[gap.id for gap in opened if passed.get(gap.id)],
        new=[gap.id for gap in opened if gap.id not in passed and earlier.is_whole],
        newly_counted=[gap.id for gap in opened if passed.get(gap.id) is False],
        changed=[
            Changed(gap.id, earlier.gaps[before[key]], gap.status)
            for key, gap in now.items()
            if key in before and earlier.gaps[before[key]] not in (gap.status, "")
        ],
    )


def _passed_before(earlier: Earlier, candidate: Candidate, gaps: Collection[Gap]) -> dict[str, bool]:
    """For those of the gaps that the earlier report had. What the reference lacked had the candidate's id."""
    wanted = {
        without_addresses(scope.id(name)): gap.id
        for gap in gaps
        for scope, name in (candidate.own_test(gap), (gap.scope, gap.name))
    }
    return {
        wanted[key]: passed
        for passed, prefix, suffix, names in (earlier.others if wanted else ())
        for name in names
        if (key := without_addresses(prefix + name + suffix)) in wanted
    }


def _passing(candidate: Candidate) -> Iterator[str]:
    for table in (candidate.joined.table, candidate.joined.rest):
        for scope, tests in table.items():
            yield from (scope.id(name) for name, record in tests.items() if passes(record))
