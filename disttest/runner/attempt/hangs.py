"""What a report says of the processes that were stuck. Pure."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import indent
from typing import NamedTuple

from disttest.core.text import first_line
from disttest.runner.attempt import stacks
from disttest.runner.attempt.collectives import describe_collectives
from disttest.runner.attempt.observations import Process
from disttest.runner.attempt.stacks import fold, name_group

ABOVE_RANKS = ("main", "launcher")


class Sighting(NamedTuple):
    """Where the processes of a test or an import were, though no deadline had passed."""

    label: str
    """The test's id, or words such as `the import of test_x.py`."""
    where: str
    evidence: str
    file: Path | None = None
    """The file whose tests were being collected."""

    def text(self, when: str = "") -> str:
        return f"{self.label}{when}\n  {self.where}\n\n{indent(self.evidence, '    ')}".rstrip()


def describe_hang(processes: Sequence[Process]) -> tuple[str, str]:
    """One line that says where they are, and then their stacks and collectives."""
    ranks = [process for process in processes if process.id.role not in ABOVE_RANKS]
    stuck = {process.id: process.stack for process in processes if process.stack is not None}
    # Where its own ranks are stuck, the process above them only waits for them.
    own = (each for each in ranks if each.stack and (each.serves_class or not each.is_earlier))
    has_own = any(each.id.role != "other" or any(stuck[each.id].threads) for each in own)
    stuck_ranks = {name: each for name, each in stuck.items() if not has_own or name.role not in ABOVE_RANKS}
    mismatch, collectives = describe_collectives(processes)
    frozen = [f"{process.id.name} had been stopped by a signal" for process in processes if process.frozen]
    skips = {rank.id: rank.verdict.message for rank in ranks if rank.verdict and rank.outcome == "skipped"}
    skipped = [
        f"{name_group(names)} had skipped: {first_line(skips[names[0]])}" for names in fold(skips.items())
    ]
    where = "; ".join(filter(None, [stacks.describe_places(stuck_ranks), *frozen, *skipped, mismatch]))
    return where, "\n\n".join(filter(None, [stacks.describe_stacks(stuck), collectives]))
