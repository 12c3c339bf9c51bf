"""Whether evidence covers all the hardware that a skip in the source names, and the narrower skip if not."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from disttest.core.config.conditions import Condition
from disttest.core.machine import Machine
from disttest.skips.source.conditions import Declared, architectures_in, flags_of, holds
from disttest.skips.source.skip import Cause, SourceSkip
from disttest.skips.unskip.verdicts import kinds_of_machine

_ARCH_DECORATORS = {"skip_if_rocm_multiprocess": "skip_if_rocm_arch_multiprocess"}


class Cover(NamedTuple):
    missing: str
    """Why the evidence falls short; empty where it does not."""
    narrower: str | None


def cover(
    skip: SourceSkip, passed: Collection[Machine], failed: Collection[Machine], fleet: Collection[Machine]
) -> Cover:
    """`passed` are the machines on which all its tests pass, and `fleet` the project's own machine files.

    Only a machine's facts count: a variable that makes PyTorch take it for another platform does not.
    """
    causes = [cause for cause in skip.causes if not cause.is_need]
    lacking = {cause: list(_lacking(cause, passed, fleet)) for cause in causes}
    missing = next(
        (f"no evidence from a machine with {each}" for cause in causes for each in lacking[cause]), ""
    )
    for cause in causes:
        if lacking[cause] and any(
            holds(cause.term, flags_of(each.known_facts(), {})) is None for each in passed
        ):
            missing = f"cannot tell on which machines {cause.text} holds"
    staying = [cause for cause in skip.causes if cause.is_need or lacking[cause] or _on(cause, failed)]
    if len(skip.causes) > 1:
        is_narrower = (missing or failed) and 0 < len(staying) < len(skip.causes)
        condition = " or ".join(cause.text for cause in staying)
        return Cover(missing, f"{skip.label}({condition}, ...)" if is_narrower else None)
    return Cover(missing, _narrower_by_architecture(skip, passed, failed, bool(missing)))


def _on(cause: Cause, machines: Iterable[Machine]) -> list[Machine]:
    return [machine for machine in machines if holds(cause.term, flags_of(machine.known_facts(), {}))]


def _lacking(cause: Cause, passed: Collection[Machine], fleet: Collection[Machine]) -> Iterator[str]:
    if holds(cause.term, flags_of({}, {})):
        return  # It names no hardware.
    proven = _on(cause, passed)
    if isinstance(cause.term, Declared):
        kinds: Iterable[Condition] = kinds_of_machine([cause.term.when])
        yield from (str(kind) for kind in kinds if not any(kind.holds(each.known_facts()) for each in passed))
    if not proven:
        yield cause.text if cause.text != "True" else "its device"
    seen = [machine.arch or "" for machine in proven]
    among, names = architectures_in(cause.term) or (None, [])
    yield from (f"arch {name}" for name in names if among and not any(name in arch for arch in seen))
    others = [machine.arch for machine in _on(cause, fleet) if machine.platform == "rocm" and machine.arch]
    yield from (f"arch {arch}" for arch in others if arch not in seen)
    if among is False and not others:
        yield f"each ROCm architecture but {', '.join(dict.fromkeys((*names, *seen)))}"


def _narrower_by_architecture(
    skip: SourceSkip, passed: Collection[Machine], failed: Collection[Machine], is_partial: bool
) -> str | None:
    (cause,) = skip.causes
    good, bad = (
        {each.arch or "" for each in _on(cause, group) if each.platform == "rocm"}
        for group in (passed, failed)
    )
    good -= {"", *bad}
    if not good or "rocm" not in skip.platforms:
        return None
    among, names = architectures_in(cause.term) or (None, [])
    if among:
        left = [name for name in names if not any(name in arch for arch in good)]
        return _spelled(skip.decorator, left) if left else None
    if among is None and bad and "" not in bad and not is_partial:
        return _spelled(_ARCH_DECORATORS.get(skip.decorator, "skipIfRocmArch"), sorted(bad))
    # Where all that it names is covered, one architecture is still thin evidence for a whole platform.
    is_thin = among is None and len(good) == 1
    return _spelled("runOnRocmArch", [*names, *sorted(good)]) if is_partial or bad or is_thin else None


def _spelled(decorator: str, names: Iterable[str]) -> str:
    return f"@{decorator}({tuple(names)!r})".replace("'", '"')
