"""What the executions of some tests prove, and for which hardware.

Only a machine's facts count here. A variable that makes PyTorch take it for another platform does not.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from disttest.core.config.conditions import Condition, parse_condition
from disttest.core.proof import Execution, RunsNeeded
from disttest.core.result import Attempt, Result
from disttest.hardware.machine import FACTS, Machine
from disttest.skips.source.conditions import Declared, architectures_in, holds, recorded_flags
from disttest.skips.source.skip import Cause, SourceSkip

Verdict = Literal["fixed", "stale", "failing", "flaky", "unchecked"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
_ARCH_DECORATORS = {"skip_if_rocm_multiprocess": "skip_if_rocm_arch_multiprocess"}


class Tried(NamedTuple):
    """A test, with its executions in which the skip was lifted."""

    path: Path | None
    """Its file. None where only a report has the test, and no file here is known to be its own."""
    id: str
    executions: Sequence[Execution]
    why_not: str
    """Why it has no executions, in case it has none."""


def executions_of(result: Result, machine: Machine | None, *, foreign: bool = False) -> list[Execution]:
    """A test that was never started has none. `foreign` is for the result of another runner."""
    if result.outcome == "not_run" or result.skip_source in ("skiplist", "requirement"):
        return []
    executions = []
    for attempt in result.attempts or [Attempt(result.outcome)]:
        if attempt.outcome == "xpassed" and result.action == "xfail":
            attempt = replace(attempt, outcome="passed")  # The expectation was the entry's own.
        if attempt.outcome != "not_run":
            seen = Execution.of(attempt)
            cold = seen.cold or (attempt.start is None and foreign)  # Other runners spawn every rank.
            executions.append(Execution(seen.outcome, cold, attempt.message or result.reason, machine))
    if result.outcome in ("failed", "flaky", "xfailed") and not having("failed", executions):
        executions.append(Execution("failed", False, result.reason or result.outcome, machine))
    return executions


def having(outcome: str, executions: Sequence[Execution]) -> list[Execution]:
    return [each for each in executions if each.outcome == outcome]


def on_real_hardware(executions: Sequence[Execution]) -> list[Execution]:
    return [each for each in executions if not (each.machine and each.machine.virtual_gpus)]


def machines_of_all(tests: Sequence[Tried]) -> set[Machine]:
    """The real, known machines on which each of the tests has run."""
    real = (on_real_hardware(test.executions) for test in tests)
    return set.intersection(*({each.machine for each in executions if each.machine} for executions in real))


def judge_test(test: Tried, needed: RunsNeeded) -> tuple[Verdict, str]:
    """The verdict, and the evidence in words."""
    executions, count = test.executions, len(test.executions)
    if not executions:
        return "unchecked", test.why_not
    if failed := having("failed", executions):
        detail = f"failed {len(failed)} of {count}: {failed[0].message or 'no message'}"
        return "flaky" if having("passed", executions) else "failing", detail
    if skipped := having("skipped", executions):
        return "unchecked", f"skips itself: {skipped[0].message or 'no reason given'}"
    detail = f"passed {count} of {count}, {sum(each.cold for each in executions)} cold"
    if needed.is_fixed_by(executions):
        return "fixed", detail
    remedy = "`disttest run` gives that with --only-listed or --lift"
    return "unchecked", f"{detail}, but needs {needed.passes}, one of them cold ({remedy})"


def judge_all(tests: Sequence[Tried], gaps: Sequence[str], needed: RunsNeeded) -> tuple[Verdict, str]:
    """Several tests get the verdict of the worst. `gaps` say why further tests could not be tried."""
    by_verdict = defaultdict(list)
    for test in tests:
        by_verdict[judge_test(test, needed)[0]].append(test)
    # A test that only lacks passes is the last to blame, since one of the others made them pointless.
    stuck = [
        test for test in by_verdict["unchecked"] if {each.outcome for each in test.executions} != {"passed"}
    ]
    worst = by_verdict["failing"] or by_verdict["flaky"] or stuck
    if gaps and not worst:
        return "unchecked", gaps[0]
    worst = worst or by_verdict["unchecked"]
    verdict, detail = judge_test((worst or tests)[0], needed)
    share = f"{len(worst)} of {len(tests)} tests; {worst[0].id}: " if worst else f"all {len(tests)} tests "
    return verdict, (share if len(tests) > 1 else "") + detail


def unproven(conditions: Sequence[Condition], machines: Collection[Machine]) -> Iterator[str]:
    """The kinds of machine that the conditions name, and that none of these is. `[cuda, rocm]` names two."""
    for condition in conditions:
        data = condition.to_data()
        for mapping in data if isinstance(data, list) else [data]:
            choices = {key: mapping[key] for key in FACTS if key in mapping}
            lists = (value if isinstance(value, list) else [value] for value in choices.values())
            for values in product(*lists) if choices else ():
                facts = dict(zip(choices, values, strict=True))
                # A skiplist may name several platforms, and its entry only one of them.
                is_one_platform = facts.get("platform", "").isalpha()
                if is_one_platform and not all(each.holds_on(facts, ["platform"]) for each in conditions):
                    continue
                kind = parse_condition(facts)
                if not any(kind.holds(machine.known_facts()) for machine in machines):
                    yield str(kind)


def why_skip_is_unproven(skip: SourceSkip, passed: Collection[Machine], fleet: Collection[Machine]) -> str:
    """`passed` are the machines on which all its tests pass, and `fleet` the project's own machine files."""
    for cause in (each for each in skip.causes if not each.is_need):
        if kind := next(_unproven_for(cause, passed, fleet), None):
            if any(holds(cause.term, recorded_flags(machine)) is None for machine in passed):
                return f"cannot tell on which machines {cause.text} holds"
            return f"no evidence from a machine with {kind}"
    return ""


def narrower_skip(
    skip: SourceSkip, passed: Collection[Machine], failed: Collection[Machine], fleet: Collection[Machine]
) -> str | None:
    """A skip that lets the tests run where they `passed`, and nowhere else that they did not run before."""
    is_partial = bool(why_skip_is_unproven(skip, passed, fleet))
    if len(skip.causes) == 1:
        return _narrower_by_architecture(skip, passed, failed, is_partial)
    staying = [
        cause.text
        for cause in skip.causes
        if cause.is_need or _where(cause, failed) or any(_unproven_for(cause, passed, fleet))
    ]
    is_narrower = (is_partial or failed) and 0 < len(staying) < len(skip.causes)
    return f"{skip.label}({' or '.join(staying)}, ...)" if is_narrower else None


def _where(cause: Cause, machines: Iterable[Machine]) -> list[Machine]:
    return [machine for machine in machines if holds(cause.term, recorded_flags(machine))]


def _rocm_architectures(cause: Cause, machines: Iterable[Machine]) -> set[str]:
    """An empty name stands for a machine whose architecture is not known."""
    return {machine.arch or "" for machine in _where(cause, machines) if machine.platform == "rocm"}


def _unproven_for(cause: Cause, passed: Collection[Machine], fleet: Collection[Machine]) -> Iterator[str]:
    if holds(cause.term, recorded_flags(None)):
        return  # It names no hardware.
    if isinstance(cause.term, Declared):
        yield from unproven([cause.term.when], passed)
    if not _where(cause, passed):
        yield cause.text if cause.text != "True" else "its device"
    seen, in_fleet = _rocm_architectures(cause, passed), _rocm_architectures(cause, fleet) - {""}
    among, names = architectures_in(cause.term) or (None, [])
    yield from (f"arch {name}" for name in names if among and not any(name in arch for arch in seen))
    yield from (f"arch {arch}" for arch in sorted(in_fleet - seen))
    if among is False and not in_fleet:
        yield f"each ROCm architecture but {', '.join(dict.fromkeys((*names, *sorted(seen))))}"


def _narrower_by_architecture(
    skip: SourceSkip, passed: Collection[Machine], failed: Collection[Machine], is_partial: bool
) -> str | None:
    (cause,) = skip.causes
    bad = _rocm_architectures(cause, failed)
    good = _rocm_architectures(cause, passed) - {"", *bad}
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
