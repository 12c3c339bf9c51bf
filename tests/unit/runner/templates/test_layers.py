"""Where a test starts, given what the layers above it have imported."""

from dataclasses import replace
from pathlib import Path

import pytest

from disttest.protocol.events import Imported
from disttest.runner.templates.layers import FileSet, Layer, Needs, SessionKey, choose_start

ALONE, UNASKED = Needs(), Needs(may_share=True)
RANKS = Needs(2, {"WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"})
NOTHING = Imported()


def choose(needs, session=NOTHING, preload=NOTHING, broken="", below_broken="", **files):
    """As if every session that is opened found the same."""
    key = SessionKey(FileSet("s", Path("/x"), (), (), True, **files), (), (), (), None)
    below = Layer("preload", "key", None, preload, below_broken)
    keys = [
        replace(key, bare=bare, **more)
        for bare in (False, True)
        for more in ({}, {"per_rank": True, "world_size": 2})
    ]
    choice = choose_start(key, needs, {each: Layer("session", each, below, session, broken) for each in keys})
    flags = [name for name in ("per_rank", "bare") if getattr(choice.key, name)] + [
        "together"
    ] * choice.together
    return " ".join([choice.start, *flags]), choice.reason


@pytest.mark.parametrize(
    ("needs", "found", "start", "reason"),
    [
        (ALONE, {}, "module", ""),
        (ALONE, {"session": Imported({"RANK": None}, drew="torch's generator")}, "module", ""),
        (RANKS, {"session": Imported({"HOME": "/"})}, "module", ""),
        (RANKS, {"session": Imported({"RANK": None})}, "module per_rank", ""),
        (RANKS, {"session": Imported({"WORLD_SIZE": None})}, "module per_rank", ""),
        (RANKS, {"session": Imported(drew="torch's generator")}, "module per_rank", ""),
        (RANKS, {"each": 2}, "module per_rank", ""),
        (
            RANKS,
            {"session": Imported({"MASTER_PORT": "1"})},
            "libraries per_rank",
            "its import reads MASTER_PORT",
        ),
        (RANKS, {"preload": Imported({"OMP_NUM_THREADS": None})}, "module", ""),
        (
            RANKS,
            {"preload": Imported({"RANK": None})},
            "cold per_rank",
            "a module under `preload` reads RANK",
        ),
        (RANKS, {"preload": Imported(drew="x")}, "cold per_rank", "a module under `preload` draws from x"),
        (ALONE, {"session": Imported(stale=("OMP_NUM_THREADS",))}, "module bare", ""),
        (ALONE, {"session": Imported(owns="started a thread")}, "libraries", "its import started a thread"),
        (
            UNASKED,
            {"session": Imported(owns="listens")},
            "libraries together",
            "isolation: session, since its import listens",
        ),
        (UNASKED, {"together": "of order"}, "libraries together", "isolation: session, since of order"),
        (ALONE, {"together": "of order"}, "module", ""),
        (replace(RANKS, session=True), {}, "libraries per_rank together", ""),
        (ALONE, {"broken": "a fork hung"}, "libraries", "after its import, a fork hung"),
        (
            ALONE,
            {"broken": "a fork hung", "below_broken": "no GPU"},
            "cold",
            "after importing the libraries, no GPU",
        ),
        (ALONE, {"only_cold": "it cannot"}, "cold", "it cannot"),
    ],
)
def test_a_test_starts_as_deep_as_is_faithful(needs, found, start, reason):
    chosen, why = choose(needs, **found)
    assert (chosen, why[: len(reason) or None]) == (start, reason)
