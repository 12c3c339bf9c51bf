"""Recognise a foreign list by its content, and turn it into skiplist entries."""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from disttest.core.errors import InputError
from disttest.skips.lists.importers.disabled_json import is_disabled_value, read_disabled_json
from disttest.skips.lists.importers.found import FoundList, FoundTest, ListFlags, When
from disttest.skips.lists.importers.lines import read_lines
from disttest.skips.lists.importers.python_literal import read_python
from disttest.skips.lists.importers.python_variables import literal_variables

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
            return read_python(_parse(text), str(path), flags)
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
    module = _parse("(" + _JSON_WORD.sub(lambda word: repr(json.loads(word[0])), text) + ")")
    match module.body:
        case [ast.Expr(ast.Dict(keys, values))] if any(map(is_disabled_value, data.values())):
            pairs = zip(filter(None, keys), values, strict=True)
            members = ((key.lineno, ast.literal_eval(key), ast.literal_eval(value)) for key, value in pairs)
            return read_disabled_json(members, flags)
    return read_python(module, str(path), flags)


def _has_python_list(text: str) -> bool:
    try:
        return bool(literal_variables(_parse(text)))
    except (SyntaxError, ValueError):
        return False


def _parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Such as an invalid escape in a file that we only read.
        return ast.parse(text)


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
