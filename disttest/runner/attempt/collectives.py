"""Which ranks a hung test's ranks wait for. Pure."""

from collections.abc import Mapping, Sequence

from disttest.runner.attempt.stacks import fold, name_group
from disttest.runner.protocol.events import Collective
from disttest.runner.protocol.names import ProcessId


def describe_collectives(entries: Mapping[ProcessId, Sequence[Collective]]) -> tuple[str, str]:
    """A sentence on a mismatch if there is one, and each rank's last collective in each process group."""
    groups: dict[str, dict[ProcessId, Collective]] = {}
    for name, own in entries.items():
        for entry in own:
            groups.setdefault(entry.group, {})[name] = entry
    mismatch, lines = "", []
    for group, last in groups.items():
        calls = {name: f"#{entry.number} {entry.operation} {entry.sizes}" for name, entry in last.items()}
        for names in fold((name, (call, last[name].finished)) for name, call in calls.items()):
            state = "finished" if last[names[0]].finished else "not finished"
            lines.append(f"  process group {group}, {name_group(names)}: {calls[names[0]]}, {state}")
        numbers = {each.number for each in last.values()}
        if len(numbers) == 1 and len({each.operation for each in last.values()}) > 1:
            sides = (f"{name_group(names)} called {calls[names[0]]}" for names in fold(calls.items()))
            mismatch = mismatch or "mismatched collectives: " + ", but ".join(sides)
        elif waiting := [name for name, entry in last.items() if not entry.finished]:
            first = min(waiting, key=lambda name: last[name].number)
            if absent := [name for name, entry in last.items() if entry.number < last[first].number]:
                mismatch = mismatch or f"{name_group(absent)} did not call {calls[first]}"
    return mismatch, "\n".join(["Last collectives in the flight recorder:", *lines]) if lines else ""
