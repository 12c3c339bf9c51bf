"""The skiplist entries that `history flaky` proposes."""

from collections.abc import Iterator, Sequence
from typing import Any

from disttest.core.patterns import literal
from disttest.core.text import one_line
from disttest.report.output import warn
from disttest.track.history.context import Context, latest_facts
from disttest.track.history.states import FLAKY, States


def flaky_proposals(states: States, context: Context) -> list[int]:
    """The flaky tests that failed more than once, and that no entry covers yet."""
    spells, explainer = states.failures.flaky, context.explainer(states)
    flaky = (test for test, spell in spells.items() if spell.flakes > 1 and states.state[test] == FLAKY)
    return sorted(test for test in flaky if explainer.entry(states.tests.test(test)) is None)


def flaky_entries(states: States, tests: Sequence[int], context: Context) -> Iterator[dict[str, Any]]:
    """An entry for each error and owner, with each test's evidence beside it."""
    spells, facts, label = states.failures.flaky, latest_facts(states), states.label
    groups: dict[tuple[int, str], list[int]] = {}
    for test in (test for test in tests if states.tests.scope(test).file):
        error = states.timeline.errors.item(spells[test].last, test)
        groups.setdefault((error, context.detail(states, test).owner), []).append(test)
    if left := len(tests) - sum(map(len, groups.values())):
        warn([f"{label}: left out {left:,} of the tests, which name no file"])
    if groups and not facts.get("platform"):
        warn([f"the platform of {label} is unknown, so its entries apply everywhere"])
    for (_, owner), members in groups.items():
        evidence = {
            # An address in a name was stored as `0x...`.
            literal(states.tests.ids[test]).replace("0x...", "*"): one_line(
                f"failed {spells[test].flakes} of {spells[test].executions} on {label}; "
                f"first {states.when(spells[test].first)}, last {states.when(spells[test].last)}"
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
