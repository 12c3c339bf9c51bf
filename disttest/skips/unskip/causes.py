"""Find the skips whose removal does harm, given a check that tries the removal of any set of them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TypeVar

_Skip = TypeVar("_Skip")
Failures = Mapping[Path, Mapping[str, str]]
"""By file and by test, the error."""


def causes_of_effects(
    skips: Sequence[_Skip], effect_of: Callable[[frozenset[_Skip]], str]
) -> dict[_Skip, str]:
    """The skips that have to stay, each with the reason. The removal of all the others has no effect."""
    if not skips or not effect_of(frozenset(skips)):
        return {}
    if effect := effect_of(frozenset()):
        return dict.fromkeys(skips, f"the project is not the same in a second collection: {effect}")
    harmless: frozenset[_Skip] = frozenset()
    causes, groups = {}, [skips]
    while groups:
        group = groups.pop()
        if not (effect := effect_of(harmless.union(group))):
            harmless = harmless.union(group)
        elif len(group) == 1:
            causes[group[0]] = f"without it, {effect}"
        else:
            groups += group[len(group) // 2 :], group[: len(group) // 2]
    return causes


def causes_of_failures(
    files: Mapping[_Skip, Collection[Path]], run: Callable[[frozenset[_Skip], frozenset[Path]], Failures]
) -> dict[_Skip, str]:
    """Some skips that have to stay, if the removal of all makes a test of their `files` fail.

    `run` runs the given files without the given skips. Where no test fails, it is called once.
    """
    run = cache(run)

    def broken(removed: Collection[_Skip], paths: frozenset[Path]) -> dict[Path, str]:
        """The first test of each file that fails only without these skips."""
        return {
            path: f"{test} fails: {error}"
            for path, tests in run(frozenset(removed), paths).items()
            for test, error in reversed(list(tests.items()))
            if test not in run(frozenset(), paths).get(path, ())
        }

    skips, paths = list(files), frozenset(path for each in files.values() for path in each)
    if not (skips and (failing := frozenset(broken(skips, paths)))):
        return {}
    # The search takes many runs, so it leaves out the other files, unless the failure needs them.
    suspects = [skip for skip in skips if not failing.isdisjoint(files[skip])]
    if broken(suspects, failing):
        skips, paths = suspects, failing
    return causes_of_effects(skips, lambda removed: next(iter(broken(removed, paths).values()), ""))
