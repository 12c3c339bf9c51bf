"""Split a plan into shards, the same way on every machine.

The split reads only ids, isolation and timings. It ignores decisions, which differ with the
hardware and the skiplists, and the order of collection, which a plugin may shuffle.
"""

import hashlib
import heapq
import json
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from disttest.core.errors import InputError
from disttest.core.files import write_atomically
from disttest.core.ids import Variant, split_id, split_variant, with_variant
from disttest.core.plan import Plan, PlannedTest
from disttest.core.result import Shard


def select_shard(
    tests: Sequence[PlannedTest], index: int, count: int, timings: Mapping[str, float]
) -> tuple[list[PlannedTest], Shard]:
    """The tests of one shard, in the plan's order."""
    shard_of = split_tests(tests, count, timings)
    digest = hashlib.sha256(json.dumps([count, sorted(shard_of.items())]).encode()).hexdigest()
    return [test for test in tests if shard_of[test.id] == index], Shard(index, count, digest[:16])


def split_tests(tests: Sequence[PlannedTest], count: int, timings: Mapping[str, float]) -> dict[str, int]:
    """Each id with its shard, from 1: the longest first, each to the shard with the least so far."""
    # Whole milliseconds add up alike in any order; at least one, so that instant tests spread too.
    known = {test.id: max(1, round(timings[test.id] * 1000)) for test in tests if test.id in timings}
    average = sum(known.values()) // len(known) if known else 1
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for test in tests:
        groups[_group(test)].append(test.id)
    weights = {name: sum(known.get(test_id, average) for test_id in ids) for name, ids in groups.items()}

    def order(name: str) -> tuple[int, Variant, int, str]:
        # Dealt out by name, alternating cases (gloo, nccl, gloo...) would gather in alternate shards.
        return -weights[name], split_variant(name)[1], zlib.crc32(name.encode(errors="replace")), name

    loads = [(0, index) for index in range(1, count + 1)]
    shard_of = {}
    for name in sorted(groups, key=order):
        load, index = loads[0]
        heapq.heapreplace(loads, (load + weights[name], index))
        for test_id in groups[name]:
            shard_of[test_id] = index
    return shard_of


def _group(test: PlannedTest) -> str:
    """A name that is equal for tests that share their processes, and so must share a shard."""
    if test.settings.isolation not in ("class", "file"):
        return test.id
    parts = split_id(test.id)
    classes = parts.classes if test.settings.isolation == "class" else ()
    return with_variant("::".join((parts.file, *classes)), parts.variant)


def write_split(path: Path, plan: Plan) -> None:
    """Store every test of the run with its shard, for an executor that collects nothing itself.

    The first shard that has a plan writes the file, so the tests of a shard that never starts are known.
    """
    if plan.shard and not path.exists():
        shard_of = split_tests(plan.unsharded, plan.shard.count, plan.timings)
        rows = [(test.id, test.source.suite.name, shard_of[test.id]) for test in plan.unsharded]
        write_atomically(path, json.dumps({"split": 1, "tests": rows}))


def read_split(path: Path) -> dict[str, tuple[str, int]] | None:
    """Each id with its suite and its shard, or None while no job has got that far."""
    try:
        return {test_id: (suite, shard) for test_id, suite, shard in json.loads(path.read_bytes())["tests"]}
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged; delete it, or start a new run") from None
