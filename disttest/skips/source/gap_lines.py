"""Point each gap that a skip in the source makes at that skip's line."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from disttest.core.files import find_file
from disttest.skips.source.conditions import Flags, flags_of
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.source.returns import AT_ONCE, EARLY
from disttest.skips.source.skip import SourceSkip
from disttest.track.parity.compare import Candidate, Gap


def add_source_places(candidate: Candidate, skips: SourceSkips, roots: Sequence[Path]) -> None:
    """`roots` are the folders of this checkout that a report's ids may start from."""
    flags = flags_of(candidate.side.facts, {})
    locate = cache(lambda file: find_file(file, roots))

    @cache
    def by_function(path: Path) -> dict[str, list[SourceSkip]]:
        named: dict[str, list[SourceSkip]] = {}
        for skip in skips.within_reach(path):
            for target in skip.targets:
                named.setdefault(target.rpartition(".")[2], []).append(skip)
        return named

    def placed(gap: Gap) -> Gap:
        scope, name = candidate.own_test(gap)
        if not (scope.file.endswith(".py") and (path := locate(scope.file))):
            return gap
        skip = _responsible(skips.covering(path, scope._replace(variant=()).id(name)), gap.why.reason, flags)
        if (
            skip is None
            and scope.classes
            and (module := skips.modules.get(path))
            and not skips.written.of(module)
        ):
            # Its class is made at import, so only the function's name and the message tie it to a skip.
            alike = [each for each in by_function(path).get(name, ()) if _says(each, gap.why.reason)]
            skip = alike[0] if len(alike) == 1 else None
        if skip is None:
            return gap
        in_source = gap.why.in_source or (gap.why.cause == "unexplained" and not skip.is_need)
        why = gap.why._replace(place=skip.place, issue=gap.why.issue or skip.issue, in_source=in_source)
        return gap._replace(why=why)

    candidate.gaps = [placed(gap) if gap.status == "skipped" else gap for gap in candidate.gaps]


def _responsible(covering: Sequence[SourceSkip], message: str, flags: Flags) -> SourceSkip | None:
    """The message is what happened; the condition is only what this checkout would do."""
    action = "return" if message in (AT_ONCE, EARLY) else "skip"
    skipping = [skip for skip in covering if skip.action == action]
    telling = [skip for skip in skipping if _says(skip, message)]
    certain = [skip for skip in telling or skipping if skip.applies(flags)]
    # One that has a reason of its own, and did not give it, is not what skipped the test.
    fitting = (certain or telling) if telling else [skip for skip in certain if not skip.reason]
    return fitting[0] if fitting else None


def _says(skip: SourceSkip, message: str) -> bool:
    first_line = skip.reason.partition("\n")[0]
    return bool(first_line and first_line in message) or message.startswith(f"{skip.decorator}:")
