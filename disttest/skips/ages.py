"""How old a skip is: the day on which its line was committed."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timezone
from pathlib import Path

from disttest.core.git import find_repository
from disttest.core.text import counted


def line_dates(path: Path, lines: Iterable[int] = ()) -> dict[int, date]:
    """When each line, or each of these, was committed. Empty outside git, and in a shallow clone."""
    real = path.resolve()
    repository = find_repository([real.parent])
    blame = repository.blame(real, sorted(set(lines))) if repository else ""
    found = re.findall(r"^[0-9a-f]{40,} \d+ (\d+).*\n.*\n.*\nauthor-time (\d+)$", blame, re.MULTILINE)
    return {int(line): datetime.fromtimestamp(int(time), timezone.utc).date() for line, time in found}


def dates_in(places: Iterable[tuple[Path, int]]) -> dict[tuple[Path, int], date]:
    lines = defaultdict(list)
    for path, line in places:
        lines[path].append(line)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        dates = zip(lines, pool.map(line_dates, lines, lines.values()), strict=True)
        return {(path, line): day for path, days in dates for line, day in days.items()}


def age(since: date | None, today: date) -> str:
    return f"{counted(max((today - since).days, 0), 'day')} old" if since else ""
