"""PyTorch's disabled-tests JSON, with the meaning that `check_if_enable` gives it.

"test_x (__main__.TestX)": [issue or note, [platforms]]
"test_x (__main__.TestX)": [issue number, issue URL, [platforms]]
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from disttest.core.patterns import PytorchName
from disttest.skips.lists.importers.found import MODE_TAGS, PYTORCH_TAGS, Findings, FoundTest, Meaning, When

_SPACE = re.compile(r"[\s,:]*")


def read_disabled_json(text: str, meaning: Meaning) -> Findings:
    """`text` is a valid JSON object."""
    findings = Findings()
    members: dict[str, tuple[int, Any]] = {}
    for line, key, value in _members(text):
        if key in members and members[key][1] != value:
            findings.leave_out(
                members[key][0], key, f"line {line} repeats the key, and PyTorch reads the last"
            )
        members[key] = line, value

    for key, (line, (*notes, platforms)) in _well_formed(members, findings):
        pattern = _pattern(key)
        if pattern is None:
            findings.leave_out(line, key, "not `test (__main__.Class)`, so PyTorch matches it to no test")
            continue
        when = _conditions(key, line, platforms, meaning, findings)
        if when is not None:
            note = str(notes[-1] or "")
            is_link = note.startswith(("http://", "https://"))
            findings.tests.append(
                FoundTest(pattern, line, "" if is_link else note, note if is_link else "", when)
            )
    return findings


def is_disabled_value(value: Any) -> bool:
    return (
        isinstance(value, list)
        and len(value) in (2, 3)
        and isinstance(value[-1], list)
        and all(isinstance(tag, str) for tag in value[-1])
    )


def _well_formed(
    members: Mapping[str, tuple[int, Any]], findings: Findings
) -> Iterator[tuple[str, tuple[int, Any]]]:
    for key, (line, value) in members.items():
        if is_disabled_value(value):
            yield key, (line, value)
        else:
            findings.leave_out(
                line, key, "its value is not [issue, [platforms]] or [number, URL, [platforms]]"
            )


def _members(text: str) -> Iterator[tuple[int, str, Any]]:
    """Each line, key and value; `json.loads` would lose the lines and repeated keys."""
    decoder = json.JSONDecoder()

    def skip(at: int) -> int:
        return found.end() if (found := _SPACE.match(text, at)) else at

    line, counted, at = 1, 0, skip(text.index("{") + 1)
    while text[at] != "}":
        line, counted = line + text.count("\n", counted, at), at
        key, at = decoder.raw_decode(text, at)
        value, at = decoder.raw_decode(text, skip(at))
        yield line, key, value
        at = skip(at)


def _pattern(key: str) -> str | None:
    words = key.split()
    if len(words) < 2:
        return None
    pattern = f"{words[0]} (__main__.{words[1][1:-1].split('.')[-1]})"
    return pattern if PytorchName.parse(pattern) and words[1][0] + words[1][-1] == "()" else None


def _conditions(
    key: str, line: int, platforms: list[str], meaning: Meaning, findings: Findings
) -> list[When] | None:
    """The alternatives under which the test is disabled, or None where none can be carried over."""
    # PyTorch compares tags as they are spelled: to it, `ROCm` is unknown.
    own = {tag: meaning.own_tag(tag) for tag in platforms if tag.strip()}
    named = {tag: PYTORCH_TAGS.get(tag) if when is None else when for tag, when in own.items()}
    known = [when for when in named.values() if when is not None]
    effect = "the other tags are kept" if known else "the test is left out"
    for tag in (tag for tag, when in named.items() if when is None):
        if tag in MODE_TAGS:
            cause = "is a way to run tests, not a machine"
        else:
            meant = tag.strip().lower()
            cause = "is unknown to PyTorch"
            cause += f", which spells it {meant!r}" if meant in (*PYTORCH_TAGS, *MODE_TAGS) else ""
        findings.losses.append((line, f"{key!r}: tag {tag!r} {cause}; {effect} (see --tag)"))
    # PyTorch itself would disable it everywhere, but its forks name their own machines in such tags.
    return None if named and not known else known
