"""Which ranks a hung test's ranks wait for. Pure.

Ranks have torch's global numbers here. Where the facts leave a doubt, no rank is named as missing.
"""

import graphlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from disttest.runner.attempt.observations import Process
from disttest.runner.attempt.stacks import fold
from disttest.runner.protocol.events import COLLECTIVES, Call, Group, Recorded
from disttest.runner.protocol.names import MAIN

_NEEDS_ALL = re.compile("all_?reduce|all_?gather|reduce_scatter|barrier")
"""No rank gets through these before all have called them. The root of a broadcast, for one, does."""
_MOST_CLAUSES = 4
"""The line names the first few waits. The details have them all."""
_LONGEST_CYCLE = 8

_World = Mapping[int, Sequence[Group]]
"""The groups of each rank. A rank that has exited has none, and one that did not answer is left out."""


class _Finding(NamedTuple):
    text: str
    awaited: Sequence[int] = ()
    blocked: Sequence[int] = ()
    """The ranks that cannot go on without the awaited ones."""


def describe_collectives(processes: Sequence[Process]) -> tuple[str, str]:
    """Who waits for whom in one line, and then what each rank has last done in the groups concerned."""
    clauses, lines = [], []
    for ranks in _worlds(processes):
        world = {rank: process.collectives or () for rank, process in ranks.items()}
        renamed = {rank: each for rank, each in ranks.items() if each.id.name != f"rank {rank}"}
        findings, shown = [], []
        for views in _groups(world):
            findings += [*_in_collectives(views, world), *_in_transfers(views)]
            shown += _describe_group(views, world)
        if findings:
            clauses.append(("in torch's numbering, " if renamed else "") + _line(findings))
        if shown:
            lines += [f"  torch's rank {rank} is {each.id.name}" for rank, each in renamed.items()] + shown
    return "; ".join(clauses), "\n".join(["Process groups:", *lines]) if lines else ""


def _worlds(processes: Sequence[Process]) -> Iterator[dict[int, Process]]:
    """The processes that share a default group, by their ranks in it."""
    current = [each for each in processes if not each.replaced]
    seats = {
        each: (len(group.members), group.rank)
        for each in current
        for group in each.collectives or ()
        if group.is_default
    }
    # A fork, such as a data loader's worker, has a copy of its parent's groups.
    taken = {(each.id, seat) for each, seat in seats.items()}
    own = [e for e in seats if e.id == MAIN or (e.id.started_by or MAIN, seats[e]) not in taken]
    worlds = fold((each, seats[each][0]) for each in own)
    for world in worlds:
        ranks = {seats[each][1]: each for each in world}
        if len(ranks) < len(world):  # These are several worlds, and nothing tells who belongs to which.
            yield from ({seats[each][1]: each} for each in world)
            continue
        # A process without groups cannot tell its rank. It has ours, if all the others do.
        if len(worlds) == 1 and all(each.id.is_rank and each.id.rank == n for n, each in ranks.items()):
            for each in current:
                has_exited = not each.running and each.stack is None and each.collectives is None
                rivals = [other for other in current if other.id == each.id]
                if each.id.is_rank and (has_exited or each.collectives == ()) and len(rivals) == 1:
                    ranks[each.id.rank] = each
        yield dict(sorted(ranks.items()))


def _groups(world: _World) -> list[dict[int, Group]]:
    """Each group as its members see it, the smallest first. Groups with other members may share a name."""
    groups: dict[object, dict[int, Group]] = {}
    for rank, own in world.items():
        for group in own:
            groups.setdefault((group.name, group.members), {})[rank] = group
    return sorted(groups.values(), key=lambda views: len(_any(views).members))


def _any(views: Mapping[int, Group]) -> Group:
    return next(iter(views.values()))


def _in_collectives(views: Mapping[int, Group], world: _World) -> Iterator[_Finding]:
    waits = {rank: call for rank, view in views.items() for call in view.waits if not call.is_transfer}
    if not waits:
        return
    first = min(waits, key=lambda rank: waits[rank].number or float("inf"))
    group, call = views[first], waits[first]
    # Gloo finishes no mismatched call, and its finished ones may be those of an earlier group of this name.
    done = {rank: v.last for rank, v in views.items() if v.last and not v.last.operation.startswith("gloo:")}
    alike = {rank: each for rank, each in (done | waits).items() if each.number == call.number}
    if call.number and len({each.operation for each in alike.values()}) > 1:
        sides = fold((rank, _entry(each)) for rank, each in alike.items())
        called = ", but ".join(f"{_ranks(side)} called {_entry(alike[side[0]])}" for side in sides)
        yield _Finding(f"mismatched collectives{_unless_default(group)}: {called}")
        return
    others = [rank for rank in group.members if rank not in waits]
    name = call.operation.rpartition(":")[2] + (f" #{call.number}" if call.number > 1 else "")
    absent = [
        rank
        for rank in others
        if rank in world and _is_missing(views.get(rank), world[rank], group, call, len(others) == 1)
    ]
    if absent:
        text = f"{_ranks(absent)} {'are' if absent[1:] else 'is'} missing from {name} in {_name(group)}"
        yield _Finding(text, absent, [rank for rank, each in waits.items() if each.blocks])
    elif not group.is_default:  # Of the default group, the stacks say as much.
        same = [rank for rank in alike if rank in waits and waits[rank].operation == call.operation]
        yield _Finding(f"{_wait(same)} in {name} in {_name(group)}")


def _is_missing(view: Group | None, own: Sequence[Group], group: Group, call: Call, is_alone: bool) -> bool:
    """Whether a member that is in no collective of the group has yet to make this call.

    It may instead have finished the call, or have begun it asynchronously where no recorder sees that.
    """
    needs_all = bool(_NEEDS_ALL.search(call.operation))
    if view is None:  # It has left the group or never joined it, unless it knows it by another name.
        return needs_all and all(each.members != group.members for each in own)
    if view.recorded == Recorded.ALL and call.number:
        return view.counts.get(COLLECTIVES, 0) < call.number
    if view.started == 0:
        return True
    if view.recorded != Recorded.NOTHING:
        return needs_all
    return needs_all and is_alone and view.started is not None and view.started < (group.started or 0)


def _in_transfers(views: Mapping[int, Group]) -> Iterator[_Finding]:
    waits = [
        (rank, call)
        for rank, view in views.items()
        for call in view.waits
        if call.is_transfer and (not call.in_batch or _is_unanswered(rank, call, views))
    ]
    for same in fold(((rank, call), _transfer(call)) for rank, call in waits):
        call = same[0][1]
        text = f"{_wait([rank for rank, _ in same])} {_transfer(call)}{_unless_default(_any(views))}"
        blocked = [rank for rank, each in same if each.blocks and not _is_under_way(rank, each, views)]
        yield _Finding(text, [] if call.peer is None else [call.peer], blocked)


def _answer(rank: int, call: Call) -> Call:
    return replace(call, operation="recv" if call.operation == "send" else "send", peer=rank)


def _is_under_way(rank: int, call: Call, views: Mapping[int, Group]) -> bool:
    answer = _answer(rank, call)
    return any(
        (each.operation, each.tag) == (answer.operation, answer.tag) and each.peer in (rank, None)
        for peer, view in views.items()
        if peer == call.peer
        for each in view.waits
    )


def _is_unanswered(rank: int, call: Call, views: Mapping[int, Group]) -> bool:
    """A batch finishes as a whole, so only the peer can tell whether this part of it holds it up."""
    if call.peer is None or (peer := views.get(call.peer)) is None or peer.recorded != Recorded.ALL:
        return False
    return peer.counts.get(_answer(rank, call).series, 0) < call.number


def _line(findings: Sequence[_Finding]) -> str:
    awaited: dict[int, list[int]] = {}
    for finding in findings:
        for rank in finding.blocked:
            awaited.setdefault(rank, []).extend(finding.awaited)
    # The cause is likeliest at a rank that others wait for, and that waits for nobody.
    ordered = sorted(findings, key=lambda each: (not each.awaited, all(map(awaited.get, each.awaited))))
    clauses = [each.text for each in ordered]
    if len(clauses) > _MOST_CLAUSES:
        clauses[_MOST_CLAUSES - 1 :] = [f"{len(clauses) - _MOST_CLAUSES + 1} more waits"]
    try:
        graphlib.TopologicalSorter(awaited).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][:0:-1]
        start = cycle.index(min(cycle))
        steps = [*map(str, cycle[start:] + cycle[: start + 1])]
        if len(cycle) > _LONGEST_CYCLE:
            steps[3:-2] = ["..."]
        clauses.append(f"the waits form a cycle: {' -> '.join(steps)}")
    return "; ".join(clauses)


def _describe_group(views: Mapping[int, Group], world: _World) -> list[str]:
    """Nothing for a group in which no member waits, and all have done the same."""
    states = {rank: _state(view) for rank, view in views.items()}
    if len({*states.values()}) == 1 and not _any(views).waits:
        return []
    for rank in set(_any(views).members) - states.keys():
        states[rank] = "no such group" if rank in world else "no answer"
    lines = (f"    {_ranks(ranks)}: {states[ranks[0]]}" for ranks in fold(sorted(states.items())))
    return [f"  {_name(_any(views))}", *lines]


def _state(view: Group) -> str:
    if view.waits:
        calls = (_transfer(each) if each.is_transfer else f"in {_entry(each)}" for each in view.waits)
        return f"waiting {'for a batch ' * any(each.in_batch for each in view.waits)}{', '.join(calls)}"
    if view.last:
        return f"finished {_entry(view.last)}"
    if view.recorded == Recorded.ALL:
        return "called no collective"
    begun = "" if view.started is None else f"calls begun: {view.started}, "
    return f"{begun}none in the flight recorder (see TORCH_FR_BUFFER_SIZE)"


def _entry(call: Call) -> str:
    return " ".join(filter(None, [f"#{call.number}" if call.number else "", call.operation, call.sizes]))


def _transfer(call: Call) -> str:
    peer = "any rank" if call.peer is None else f"rank {call.peer}"
    tag = f" with tag {call.tag}" if call.tag else ""
    return f"to {'send to' if call.operation == 'send' else 'receive from'} {peer}{tag}"


def _name(group: Group) -> str:
    if group.is_default:
        return "the default group"
    # A name that is no number may be a hash of 40 digits.
    name = " ".join(group.description.split()) or re.sub(r"^([0-9a-f]{8})[0-9a-f]{32}$", r"\1", group.name)
    return f"group {name} ({_ranks(group.members)})"


def _unless_default(group: Group) -> str:
    return "" if group.is_default else f" in {_name(group)}"


def _wait(ranks: Sequence[int]) -> str:
    return f"{_ranks(ranks)} {'wait' if ranks[1:] else 'waits'}"


def _ranks(ranks: Sequence[int]) -> str:
    """For example `ranks 0, 1, 4-7`."""
    parts = []
    for _, pairs in groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0]):
        run = [str(rank) for _, rank in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 3 else run
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(parts)}"
