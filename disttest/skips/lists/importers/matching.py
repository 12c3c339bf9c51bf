"""From what a reader found to patterns that cover the same tests as the list did under its own runner."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from disttest.core.config.kinds import read_pattern
from disttest.core.config.nodes import node_from_data
from disttest.core.errors import InputError
from disttest.core.ids import split_id, split_variant
from disttest.core.pattern_index import PatternIndex
from disttest.core.patterns import PytorchName, starred_names
from disttest.core.wildcards import has_wildcard, literal, pieces_of
from disttest.skips.lists.importers.found import Findings, FoundTest, Meaning, Name, Regex
from disttest.skips.lists.importers.regexes import wildcards_for

# What `pytest -k` takes as one word, less the colon, which no name has outside its parameters.
_KEYWORD = re.compile(r"[\w+./-]+(?:\[[\w+.:/\]-]*)?|[\w+.:/-]*\]")


def settle(findings: Findings, meaning: Meaning, ids: Sequence[str] | None = None) -> Findings:
    """Each test of the result has a final pattern. `ids` are a suite's real tests, if one was given."""
    settled = replace(findings, tests=[], losses=list(findings.losses))
    starred = starred_names(ids or ())
    matched = filter(None, (_as_matched(test, meaning, settled) for test in findings.tests))
    tests = [
        each
        for test in matched
        for each in _without_regex(_with_literal_stars(_rooted(test, meaning), starred, settled))
    ]
    covered = _covered([test.pattern for test in tests], ids or ())
    for test, real in zip(tests, covered, strict=True):
        try:
            read_pattern(node_from_data(test.pattern, ""))
        except InputError as error:
            cause = (
                str(error)
                .lstrip(": ")
                .replace("give the path from root, or change root", "see --strip-prefix")
            )
            settled.losses.append((test.line, f"left out: {cause}"))
            continue
        if test.regex:
            settled.tests += _by_regex(test, test.regex, real if ids is not None else None, settled)
        else:
            settled.tests.append(test)
    if ids is not None:
        _report_unmatched(settled, ids)
    if findings.names_may_be_partial and not (meaning.match or meaning.device):
        _ask_how_names_match(settled, meaning, ids)
    return settled


def _as_matched(test: FoundTest, meaning: Meaning, findings: Findings) -> FoundTest | None:
    name, match = test.name, meaning.match
    if name is None:
        is_open = match == "prefix" and "::" in test.pattern and not test.regex
        return replace(test, pattern=as_prefix(test.pattern)) if is_open else test
    if meaning.device:
        name = _with_device(name, meaning.device)
    scope = f"{name.file or '*'}::{name.cls}" if name.cls else f"{name.file or ''}*"
    if match == "regex" or (meaning.device and ".*" in name.text):
        return replace(test, pattern=scope, regex=Regex(name.text, "name"))
    if match == "substring" and _KEYWORD.fullmatch(name.text):
        return replace(test, pattern=f"{scope if name.cls else name.file or '*'}::*{name.text}*")
    if match == "substring" or not test.pattern:
        findings.leave_out(test.line, name.text, "not the name of a test, nor a part of one")
        return None
    pattern = f"{scope}::{name.text}" if meaning.device else test.pattern
    return replace(test, pattern=as_prefix(pattern) if match == "prefix" else pattern)


def as_prefix(pattern: str) -> str:
    is_whole = pattern.endswith(("]", "*", "/", ".py")) and not pattern.endswith(literal("*"))
    return pattern if is_whole else pattern + "*"


def _with_literal_stars(test: FoundTest, starred: Collection[str], findings: Findings) -> FoundTest:
    """Other runners have no wildcards in a test's parameters. `starred` are real names with a star."""
    if test.pattern in starred:
        return replace(test, pattern=literal(test.pattern))
    found = re.search(r"\[.*\]", test.pattern)
    if not (found and has_wildcard(found[0])) or PytorchName.parse(test.pattern):
        return test
    findings.losses.append(
        (
            test.line,
            f"the * in {found[0]} was taken as part of the name; for a wildcard, remove its backslash",
        )
    )
    parameters = literal("*").join(map(literal, pieces_of(found[0])))
    return replace(test, pattern=test.pattern[: found.start()] + parameters + test.pattern[found.end() :])


def _with_device(name: Name, device: str) -> Name:
    """PyTorch appends the device to a class and to a test, and then the test's dtypes."""
    suffix, text = f"_{device.lower()}", name.text
    if re.fullmatch(r"[\w-]+", text) and f"{suffix}_" not in text:
        text = text.removesuffix(suffix) + suffix + "*"
    return Name(text, name.file, name.cls and name.cls.removesuffix(device.upper()) + device.upper())


def _without_regex(test: FoundTest) -> list[FoundTest]:
    if test.regex is None or (pieces := wildcards_for(test.regex.expression)) is None:
        return [test]
    shape = "{}[{}]" if test.regex.part == "parameters" else "{}::{}"
    return [replace(test, pattern=shape.format(test.pattern, piece), regex=None) for piece in pieces]


def _rooted(test: FoundTest, meaning: Meaning) -> FoundTest:
    path, colons, rest = test.pattern.partition("::")
    has_no_path = path[:1] in ("", "*") or PytorchName.parse(test.pattern)
    if has_no_path or not (meaning.add_prefix or meaning.strip_prefix):
        return test
    moved = posixpath.normpath(posixpath.join(meaning.add_prefix or "", path))
    if meaning.strip_prefix:
        moved = moved.removeprefix(posixpath.normpath(meaning.strip_prefix) + "/")
    return replace(test, pattern=moved + ("/" if path.endswith("/") else "") + colons + rest)


def _covered(patterns: Sequence[str], ids: Sequence[str]) -> list[list[str]]:
    covered: list[list[str]] = [[] for _ in patterns]
    if ids:
        index = PatternIndex(patterns)
        for test_id in ids:
            for position in index.find(test_id):
                covered[position].append(test_id)
    return covered


def _by_regex(
    test: FoundTest, regex: Regex, real: Sequence[str] | None, findings: Findings
) -> Iterator[FoundTest]:
    try:
        expression = re.compile(regex.expression)
    except re.error as error:
        return findings.leave_out(test.line, regex.expression, f"not a regular expression: {error}")
    if real is None:
        why = "no pattern with * says this; give --suite, and the tests that it matches are listed"
        return findings.leave_out(test.line, regex.expression, why)
    matched = []
    for node in dict.fromkeys(split_variant(test_id)[0] for test_id in real):
        name = split_id(node).name
        if expression.match(name if regex.part == "name" else name.partition("[")[2][:-1]):
            matched.append(node)
    if not matched:
        findings.leave_out(test.line, regex.expression, f"it matches no test of {test.pattern} here")
    yield from (replace(test, pattern=literal(node), regex=None) for node in matched)


def _report_unmatched(findings: Findings, ids: Sequence[str]) -> None:
    covered = _covered([test.pattern for test in findings.tests], ids)
    for test, real in zip(findings.tests, covered, strict=True):
        if not real:
            findings.losses.append(
                (
                    test.line,
                    f"{test.pattern} matches no test here; it was kept, as other hardware may have one",
                )
            )


def _ask_how_names_match(findings: Findings, meaning: Meaning, ids: Sequence[str] | None) -> None:
    named = [test for test in findings.tests if test.name]
    if ids is not None:
        # Where the loosest reading covers no more of the real tests, there is nothing to ask.
        loosely = (_as_matched(test, replace(meaning, match="substring"), Findings()) for test in named)
        wide = _covered(
            [_rooted(each or test, meaning).pattern for each, test in zip(loosely, named, strict=True)], ids
        )
        exact = _covered([test.pattern for test in named], ids)
        named = [test for test, more, fewer in zip(named, wide, exact, strict=True) if len(more) > len(fewer)]
    if named and (first := named[0].name):
        findings.losses.append(
            (
                named[0].line,
                f"names such as {first.text!r} ({len(named):,} in all) were taken as whole names, but "
                "may be parts of names; say which with --match, or with --device where they lack its suffix",
            )
        )
