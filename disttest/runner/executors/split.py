"""Every test of a run with its shard, for an executor that starts shards and collects nothing itself.

The first shard that has a plan writes the file. It names the tests of a shard that never starts, and gives
the progress its total.
"""

import json
from pathlib import Path

from disttest.core.errors import InputError
from disttest.core.files import write_atomically
from disttest.core.plan import Plan
from disttest.runner.plan.shards import split_tests

FORMAT_VERSION = 1


def write_split(path: Path, plan: Plan) -> None:
    if plan.shard and not path.exists():
        shard_of = split_tests(plan.unsharded, plan.shard.count, plan.timings)
        rows = [(test.id, test.source.suite.name, shard_of[test.id]) for test in plan.unsharded]
        write_atomically(path, json.dumps({"split": FORMAT_VERSION, "tests": rows}))


def read_split(path: Path) -> dict[str, tuple[str, int]] | None:
    """Each id with its suite and its shard, or None while no job has got that far."""
    try:
        return {test_id: (suite, shard) for test_id, suite, shard in json.loads(path.read_bytes())["tests"]}
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged; delete it, or start a new run") from None
