"""What the tests' source says about gaps: which passes were early returns, and which line made a skip."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from disttest.skips.source.flags import Flags, flags_of
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.source.returns import Returns
from disttest.skips.source.skip import SourceSkip
from disttest.track.checkout import EarlyReturn, Facts, SkipLine
from disttest.track.table import Test

AT_ONCE = "returns at once, and so tests nothing"
EARLY = "returns early, and so tests less than on the reference"


class GapSource:
    """The `SourceReader` of a checkout."""

    def __init__(self, skips: SourceSkips) -> None:
        self._skips, self._returns = skips, Returns(skips)
        self._by_function = cache(self._skips_by_function)

    def may_return_early(self, path: Path) -> bool:
        return self._returns.any_in(path)

    def early_return(self, path: Path, test: Test, facts: Facts, reference: Facts) -> EarlyReturn | None:
        """A `return` that the reference takes too counts only if it leaves nothing tested."""
        if not (returns := self._returns.of(path, test[0].classes, test[1])):
            return None
        flags, reference_flags = flags_of(facts, {}), flags_of(reference, {})
        counting = [each for each in returns if each.at_once or not each.is_taken(reference_flags)]
        if taken := [each for each in counting if each.is_taken(flags)]:
            message = AT_ONCE if any(each.at_once for each in taken) else EARLY
            return EarlyReturn(message, taken[0].place, taken[0].condition, is_certain=True)
        for each in counting:
            if each.is_taken(flags) is None and not each.is_taken(reference_flags):
                return EarlyReturn(EARLY, each.place, each.condition, is_certain=False)
        return None

    def skip_line(self, path: Path, test: Test, message: str, facts: Facts) -> SkipLine | None:
        (scope, name), flags = test, flags_of(facts, {})
        if message in (AT_ONCE, EARLY):
            taken = (each for each in self._returns.of(path, scope.classes, name) if each.is_taken(flags))
            return next((SkipLine(each.place, each.issue, is_need=False) for each in taken), None)
        skip = _responsible(self._skips.covering(path, scope._replace(variant=()).id(name)), message, flags)
        module = self._skips.modules.get(path)
        if skip is None and scope.classes and module and not self._skips.written.of(module):
            # Its class is made at import, so only the function's name and the message tie it to a skip.
            alike = [each for each in self._by_function(path).get(name, ()) if _says(each, message)]
            skip = alike[0] if len(alike) == 1 else None
        return SkipLine(skip.place, skip.issue, skip.is_need) if skip else None

    def _skips_by_function(self, path: Path) -> dict[str, list[SourceSkip]]:
        named: dict[str, list[SourceSkip]] = {}
        for skip in self._skips.within_reach(path):
            for target in skip.targets:
                named.setdefault(target.rpartition(".")[2], []).append(skip)
        return named


def _responsible(covering: Sequence[SourceSkip], message: str, flags: Flags) -> SourceSkip | None:
    """The message counts first, since it is what happened. A condition is what this checkout would do."""
    skipping = [skip for skip in covering if skip.action == "skip"]
    if telling := [skip for skip in skipping if _says(skip, message)]:
        return next((skip for skip in telling if skip.applies(flags)), telling[0])
    # One that has a reason of its own, and did not give it, is not what skipped the test.
    return next((skip for skip in skipping if not skip.reason and skip.applies(flags)), None)


def _says(skip: SourceSkip, message: str) -> bool:
    first_line = skip.reason.partition("\n")[0]
    return bool(first_line and first_line in message) or message.startswith(f"{skip.decorator}:")
