"""Shards by their names, such as 2/8, and whether the shards of a report add up to whole plans."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from disttest.core.errors import InputError
from disttest.core.result import RunInfo
from disttest.core.text import some_of

MAX_SHARDS = 10_000


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match:
        raise InputError(f"--shard {text!r}: expected I/N, such as 2/8")
    index, count = int(match[1]), int(match[2])
    if not 1 <= count <= MAX_SHARDS:
        raise InputError(f"--shard {text}: the number of shards must be from 1 to {MAX_SHARDS}")
    if not 1 <= index <= count:
        raise InputError(f"--shard {text}: shards are numbered from 1 to {count}")
    return index, count


def check_shards(infos: Sequence[RunInfo]) -> list[str]:
    """What keeps these runs from adding up to whole plans: one sentence a problem."""
    plans: defaultdict[tuple[str, int], Counter[int]] = defaultdict(Counter)
    for info in infos:
        if info.shard:
            plans[info.shard.plan, info.shard.count][info.shard.index] += 1

    problems = []
    for (plan, count), seen in plans.items():
        which = f" (plan {plan})" if len(plans) > 1 else ""
        absent = [index for index in range(1, min(count, MAX_SHARDS) + 1) if index not in seen]
        doubled = [index for index in sorted(seen) if seen[index] > 1]
        for indices, fault in ((absent, "absent"), (doubled, "doubled: given more than once")):
            if indices:
                problems.append(
                    f"{_name(indices, count)} {'is' if len(indices) == 1 else 'are'} {fault}{which}"
                )
    # Several whole plans, such as those of two suites, merge well.
    if len(plans) > 1 and any(len(seen) < count for (_, count), seen in plans.items()):
        origins = "; ".join(
            f"{_name(sorted(seen), count)} from {plan}" for (plan, count), seen in plans.items()
        )
        problems.insert(
            0,
            f"the shards are from different plans: {origins}. "
            "Every shard needs the same tests, selection, shard count and timings file",
        )
    return problems


def _name(indices: Iterable[int], count: int) -> str:
    names = [f"{index}/{count}" for index in indices]
    return f"shard{'s' if len(names) > 1 else ''} {some_of(names, 10)}"
