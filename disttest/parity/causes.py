"""Why a test that passes on the reference does not pass on a candidate."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from disttest.model.skiplist import Entry
from disttest.results.cases import Case, Scope
from disttest.results.messages import headline

Cause = Literal["unexplained", "hardware", "explained"]
CAUSES: tuple[Cause, ...] = ("unexplained", "hardware", "explained")

FindEntry = Callable[[str, Mapping[str, Any]], Entry | None]
"""The skiplist entry for an id, given the facts that are known."""

_DEVICES = r"(?:(?:CUDA|ROCm|XPU|GPU|accelerator) devices?|GPUs?|accelerators?|devices)\b"
_GPU_COUNT = re.compile(
    rf"\b(?:needs?|requires?|at ?least|fewer than|less than)\W+(?:at ?least |>= ?)?"
    rf"(\d{{1,4}})\+? (?:or more )?{_DEVICES}",
    re.IGNORECASE,
)
_FEW_GPUS = re.compile(
    rf"\b(?:not enough|insufficient|too few|requires? multiple|needs? multiple) {_DEVICES}"
    r"|\bmulti-?GPU (?:is )?(?:not supported|required)|only one GPU|small world size"
    r"|\b(?:requires?|needs?) (?:an exact )?world size of|no GPU peer access",
    re.IGNORECASE,
)
_NO_GPU = re.compile(
    r"\b(?:CUDA|XPU|GPU|accelerator) (?:is )?(?:not |un)available|\bno (?:CUDA|GPU)", re.IGNORECASE
)
# An unmet `requires` may as well be about the version of torch, which is no matter of hardware.
_HARDWARE_FACT = re.compile(r"\b(?:gpus?|sm|arch|gpu_name|gpu_memory_gb|bf16|fp8|platform)\b", re.IGNORECASE)
_PLATFORM_SKIP = re.compile(
    r"\bskip(?:_?cuda)?_?if|\b(?:rocm|hip|amd|gfx\w+|mi\d{3}\w?|navi\w*|xpu|hpu|npu|mps|xla)\b", re.IGNORECASE
)
# PyTorch's own skiplist, the disabled-tests file.
_DISABLED = re.compile(r"Test is disabled because an issue exists disabling it: (\S+)")


class Why(NamedTuple):
    cause: Cause
    reason: str
    issue: str | None = None
    entry: str | None = None
    """The skiplist entry's `file:line`."""
    in_source: bool = False
    """A platform's skip in the test's own code, such as `skipIfRocm`: nobody keeps the books on it."""


def from_report(case: Case | None, gpus: int | None) -> Why:
    """What the candidate's report itself says. `gpus` is None where the machine is unknown."""
    if case is None:
        return Why("unexplained", "not in the report")
    result = case.result
    reason = headline(case.message) or f"{case.outcome.replace('_', ' ')}, with no message"
    listed = result is not None and (result.skip_source == "skiplist" or result.action in ("xfail", "flaky"))
    if result and listed and case.outcome != "not_run":
        return Why("explained", result.reason or reason, result.issue, result.entry)
    if case.outcome != "skipped":
        return Why("unexplained", reason)
    if disabled := _DISABLED.search(case.message):
        return Why("explained", "disabled by an issue", disabled[1])
    if result and result.skip_source == "requirement":
        return Why("hardware" if _HARDWARE_FACT.search(reason) else "unexplained", reason)
    if needed := _GPU_COUNT.search(reason):
        # With enough GPUs in the machine, something hid them, and that needs explaining.
        return Why("hardware" if gpus is None or gpus < int(needed[1]) else "unexplained", reason)
    if _PLATFORM_SKIP.search(reason):
        return Why("unexplained", reason, in_source=True)
    if _FEW_GPUS.search(reason) or (not gpus and _NO_GPU.search(reason)):
        return Why("hardware", reason)
    return Why("unexplained", reason)


def from_skiplists(
    find: FindEntry, scope: Scope, name: str, facts: Mapping[str, Any], *, root_known: bool
) -> Why | None:
    """A skiplist counts paths from its suite's root, which lies somewhere below a report's unknown one."""
    folders = scope.file.split("/")
    facts = {**facts, **dict(scope.variant)}
    for cut in range(1 if root_known else len(folders)):
        if entry := find(scope._replace(file="/".join(folders[cut:])).id(name), facts):
            return Why("explained", entry.reason, entry.issue, f"{entry.path.name}:{entry.line}")
    return None
