"""PyTorch's disabled-tests JSON, with the meaning that `check_if_enable` gives it.

"test_x (__main__.TestX)": [issue or note, [platforms]]
"test_x (__main__.TestX)": [issue number, issue URL, [platforms]]
"""

import re
from collections.abc import Iterable
from typing import Any

from disttest.core.patterns import PytorchName
from disttest.skips.lists.importers.found import PYTORCH_TAGS, FoundList, FoundTest, ListFlags, When

_MODE_TAGS = ("asan", "dynamo", "dynamo_wrapped", "inductor", "slow")
"""Ways to run the tests, which no fact of a machine tells."""
# PyTorch reads a key's first two words, and of the second only the last name.
_KEY = re.compile(r"\s*(\S+)\s+\((?:\S*\.)?(\S*)\)(?!\S)")


def is_disabled_value(value: Any) -> bool:
    match value:
        case [_, list(tags)] | [_, _, list(tags)]:
            return all(isinstance(tag, str) for tag in tags)
    return False


def read_disabled_json(members: Iterable[tuple[int, str, Any]], flags: ListFlags) -> FoundList:
    """`members` are the object's lines, keys and values."""
    found = FoundList()
    last: dict[str, tuple[int, Any]] = {}
    for line, key, value in members:
        if key in last and last[key][1] != value:
            found.leave_out(last[key][0], key, f"line {line} repeats the key, and PyTorch reads the last")
        last[key] = line, value

    for key, (line, value) in last.items():
        words = _KEY.match(key)
        pattern = f"{words[1]} (__main__.{words[2]})" if words else ""
        if not is_disabled_value(value):
            found.leave_out(line, key, "its value is not [issue, [platforms]] or [number, URL, [platforms]]")
        elif not PytorchName.parse(pattern):
            found.leave_out(line, key, "not `test (__main__.Class)`, so PyTorch matches it to no test")
        elif (when := _conditions(key, line, value[-1], flags, found)) is not None:
            note = str(value[-2] or "")
            reason, issue = ("", note) if note.startswith(("http://", "https://")) else (note, "")
            found.tests.append(FoundTest(pattern, line, reason, issue, when))
    return found


def _conditions(
    key: str, line: int, tags: list[str], flags: ListFlags, found: FoundList
) -> list[When] | None:
    """The alternatives under which the test is disabled, or None where none can be carried over."""
    # PyTorch compares tags as they are spelled: to it, `ROCm` is unknown.
    named = {tag: flags.own_tag(tag) or PYTORCH_TAGS.get(tag) for tag in tags if tag.strip()}
    known = [when for when in named.values() if when]
    effect = "the other tags are kept" if known else "the test is left out"
    for tag in (tag for tag, when in named.items() if not when):
        cause = "is a way to run tests, not a machine" if tag in _MODE_TAGS else "is unknown to PyTorch"
        if (meant := tag.strip().lower()) != tag and meant in (*PYTORCH_TAGS, *_MODE_TAGS):
            cause += f", which spells it {meant!r}"
        found.warn(line, f"{key!r}: tag {tag!r} {cause}; {effect} (see --tag)")
    # PyTorch itself would disable it everywhere, but its forks name their own machines in such tags.
    return None if named and not known else known
