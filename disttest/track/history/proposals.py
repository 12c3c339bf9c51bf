"""The skiplist entries that `history flaky` proposes."""

from collections.abc import Iterator, Sequence
from typing import Any

from disttest.core.patterns import literal
from disttest.core.skiplists import format_skiplist
from disttest.core.text import one_line
from disttest.track.history.context import Context, latest_facts
from disttest.track.history.outline import when
from disttest.track.history.rows import Chosen, detail_of
from disttest.track.history.states import FLAKY, States


def flaky_proposals(states: States, context: Context) -> list[int]:
    """The flaky tests that failed more than once, and that no entry covers yet."""
    explainer = context.explainer(states)
    flaky = [
        test
        for test, spell in states.failures.flaky.items()
        if spell.flakes > 1 and states.state[test] == FLAKY
    ]
    return sorted(test for test in flaky if explainer.entry(states.tests.test(test)) is None)


def _entries(states: States, tests: Sequence[int], context: Context) -> Iterator[dict[str, Any]]:
    """An entry for each error, with each test's evidence beside it. Tests that name no file are left out."""
    flaky, facts, explainer = states.failures.flaky, latest_facts(states), context.explainer(states)
    groups: dict[tuple[int, str], list[int]] = {}
    for test in tests:
        if states.tests.scope(test).file:
            error = int(states.timeline.errors[flaky[test].last, test])
            groups.setdefault((error, detail_of(states, test, context, explainer).owner), []).append(test)
    for (_, owner), members in groups.items():
        evidence = {
            # An address in a name was stored as `0x...`.
            literal(states.tests.ids[test]).replace("0x...", "*"): one_line(
                f"failed {flaky[test].flakes} of {flaky[test].executions} on {states.label}; first "
                f"{when(states.nights[flaky[test].first])}, last "
                f"{when(states.nights[flaky[test].last])}"
            )
            for test in members
        }
        yield {
            "reason": one_line(f"Flaky: {states.remark(members[0]).message or 'fails with no message'}", 300),
            "owner": owner,
            "action": "flaky",
            "when": {key: facts[key] for key in ("platform", "virtual_gpus") if facts.get(key)},
            "tests": list(evidence),
            "comments": evidence,
        }


def flaky_skiplist(chosen: Chosen, context: Context, warnings: list[str]) -> str:
    entries = []
    for states, tests in chosen:
        own = list(_entries(states, tests, context))
        if left := len(tests) - sum(len(entry["tests"]) for entry in own):
            warnings.append(f"{states.label}: left out {left:,} of the tests, which name no file")
        if own and not own[0]["when"].get("platform"):
            warnings.append(f"the platform of {states.label} is unknown, so its entries apply everywhere")
        entries += own
    return format_skiplist(entries)
