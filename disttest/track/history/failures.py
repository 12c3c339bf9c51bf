"""Tell breakages from flakiness, for all tests at once.

A stretch is a test's failures in a row; nights that lack the test or skip it do not end one. Time is counted
in the test's passes. A stretch is a breakage unless the test is flaky and its rate explains that length.
"""

from dataclasses import dataclass

import numpy as np

from disttest.track.history.columns import FAILED, FLAKY, OUTCOME_BITS, PASSED, XPASSED
from disttest.track.history.nights import Array
from disttest.track.history.timeline import Timeline

SHORT = 2
"""The longest stretch that is a sign of flakiness."""
LONG = 10
"""The shortest that is always a breakage."""
MEMORY = 100
"""Stretches this many passes apart have nothing to do with each other."""
MIN_PASSES = 20
"""To end flakiness, as for a `flaky` entry. A low rate takes more."""
FREQUENT = 30
"""Four short stretches within this many passes are flakiness, even where other tests failed too."""
# A stretch is a breakage where the rate gives it a smaller chance. The past has many more chances.
CHANCE_NOW, CHANCE_EVER = 1e-4, 1e-5
CHANCE_QUIET = 3e-3
"""Flakiness is over where the rate gives the passes since its last failure a smaller chance."""

STRETCH = np.dtype(
    [
        ("test", np.int32),
        ("passes", np.int32),  # The test's, before the stretch.
        ("length", np.int32),
        ("last_good", np.int32),  # Like the next three a row, and -1 for none.
        ("first_bad", np.int32),
        ("last_bad", np.int32),
        ("mended", np.int32),
        ("error", np.uint32),  # The first night's.
        ("last_error", np.uint32),
        ("changed", np.int32),  # The row from which the error was the last one.
        ("before_change", np.int32),  # Its last row before that.
        ("retried", bool),  # A failure and a pass in one run.
        ("shared", bool),  # Unusually many tests began to fail that night, with this error.
    ]
)


@dataclass
class Failures:
    """But for `breakages`, each array has a value for each test. Rows are -1 where there is none."""

    breakages: Array
    """Stretches, by test and then time. Those that last have no `mended`."""
    last_pass: Array
    flaky: Array
    """Whether it is flaky now, or was when it broke. The rest is about that spell of flakiness."""
    last_good: Array
    first_flake: Array
    last_flake: Array
    flakes: Array
    executions: Array


def find_failures(timeline: Timeline) -> Failures:
    stretches, passes, last_pass = _stretches(timeline)
    _mark_shared(stretches, len(timeline.nights))
    rows = (np.full(len(passes), -1, np.int32) for _ in range(3))
    counts = (np.zeros(len(passes), np.int32) for _ in range(2))
    found = Failures(stretches, last_pass, np.zeros(len(passes), bool), *rows, *counts)

    # What fails between two edits of a working tree says nothing about luck.
    dirty = np.array([bool(night.origin.dirty) for night in timeline.nights])
    over = (stretches["mended"] >= 0) & (stretches["length"] < LONG)
    signs = np.flatnonzero(stretches["retried"] | (over & ~dirty[stretches["first_bad"]]))
    spell_of = np.full(len(stretches), -1)
    spell_of[signs] = _spells(stretches[signs], timeline)
    if (spell_of >= 0).any():
        found.breakages = stretches[~_explain(stretches, spell_of, passes, found)]
    return found


def _stretches(timeline: Timeline) -> tuple[Array, Array, Array]:
    """All stretches by test and time, each test's passes, and the row of its last."""
    width = len(timeline.tests)
    passes, last_pass = np.zeros(width, np.int32), np.full(width, -1, np.int32)
    failing, current = np.zeros(width, bool), np.zeros(width, STRETCH)
    found = []

    def begun(tests: Array, row: int) -> Array:
        new = np.zeros(len(tests), STRETCH)
        new["test"], new["passes"], new["last_good"] = tests, passes[tests], last_pass[tests]
        new["first_bad"] = new["last_bad"] = new["changed"] = row
        new["error"] = new["last_error"] = timeline.errors[row, tests]
        new["mended"] = -1
        return new

    for row, codes in enumerate(timeline.codes):
        outcomes = codes & OUTCOME_BITS
        passed = (outcomes == PASSED) | (outcomes == FLAKY) | (outcomes == XPASSED)
        ended = np.flatnonzero(passed & failing)
        current["mended"][ended], failing[ended] = row, False
        retried = begun(np.flatnonzero(outcomes == FLAKY), row)
        retried["length"], retried["mended"], retried["retried"] = 1, row, True
        found += [current[ended], retried]

        failed = np.flatnonzero(outcomes == FAILED)
        new = failed[~failing[failed]]
        current[new], failing[new] = begun(new, row), True
        changed = failed[current["last_error"][failed] != timeline.errors[row, failed]]
        current["changed"][changed], current["last_error"][changed] = row, timeline.errors[row, changed]
        current["before_change"][changed] = current["last_bad"][changed]
        current["last_bad"][failed] = row
        current["length"][failed] += 1

        passes += passed
        np.copyto(last_pass, row, where=passed)
    stretches = np.concatenate([*found, current[failing]])
    return stretches[np.argsort(stretches["test"], kind="stable")], passes, last_pass


def _mark_shared(stretches: Array, nights: int) -> None:
    """A bad commit or a bad machine takes many tests at once, which is no fault of each."""
    onsets = np.flatnonzero(~stretches["retried"])
    rows = stretches["first_bad"][onsets]
    usual = np.sort(np.bincount(rows, minlength=nights))[(nights - 1) // 2]
    _, group, sizes = np.unique(
        _pairs(rows, stretches["error"][onsets]), return_inverse=True, return_counts=True
    )
    stretches["shared"][onsets] = sizes[group] >= max(3, 3 * usual)
    # Flaky tests with one error coincide now and then, but each of them also fails alone.
    _, pair = np.unique(_pairs(stretches["test"], stretches["error"]), return_inverse=True)
    stretches["shared"] &= np.bincount(pair, ~stretches["shared"])[pair] < 2


def _pairs(high: Array, low: Array) -> Array:
    """One number for two, to find equal pairs."""
    return np.asarray(high.astype(np.int64) << 32 | low)


def _recur(groups: Array, errors: Array) -> Array:
    """For each, whether another of its group has its error."""
    _, pair, sizes = np.unique(_pairs(groups, errors), return_inverse=True, return_counts=True)
    return np.greater(sizes[pair], 1)


def _spells(signs: Array, timeline: Timeline) -> Array:
    """For each stretch, the number of the spell of flakiness that it is part of, or -1."""
    if not len(signs):
        return np.zeros(0, int)
    apart = (np.diff(signs["test"]) != 0) | (np.diff(signs["passes"]) > MEMORY)
    chain = np.concatenate([[0], np.cumsum(apart)])
    known: dict[object, int] = {}
    revisions = np.array([known.setdefault(night.revision, len(known)) for night in timeline.nights] + [-1])

    short = signs["length"] <= SHORT
    own = short & ~signs["shared"]
    unchanged = (revisions[signs["last_bad"]] == revisions[signs["mended"]]) | (
        revisions[signs["first_bad"]] == revisions[signs["last_good"]]
    )
    proof = signs["retried"] | (own & unchanged)
    single = np.flatnonzero(own & (signs["length"] == 1))
    proof[single] |= _recur(chain[single], signs["error"][single])
    alone = (np.bincount(chain, proof) > 0) | (np.bincount(chain, own) >= 3)
    # Tests that often fail together are flaky too. For any other, a shared failure is a breakage.
    at = np.flatnonzero(short & ~alone[chain])
    dense = (chain[at[3:]] == chain[at[:-3]]) & (
        signs["passes"][at[3:]] - signs["passes"][at[:-3]] <= FREQUENT
    )
    proof[at[:-3][dense]] = True
    flaky = alone | (np.bincount(chain, proof) > 0)

    # An earlier mishap with an error of its own is not where the flakiness began.
    typical = proof | (~signs["shared"] & _recur(chain, signs["error"]))
    typical |= (np.bincount(chain, typical) == 0)[chain] & own
    begun = np.maximum.accumulate(np.where(typical, chain, -1)) == chain
    return np.where(flaky[chain] & begun & ~(alone[chain] & signs["shared"]), chain, -1)


def _explain(stretches: Array, spell_of: Array, passes: Array, found: Failures) -> Array:
    """Which stretches are chance. Notes in `found` the spells that last."""
    members = np.flatnonzero(spell_of >= 0)
    _, starts, sizes = np.unique(spell_of[members], return_index=True, return_counts=True)
    first, last = stretches[members[starts]], stretches[members[starts + sizes - 1]]
    # How often a pass is followed by a failure. Two failures close together are not yet a high rate.
    rate = np.minimum(0.5, sizes / (last["passes"] - first["passes"] + 10))
    quiet = np.clip(np.log(CHANCE_QUIET) / np.log1p(-rate), MIN_PASSES, MEMORY)
    errors = stretches["error"][members]
    one_error = (np.minimum.reduceat(errors, starts) == np.maximum.reduceat(errors, starts)) & (sizes > 1)

    # Each stretch with the latest spell that began before it.
    spell = np.searchsorted(members[starts], np.arange(len(stretches)), "right") - 1
    inside = (spell >= 0) & (stretches["test"] == first["test"][spell])
    inside &= stretches["passes"] - last["passes"][spell] <= quiet[spell]
    usual = last["error"][spell]
    lasting = stretches["mended"] < 0
    likely = rate[spell] ** stretches["length"] >= np.where(lasting, CHANCE_NOW, CHANCE_EVER)
    new_error = stretches["last_error"] != usual
    other_error = new_error & ((lasting & one_error[spell]) | (stretches["shared"] & (spell_of < 0)))
    chance = stretches["retried"] | (inside & likely & (stretches["length"] < LONG) & ~other_error)

    # A flake on the eve of a breakage must not take the blame for it.
    eve = (
        inside
        & ~chance
        & one_error[spell]
        & (stretches["error"] == usual)
        & (stretches["last_error"] != usual)
    )
    for field, instead in (("first_bad", "changed"), ("last_good", "before_change"), ("error", "last_error")):
        stretches[field][eve] = stretches[instead][eve]

    flakes = np.bincount(spell[chance], stretches["length"][chance], len(sizes))
    retries = np.bincount(spell[chance], stretches["retried"][chance], len(sizes))
    latest = np.zeros(len(sizes), np.int32)
    np.maximum.at(latest, spell[chance], stretches["last_bad"][chance])
    # The passes before the first failure count too, unless they are too many for this rate.
    counted = passes[first["test"]] - np.where(first["passes"] < quiet, 0, first["passes"])
    active = (passes[first["test"]] - last["passes"] - last["retried"] < quiet) & (flakes > 0)
    tests = first["test"][active]
    found.flaky[tests] = True
    found.last_good[tests], found.first_flake[tests] = first["last_good"][active], first["first_bad"][active]
    found.last_flake[tests], found.flakes[tests] = latest[active], flakes[active]
    found.executions[tests] = (counted + flakes - retries)[active]
    return np.asarray(chance)
