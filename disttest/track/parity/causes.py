"""Why a test that passes on the reference does not pass on a candidate."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from disttest.core.skiplists.entries import Entry
from disttest.core.skiplists.reasons import Reading, read_reason
from disttest.report.messages import headline
from disttest.track.table import Case, Scope

Cause = Literal["unexplained", "hardware", "explained"]
CAUSES: tuple[Cause, ...] = ("unexplained", "hardware", "explained")

FindEntry = Callable[[str, Mapping[str, Any]], Entry | None]
"""The skiplist entry for an id, given the facts that are known."""

# An unmet `requires` may as well be about the version of torch, which is no matter of hardware.
_HARDWARE_FACT = re.compile(r"\b(?:gpus?|sm|arch|gpu_name|gpu_memory_gb|bf16|fp8|platform)\b", re.IGNORECASE)


class Why(NamedTuple):
    cause: Cause
    reason: str
    issue: str | None = None
    entry: str | None = None
    """The skiplist entry's `file:line`."""
    in_source: bool = False
    """A platform's skip in the test's own code, such as `skipIfRocm`: nobody keeps the books on it."""
    place: str | None = None
    """The `file:line` of the skip in the source, where this checkout has it."""


def from_report(case: Case | None, facts: Mapping[str, Any]) -> Why:
    """What the candidate's report itself says. `facts` are as many as are known of its machine."""
    if case is None:
        return Why("unexplained", "not in the report")
    result = case.result
    reason = headline(case.message) or f"{case.outcome.replace('_', ' ')}, with no message"
    listed = result is not None and (result.skip_source == "skiplist" or result.action in ("xfail", "flaky"))
    if result and listed and case.outcome != "not_run":
        return Why("explained", result.reason or reason, result.issue, result.entry)
    if case.outcome != "skipped":
        return Why("unexplained", reason)
    reading = read_reason(case.message)
    if reading.topic == "disabled":
        return Why("explained", "disabled by an issue", reading.issue)
    if result and result.skip_source == "requirement":
        return Why("hardware" if _HARDWARE_FACT.search(reason) else "unexplained", reason)
    cause: Cause = "hardware" if _lacks_hardware(reading, facts) else "unexplained"
    return Why(cause, reason, reading.issue, in_source=reading.topic == "platform")


def _lacks_hardware(reading: Reading, facts: Mapping[str, Any]) -> bool:
    """Where the machine has what the message asks for, something hid it, and that needs explaining."""
    need, gpus = reading.need, facts.get("gpus")
    if reading.topic == "gpu_count" and need:
        return gpus is None or not need.holds(facts)
    if reading.topic == "feature" and need:
        # A ROCm machine has no SM level to lack: there, such a skip is a gap of the port.
        return all(facts.get(key) is not None for key in need.keys()) and not need.holds(facts)  # noqa: SIM118
    return reading.topic == "few_gpus" or (reading.topic == "no_gpu" and not gpus)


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
