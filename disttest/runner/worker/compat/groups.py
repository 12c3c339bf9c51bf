"""What this process waits for in each of torch's process groups.

The facts come from torch's table of groups, from its flight recorders, and from the arguments of the
functions in which other threads wait. Nothing is imported or changed, so a healthy test can be asked too.
"""

import contextlib
import ctypes
import json
import os
import re
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from types import FrameType
from typing import Any

from disttest.runner.protocol.events import Call, Group, Recorded

_C10D = "torch.distributed.distributed_c10d"
_COLLECTIVE = re.compile(r"_?(all_|monitored_)?(reduce|gather|scatter|broadcast|to_all|barrier)")
_TRANSFER = re.compile(r"\w+:(send|recv) \d+(?:->|<-)(\d+)")  # These are ranks within the group.
_RELAXED = 2
"""The capture mode in which a thread's calls leave other threads' captures alone."""
_loads = json.loads  # Bound now, since tests mock it.
Entry = dict[str, Any]


def process_groups() -> tuple[Group, ...] | None:
    """The groups of which this process is a member. None where torch does not tell."""
    c10d: Any = sys.modules.get(_C10D)
    try:
        if c10d is None or (default := c10d._world.default_pg) is None:
            return ()
        _spare_captures()
        dumps = {True: _dump("_dump_fr_trace_json"), False: _dump("_dump_nccl_trace_json")}
        threads = list(_threads_in_calls(default))
        found = []
        for group, ranks in list(c10d._world.pg_group_ranks.items()):
            if isinstance(group, int):  # It stands for the groups of which this process is no member.
                continue
            members = tuple(sorted(ranks, key=ranks.get))
            started, recorded, entries = _history(group, dumps)
            name = c10d._world.pg_names[group]
            known = Group(name, _description(group), members, default.rank(), group is default, started)
            known = with_entries(known, recorded, entries)
            for used, function, arguments, is_main in threads:
                if used is group:
                    known = _with_thread(known, function, arguments, is_main)
            found.append(known)
        return tuple(found)
    except Exception:
        return None


def _spare_captures() -> None:
    """NCCL's recorder asks the GPU about its events, which would fail another thread's graph capture."""
    # CUDA's own runtime would open a context on the first device, so this goes to its driver.
    for library, prefix in (("libcuda.so.1", "cu"), (sys.modules["torch._C"].__file__, "hip")):
        with contextlib.suppress(OSError, AttributeError):
            exchange = ctypes.CDLL(library, os.RTLD_NOLOAD)[f"{prefix}ThreadExchangeStreamCaptureMode"]
            exchange(ctypes.byref(ctypes.c_int(_RELAXED)))


def _description(group: Any) -> str:
    return "" if group.group_desc == "undefined" else str(group.group_desc)


def _dump(function: str) -> dict[str, Any]:
    try:
        return dict(_loads(getattr(sys.modules["torch._C._distributed_c10d"], function)(True, False)))
    except Exception:
        return {}


def _history(group: Any, dumps: dict[bool, dict[str, Any]]) -> tuple[int | None, Recorded, list[Entry]]:
    """What the group's backends have begun. Gloo has one recorder, and NCCL another."""
    try:
        backends = {each.name(): each for each in map(group._get_backend, group._device_types)}
        counts = {name: int(each._get_sequence_number_for_group()) for name, each in backends.items()}
    except Exception:  # Not every backend counts its calls.
        counts = {}
    if not counts:
        return None, Recorded.NOTHING, []
    parts = [
        entries_of(dumps[name == "gloo"], group.group_name, count, is_gloo=name == "gloo")
        for name, count in counts.items()
    ]
    entries = sorted((entry for _, own in parts for entry in own), key=lambda each: each["time_created_ns"])
    return sum(counts.values()), min(recorded for recorded, _ in parts), entries


def entries_of(
    dump: dict[str, Any], name: str, started: int, *, is_gloo: bool
) -> tuple[Recorded, list[Entry]]:
    """A group's entries in a recorder, and whether they are all that it ever had."""
    ring = dump.get("entries", ())
    named = [entry for entry in ring if entry["process_group"][0] == name]
    # A destroyed group leaves its entries behind, and the next one takes its name.
    own = [entry for entry in named if entry["pg_id"] == named[-1]["pg_id"]]
    if own and own[-1]["collective_seq_id"] > started:
        own = []
    has_dropped = bool(ring) and ring[0]["record_id"] > 0
    if is_gloo and not has_dropped and (ring or dump.get("pg_config")):
        return Recorded.ALL, own
    if not own:
        return (Recorded.NOTHING if started or has_dropped else Recorded.ALL), []
    is_first = own[0]["collective_seq_id"] + own[0]["p2p_seq_id"] <= 1
    return (Recorded.ALL if is_first else Recorded.LATEST), own


def with_entries(group: Group, recorded: Recorded, entries: Sequence[Entry]) -> Group:
    """Add the first unfinished collective and transfers, behind which later ones may only be queued.

    The calls are counted here, since gloo's own numbers also count its sends and receives.
    """
    counts: Counter[str] = Counter()
    collective, last = None, None
    transfers: list[Call] = []
    # The parts of a batch share their numbers. Only an entry after them tells whether they have finished.
    for _, together in groupby(entries, lambda e: (e["pg_id"], e["collective_seq_id"], e["p2p_seq_id"])):
        batch = list(together)
        parts = filter(None, (_TRANSFER.fullmatch(entry["profiling_name"]) for entry in batch))
        calls = []
        for call in [Call(part[1], peer=group.members[int(part[2])]) for part in parts] or [
            Call(batch[0]["profiling_name"], str(batch[0].get("input_sizes", [])))
        ]:
            counts[call.series] += 1
            number = counts[call.series] if recorded == Recorded.ALL else 0
            calls.append(replace(call, number=number, blocks=not call.operation.startswith("gloo:")))
        is_finished = batch[-1].get("retired") or batch[-1].get("state") == "completed"
        if calls[0].is_transfer:
            transfers = transfers or ([] if is_finished else calls)
        else:
            last, collective = calls[0], collective or (None if is_finished else calls[0])
    if len(transfers) > 1:
        transfers = [replace(call, in_batch=True) for call in transfers]
    waits = (*filter(None, [collective]), *transfers)
    return replace(group, recorded=recorded, counts=dict(counts), last=last, waits=waits)


def _threads_in_calls(default: Any) -> Iterator[tuple[Any, str, dict[str, Any], bool]]:
    """The group, function and arguments of each thread that is in a call, and whether it is the main one."""
    frame: FrameType | None
    for thread, frame in sys._current_frames().items():
        # A hunt wraps the native functions, so our own frames may lie below torch's.
        while frame and str(frame.f_globals.get("__name__")).startswith(("disttest.", "contextlib")):
            frame = frame.f_back
        if frame and frame.f_globals.get("__name__") == _C10D:
            function = frame.f_code.co_name
            if function in ("send", "recv", "isend", "irecv") or _COLLECTIVE.match(function):
                arguments = dict(frame.f_locals)
                group = default if arguments.get("group") is None else arguments["group"]
                yield group, function, arguments, thread == threading.main_thread().ident


def _with_thread(group: Group, function: str, arguments: dict[str, Any], is_main: bool) -> Group:
    """Add the call that a thread is in. Gloo records no transfer, and NCCL no call that still connects."""
    call = Call(function, blocks=is_main)
    if side := {"send": "dst", "recv": "src"}.get(function.removeprefix("i")):
        peer, within = arguments.get(side), arguments.get(f"group_{side}")
        peer = peer if within is None else group.members[within]
        peer = None if peer is None else int(peer)
        call = Call(function.removeprefix("i"), peer=peer, tag=int(arguments.get("tag", 0)), blocks=is_main)
    waits = {each.series: each for each in group.waits}
    known = waits.get(call.series, call)
    waits[call.series] = replace(known, blocks=known.blocks or is_main)
    return replace(group, waits=tuple(waits.values()))
