"""How the login node, which collects nothing, learns the whole plan: the first job to know it writes it.

That names the tests of a job that never starts, and gives the progress its total.
"""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from disttest.core.errors import InputError
from disttest.core.files import write_atomically
from disttest.core.plan import PlannedTest
from disttest.runner.plan.shards import split_tests

SPLIT_VARIABLE = "DISTTEST_SPLIT_FILE"
FORMAT_VERSION = 1


def share_split(tests: Sequence[PlannedTest], count: int, timings: Mapping[str, float]) -> None:
    """Call with the plan before it is sharded. Does nothing outside our Slurm jobs."""
    name = os.environ.get(SPLIT_VARIABLE)
    if name and not Path(name).exists():
        shard_of = split_tests(tests, count, timings)
        rows = [(test.id, test.source.suite.name, shard_of[test.id]) for test in tests]
        write_atomically(Path(name), json.dumps({"split": FORMAT_VERSION, "tests": rows}))


def read_split(path: Path) -> dict[str, tuple[str, int]] | None:
    """Each id with its suite and its shard, or None while no job has got that far."""
    try:
        return {test_id: (suite, shard) for test_id, suite, shard in json.loads(path.read_bytes())["tests"]}
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged; delete it, or start a new run") from None
