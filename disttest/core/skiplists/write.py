"""The text of a new skiplist. Editing one that exists is `skips.lists.edit`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

_KEY_ORDER = ("reason", "issue", "owner", "action", "expires", "when")
_PLAIN_ID = re.compile(r"[A-Za-z][\w/.-]*\.py(?:::\w+)*", re.ASCII)


def format_skiplist(entries: Sequence[Mapping[str, Any]], when: Mapping[str, Any] | None = None) -> str:
    """A new skiplist. Each entry has the keys that it has in the file; empty ones are left out.

    An entry may also have `comments`, a mapping from a test to the text to put beside it.
    """
    lines = [f"when: {inline(when)}"] if when else []
    lines.append("entries:" if entries else "entries: []")
    for entry in entries:
        lines += entry_lines(entry, "  - ", "  ")
    return "\n".join(lines) + "\n"


def inline(value: Any) -> str:
    """YAML for a value, on one line."""
    if isinstance(value, str) and _PLAIN_ID.fullmatch(value):
        return value
    text: str = yaml.safe_dump(
        value,
        default_flow_style=True,
        default_style='"' if isinstance(value, str) and not value.isprintable() else None,
        width=2**30,
        allow_unicode=True,
        sort_keys=False,
    )
    return text.removesuffix("\n...\n").rstrip("\n")


def entry_lines(entry: Mapping[str, Any], dash: str, step: str) -> list[str]:
    fields = [f"{key}: {inline(entry[key])}" for key in _KEY_ORDER if entry.get(key)]
    fields.append("tests:")
    for test in entry["tests"]:
        comment = "".join(c if c.isprintable() else " " for c in entry.get("comments", {}).get(test, ""))
        fields.append(f"{step}- {inline(test)}" + (f"  # {comment}" if comment else ""))
    return [dash + fields[0], *(" " * len(dash) + field for field in fields[1:])]
