"""What the project's files and the flags say today about the tests of a history."""

from collections.abc import Sequence
from functools import cached_property

from disttest.core.errors import InputError
from disttest.core.patterns import Pattern
from disttest.track.checkout import Checkout, Facts
from disttest.track.explain import Explainer, facts_of
from disttest.track.history.areas import areas_of
from disttest.track.history.states import States
from disttest.track.history.timeline import Tests


class Context:
    def __init__(self, tests: Tests, checkout: Checkout, areas: Sequence[str]) -> None:
        """`areas` are the values of `--area`."""
        self.tests, self.checkout = tests, checkout
        self.warnings = []
        self._own_areas = []
        for text in areas:
            name, _, ids = text.partition("=")
            if not (name and ids):
                raise InputError(f"--area {text}: expected NAME=PATTERN, such as FSDP=distributed/fsdp")
            self._own_areas.append((name, pattern := Pattern.parse(ids)))
            if not any(pattern.covers(scope.id("")) for scope in tests.scopes):
                self.warnings.append(f"--area {name}: its pattern covers no folder, file or class")

    @cached_property
    def areas(self) -> list[str]:
        """For each scope."""
        return areas_of(self.tests.scopes, self._own_areas)

    @cached_property
    def file_owners(self) -> list[str]:
        """For each scope."""
        return [str(self.checkout.owners.of(scope.file) or "") for scope in self.tests.scopes]

    def explainer(self, states: States) -> Explainer:
        return Explainer(self.checkout, latest_facts(states), self.tests.guessed)


def latest_facts(states: States) -> Facts:
    """Those of the label's latest machine."""
    machines = (run.about.machine for night in reversed(states.nights) for run in night.runs)
    return facts_of(next(filter(None, machines), None), states.nights[0].runs[0].about.label)
