"""Recognise a foreign list by its content, and turn it into skiplist entries."""

import ast
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from disttest.core.errors import InputError
from disttest.core.patterns import PytorchName
from disttest.skips.lists.importers.found import PYTORCH_TAGS, FoundList, FoundTest, ListFlags, When
from disttest.skips.lists.importers.lines import read_lines
from disttest.skips.lists.importers.python_literal import literal_variables, read_python
from disttest.skips.source.modules import parse

_MAX_SHOWN = 10
_JSON_WORD = re.compile(r'"(?:[^"\\]|\\.)*"|null|true|false')
# A reason or comment that says that its test passes, or has to.
_MUST_PASS = re.compile(
    r".*must[ _-]pass.*|(?:(?:tests?|these|that|should|expect(?:ed)?|to|mandatory|now)[ _-])*"
    r"(?:x?pass(?:e[sd]|ing)?|succe(?:ss|eds?)|ok|run|works?|fixed|enabled?|required|mandatory)"
    r"(?:[ _-]tests)?[.:!]?",
    re.IGNORECASE,
)


def read_list(text: str, path: Path, flags: ListFlags) -> FoundList:
    """What the list says, for `matching.resolve` to turn into patterns."""
    # Python takes an accent that is a character of its own for part of the letter before it.
    found = _read(unicodedata.normalize("NFC", text), path, flags)
    for test in found.tests:
        _refuse_other_meanings(test, flags, found)
    if found.refusals:
        line, why = min(found.refusals)
        others = sorted({number for number, _ in found.refusals} - {line})
        more = ", ".join(map(str, others[:_MAX_SHOWN])) + (", ..." if others[_MAX_SHOWN:] else "")
        also = f"; see also line{'s' * (len(others) > 1)} {more}" if others else ""
        raise InputError(f"{path}:{line}: {why}. Nothing was imported{also}")
    return found


def _refuse_other_meanings(test: FoundTest, flags: ListFlags, found: FoundList) -> None:
    """Where one list has a reason, another has the expected outcome or the platform."""
    remarks = (test.reason, *test.comment.split("; "))
    if outcome := next(filter(_MUST_PASS.fullmatch, remarks), None):
        found.refuse(test.line, outcome, "says that the test is to run; keep only the tests to list")
    elif test.reason.lower() == "xfail":
        found.refuse(test.line, test.reason, "is no reason; import such tests apart, with --action xfail")
    elif flags.tag(test.reason) and not test.when:
        found.refuse(test.line, test.reason, "is no reason; import such tests apart, with --when")


def _read(text: str, path: Path, flags: ListFlags) -> FoundList:
    suffix = path.suffix.lower()
    if re.search(r"^entries:", text, re.MULTILINE):
        raise InputError(f"{path} is a skiplist already; put it in skiplists/ as it is")
    try:
        if suffix == ".json" or (suffix != ".py" and re.match(r'\s*(\{|\[\s*")', text)):
            return _read_json(text, path, flags)
        if suffix == ".py" or _has_python_list(text):
            return read_python(parse(text), str(path), flags)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except SyntaxError as error:
        raise InputError(f"{path}:{error.lineno or 1}: not valid Python: {error.msg}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    except (RecursionError, MemoryError):
        raise InputError(f"{path}: nested too deeply for a list of tests") from None
    return read_lines(text, flags)


def _read_json(text: str, path: Path, flags: ListFlags) -> FoundList:
    """Parsed as the Python literal that it nearly is, since `json` loses lines and repeated keys."""
    data = json.loads(text)
    module = parse("(" + _JSON_WORD.sub(lambda word: repr(json.loads(word[0])), text) + ")")
    match module.body:
        case [ast.Expr(ast.Dict(keys, values))] if any(map(_is_disabled_value, data.values())):
            return _read_disabled_tests(zip(filter(None, keys), values, strict=True), flags)
    return read_python(module, str(path), flags)


def _has_python_list(text: str) -> bool:
    try:
        return bool(literal_variables(parse(text)))
    except (SyntaxError, ValueError):
        return False


def entries_of(tests: Sequence[FoundTest], reason: str | None, source: str) -> list[dict[str, Any]]:
    """One entry for the tests that share reason, issue, action and condition, in their first order."""
    entries: dict[str, dict[str, Any]] = {}
    for test in tests:
        why = ": ".join(filter(None, (reason, test.reason))) or f"Imported from {source}"
        shared = {"reason": why, "issue": test.issue, "action": test.action, "when": _any_of(test.when)}
        entry = entries.setdefault(repr(shared), {**shared, "comments": {}})
        entry["comments"].setdefault(test.pattern, test.comment)
    return [{**entry, "tests": list(entry["comments"])} for entry in entries.values()]


def _any_of(alternatives: Sequence[When]) -> When | list[When] | None:
    distinct = list({repr(when): dict(when) for when in alternatives}.values())
    if not all(distinct):
        return None
    return distinct[0] if len(distinct) == 1 else [*distinct] or None


_MODE_TAGS = ("asan", "dynamo", "dynamo_wrapped", "inductor", "slow")
"""Ways to run the tests, which no fact of a machine tells."""
# PyTorch reads a key's first two words, and of the second only the last name.
_KEY = re.compile(r"\s*(\S+)\s+\((?:\S*\.)?(\S*)\)(?!\S)")


def _is_disabled_value(value: Any) -> bool:
    match value:
        case [_, list(tags)] | [_, _, list(tags)]:
            return all(isinstance(tag, str) for tag in tags)
    return False


def _read_disabled_tests(members: Iterable[tuple[ast.expr, ast.expr]], flags: ListFlags) -> FoundList:
    """PyTorch's disabled-tests JSON, with the meaning that `check_if_enable` gives it.

    "test_x (__main__.TestX)": [issue or note, [platforms]]
    "test_x (__main__.TestX)": [issue number, issue URL, [platforms]]
    """
    found = FoundList()
    last: dict[str, tuple[int, Any]] = {}
    for name, node in members:
        line, key, value = name.lineno, ast.literal_eval(name), ast.literal_eval(node)
        if key in last and last[key][1] != value:
            found.leave_out(last[key][0], key, f"line {line} repeats the key, and PyTorch reads the last")
        last[key] = line, value

    for key, (line, value) in last.items():
        words = _KEY.match(key)
        pattern = f"{words[1]} (__main__.{words[2]})" if words else ""
        if not _is_disabled_value(value):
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
