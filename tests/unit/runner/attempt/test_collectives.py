"""Who waits for whom, from entries in the form that torch's flight recorders write."""

from dataclasses import replace

import pytest

from disttest.runner.attempt.collectives import describe_collectives
from disttest.runner.attempt.observations import Process
from disttest.runner.attempt.stacks import Stack
from disttest.runner.protocol import wire
from disttest.runner.protocol.events import Call, Group
from disttest.runner.protocol.names import ProcessId
from disttest.runner.worker.compat.groups import entries_of, with_entries


def recorded(group, *calls, backend="nccl", dropped=0, earlier=()):
    """The group after these calls. One with a `?` is unfinished, and a list is a batch of NCCL's."""
    entries, collectives, transfers = [*earlier], dropped, 0
    for call in calls:
        names = call if isinstance(call, list) else [call]
        is_transfer = names[0].startswith(("send", "recv"))
        transfers += is_transfer and backend == "nccl"
        collectives += not is_transfer or backend == "gloo"
        for name in names if backend == "nccl" or not is_transfer else ():
            entries.append({
                "record_id": dropped + len(entries),
                "pg_id": 7,
                "process_group": [group.name, "undefined"],
                "collective_seq_id": collectives,
                "p2p_seq_id": transfers,
                "profiling_name": f"{backend}:{name.rstrip('?')}",
                "input_sizes": [[1]],
                "retired": name is names[-1] and not name.endswith("?"),
            })  # fmt: skip
    dump = {"entries": entries, "pg_config": {"": {}}}
    found = entries_of(dump, group.name, collectives, is_gloo=backend == "gloo")
    return with_entries(replace(group, started=collectives), *found)


def default(rank, size=2, **facts):
    return Group("0", "default_pg", tuple(range(size)), rank, True, **facts)


def process(number, *groups, **facts):
    sent = tuple(wire.decode(wire.encode(groups)))
    return Process(ProcessId("rank", number), **{"collectives": sent, "stack": Stack(()), **facts})


def ranks(*calls, **options):
    return [
        process(rank, recorded(default(rank, len(calls)), *own, **options)) for rank, own in enumerate(calls)
    ]


def line(processes):
    return describe_collectives(processes)[0]


MISSING = "rank 1 is missing from all_reduce in the default group"
SECOND = "rank 1 is missing from all_reduce #2 in the default group"


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([["all_reduce?"], []], MISSING),
        ([["barrier", "all_reduce?"], ["barrier"]], SECOND),
        # The host does not wait for a collective, so rank 0 has queued further ones.
        ([["barrier", "all_reduce?", "broadcast?"], ["barrier"], ["barrier", "all_reduce?"]], SECOND),
        ([["all_reduce?"], ["all_reduce?"]], ""),
        ([["all_reduce?", "barrier?"], ["all_reduce?"]], ""),
        ([["broadcast", "broadcast"], ["broadcast"]], ""),
        ([["broadcast"], [], ["broadcast?"]], MISSING.replace("all_reduce", "broadcast")),
        # Transfers are no collectives, whatever numbers they use up.
        ([["send 0->1", "send 0->2", "all_reduce?"], ["recv 1<-0"], ["recv 2<-0", "all_reduce?"]], MISSING),
        ([["send 0->2", "gather?"], ["gather"], ["recv 2<-0", "gather?"]], ""),
    ],
)
def test_a_rank_is_missing_if_it_has_begun_fewer_collectives(calls, expected, backend):
    assert line(ranks(*calls, backend=backend)) == expected


def test_different_calls_in_one_place_are_a_mismatch():
    assert line(ranks(["all_reduce?"], ["broadcast"])) == (
        "mismatched collectives: rank 0 called #1 nccl:all_reduce [[1]], "
        "but rank 1 called #1 nccl:broadcast [[1]]"
    )


@pytest.mark.parametrize(("operation", "expected"), [("all_reduce", MISSING), ("broadcast", "")])
def test_without_the_oldest_entries_only_a_call_that_needs_all_tells(operation, expected):
    assert line(ranks([f"{operation}?"], [operation], backend="gloo", dropped=5000)) == expected


@pytest.mark.parametrize(("backend", "own"), [("nccl", []), ("gloo", ["send 1->0"])])
def test_the_entries_of_a_destroyed_group_make_no_mismatch(backend, own):
    old = {"record_id": 0, "pg_id": 0, "process_group": ["0"], "collective_seq_id": 1, "p2p_seq_id": 0}
    earlier = [{**old, "profiling_name": f"{backend}:barrier", "retired": True}]
    assert line(ranks(["all_reduce?"], own, backend=backend, earlier=earlier)) == ("" if own else MISSING)


@pytest.mark.parametrize(
    ("others", "expected"),
    [([0], MISSING), ([0, 5], MISSING), ([4], MISSING), ([5], ""), ([4, 4], ""), ([None], "")],
)
def test_without_a_recorder_a_rank_may_have_begun_the_call_unseen(others, expected):
    size = len(others) + 1
    waiting = process(0, default(0, size, started=5, waits=(Call("all_reduce"),)))
    rest = [process(rank, default(rank, size, started=count)) for rank, count in enumerate(others, 1)]
    assert line([waiting, *rest]) == expected


@pytest.mark.parametrize(
    ("facts", "operation", "expected"),
    [
        ({"collectives": None}, "all_reduce", ""),
        ({"collectives": None, "exit_code": -9}, "all_reduce", ""),  # We ended it, after its stack.
        ({"collectives": None, "exit_code": 0, "stack": None}, "all_reduce", MISSING),
        ({"collectives": None, "exit_code": 0, "stack": None}, "broadcast", ""),
        ({}, "all_reduce", MISSING),  # It has destroyed its groups.
    ],
)
def test_a_rank_that_is_gone_is_missing_and_a_silent_one_is_not(facts, operation, expected):
    assert line([ranks([f"{operation}?"], [])[0], process(1, **facts)]) == expected


def member(rank, name, members, *calls):
    return process(rank, default(rank, 4), recorded(Group(name, "", members, rank), *calls))


def test_groups_are_told_apart_by_name_and_members():
    clash = [member(0, "1", (0, 1), "barrier"), member(1, "1", (0, 1), "barrier")]
    waiting = member(2, "1", (2, 3), "all_reduce?")
    where = "all_reduce in group 1 (ranks 2, 3)"
    assert line([*clash, waiting, member(3, "1", (2, 3))]) == f"rank 3 is missing from {where}"
    assert line([*clash, waiting, member(3, "2", (2, 3))]) == f"rank 2 waits in {where}"
    assert "rank 3: no answer" in describe_collectives([waiting, process(3, collectives=None)])[1]


def test_other_numbers_than_torchs_are_pointed_out():
    waiting, absent = (each.collectives[0] for each in ranks(["all_reduce?"], []))
    sentence, details = describe_collectives([process(0, absent), process(1, waiting)])
    assert sentence == f"in torch's numbering, {MISSING}"
    assert "torch's rank 1 is rank 0" in details
    assert line([process(0), process(1, waiting)]) == ""


def test_a_fork_or_another_world_is_not_taken_for_a_member():
    waiting, absent = ranks(["all_reduce?"], [])
    fork = Process(ProcessId("helper", started_by=waiting.id), collectives=(default(0, started=0),))
    assert line([waiting, absent, fork]) == MISSING
    assert line([waiting, absent, process(2, default(1, started=0))]) == ""


def test_nccl_gives_peers_as_ranks_of_their_group():
    waiting = member(3, "1", (1, 3), "send 1->0", "recv 1<-0?", "send 1->0?")
    assert line([waiting]) == "rank 3 waits to receive from rank 1 in group 1 (ranks 1, 3)"


def test_of_a_batch_only_the_unanswered_parts_are_named():
    def exchange(rank, end):
        return [f"send {rank}->{(rank + 1) % 4}", f"recv {rank}<-{(rank - 1) % 4}", end]

    calls = [[exchange(rank, "coalesced")] for rank in range(4)]
    assert describe_collectives(ranks(*calls)) == ("", "")
    for rank, end in enumerate(["coalesced?", "coalesced", "coalesced?"]):
        calls[rank].append(exchange(rank, end))
    assert line(ranks(*calls)) == "rank 0 waits to receive from rank 3; rank 2 waits to send to rank 3"


def test_a_transfer_that_both_sides_have_begun_is_no_cycle():
    assert "cycle" not in line(ranks(["send 0->1?"], ["recv 1<-0?"]))
    assert line(ranks(["send 0->1?"], ["send 1->0?"])).endswith("the waits form a cycle: 0 -> 1 -> 0")


def test_the_line_stays_short_and_leads_with_the_cause():
    ring = [[f"recv {rank}<-{(rank + 1) % 64}?"] for rank in range(64)]
    assert line(ranks(*ring)).endswith(
        "rank 3; 61 more waits; the waits form a cycle: 0 -> 1 -> 2 -> ... -> 63 -> 0"
    )
    assert line(ranks(*ring[:-1], [])).startswith("rank 62 waits to receive from rank 63; ")
    assert line(ranks(["barrier?"], *[[]] * 63)) == "ranks 1-63 are missing from barrier in the default group"
