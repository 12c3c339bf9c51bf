"""From what a reader found to patterns that cover the same tests as the list did under its own runner."""

import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from disttest.core.ids import split_id, split_variant
from disttest.core.patterns import (
    PatternIndex,
    PytorchName,
    has_wildcard,
    literal,
    pattern_problem,
    pieces_of,
    starred_names,
)
from disttest.skips.lists.importers.found import BareName, FoundList, FoundTest, ListFlags, Regex, as_prefix

# What `pytest -k` takes as one word, less the colon, which no name has outside its parameters.
_KEYWORD = re.compile(r"[\w+./-]+(?:\[[\w+.:/\]-]*)?|[\w+.:/-]*\]")

Spellings = Sequence[str]
"""A test's id, and then the same from each other root."""


def resolve(found: FoundList, flags: ListFlags, ids: Sequence[Spellings] | None = None) -> None:
    """Give each test of `found` its final pattern. `ids` are a suite's real tests, if one was given."""
    starred = starred_names(test_id for spellings in ids or () for test_id in spellings)
    tests = []
    for test in filter(None, (_as_matched(test, flags, found) for test in found.tests)):
        pattern = _with_literal_stars(_rooted(test.pattern, flags), starred, test.line, found)
        if problem := pattern_problem(pattern):
            found.warn(test.line, f"left out: {problem} (see --strip-prefix and --add-prefix)")
        else:
            tests += _with_wildcards(replace(test, pattern=pattern))

    found.tests = []
    for test, covered in zip(tests, _covered([test.pattern for test in tests], ids or ()), strict=True):
        if test.regex:
            matches = _regex_matches(test, test.regex, None if ids is None else covered, found)
            found.tests += (replace(test, pattern=literal(node), regex=None) for node in matches)
            continue
        found.tests.append(test)
        if ids is not None and not covered:
            kept = "it was kept, as other hardware may have one"
            found.warn(test.line, f"{test.pattern} matches no test here; {kept}")
    if found.names_may_be_partial and not (flags.match or flags.device):
        _ask_how_names_match(found, flags, ids)


def _as_matched(test: FoundTest, flags: ListFlags, found: FoundList) -> FoundTest | None:
    """The test as `--match` and `--device` say that the list's runner reads it."""
    name, match = test.name, flags.match
    if name is None:
        is_open = match == "prefix" and "::" in test.pattern and not test.regex
        return replace(test, pattern=as_prefix(test.pattern)) if is_open else test
    if flags.device:
        name = _with_device(name, flags.device)
    scope = f"{name.file or '*'}::{name.cls}" if name.cls else f"{name.file or ''}*"
    if match == "regex" or (flags.device and ".*" in name.text):
        return replace(test, pattern=scope, regex=Regex(name.text, "name"))
    if match == "substring" and _KEYWORD.fullmatch(name.text):
        return replace(test, pattern=_as_substring(name))
    if match == "substring" or not test.pattern:
        found.leave_out(test.line, name.text, "not the name of a test, nor a part of one")
        return None
    pattern = f"{scope}::{name.text}" if flags.device else test.pattern
    return replace(test, pattern=as_prefix(pattern) if match == "prefix" else pattern)


def _as_substring(name: BareName) -> str:
    return "::".join(filter(None, (name.file or "*", name.cls, f"*{name.text}*")))


def _with_device(name: BareName, device: str) -> BareName:
    """PyTorch appends the device to a class and to a test, and then the test's dtypes."""
    suffix, text = f"_{device.lower()}", name.text
    if re.fullmatch(r"[\w-]+", text) and f"{suffix}_" not in text:
        text = text.removesuffix(suffix) + suffix + "*"
    return BareName(text, name.file, name.cls and name.cls.removesuffix(device.upper()) + device.upper())


def _rooted(pattern: str, flags: ListFlags) -> str:
    """After `--add-prefix` and `--strip-prefix`."""
    path, colons, rest = pattern.partition("::")
    has_no_path = path[:1] in ("", "*") or PytorchName.parse(pattern)
    if has_no_path or not (flags.add_prefix or flags.strip_prefix):
        return pattern
    moved = posixpath.normpath(posixpath.join(flags.add_prefix or "", path))
    if flags.strip_prefix:
        moved = moved.removeprefix(posixpath.normpath(flags.strip_prefix) + "/")
    return moved + ("/" if path.endswith("/") else "") + colons + rest


def _with_literal_stars(pattern: str, starred: Collection[str], line: int, found: FoundList) -> str:
    """Other runners have no wildcards in a test's parameters. `starred` are real names with a star."""
    if pattern in starred:
        return literal(pattern)
    brackets = re.search(r"\[.*\]", pattern)
    if not (brackets and has_wildcard(brackets[0])) or PytorchName.parse(pattern):
        return pattern
    remedy = "for a wildcard, remove its backslash"
    found.warn(line, f"the * in {brackets[0]} was taken as part of the name; {remedy}")
    return pattern[: brackets.start()] + literal("*".join(pieces_of(brackets[0]))) + pattern[brackets.end() :]


def _with_wildcards(test: FoundTest) -> list[FoundTest]:
    """Patterns in place of its regular expression, where they can say the same."""
    if test.regex is None or (pieces := wildcards_for(test.regex.expression)) is None:
        return [test]
    shape = "{}[{}]" if test.regex.part == "parameters" else "{}::{}"
    return [replace(test, pattern=shape.format(test.pattern, piece), regex=None) for piece in pieces]


def _covered(patterns: Sequence[str], ids: Sequence[Spellings]) -> list[list[str]]:
    """For each pattern, the tests that it covers, each in the first spelling that fits."""
    covered: list[list[str]] = [[] for _ in patterns]
    index = PatternIndex(patterns)
    for spellings in ids:
        fitting = {position: test_id for test_id in reversed(spellings) for position in index.find(test_id)}
        for position, test_id in fitting.items():
            covered[position].append(test_id)
    return covered


def _regex_matches(test: FoundTest, regex: Regex, ids: Sequence[str] | None, found: FoundList) -> list[str]:
    """Those of the ids in its scope that it matches, without their variants."""
    try:
        expression = re.compile(regex.expression)
    except re.error as error:
        found.leave_out(test.line, regex.expression, f"not a regular expression: {error}")
        return []
    matched = []
    for node in dict.fromkeys(split_variant(test_id)[0] for test_id in ids or ()):
        name = split_id(node).name
        if expression.match(name if regex.part == "name" else name.partition("[")[2][:-1]):
            matched.append(node)
    if ids is None:
        why = "no pattern with * says this; give --suite, and the tests that it matches are listed"
        found.leave_out(test.line, regex.expression, why)
    elif not matched:
        found.leave_out(test.line, regex.expression, f"it matches no test of {test.pattern} here")
    return matched


def _ask_how_names_match(found: FoundList, flags: ListFlags, ids: Sequence[Spellings] | None) -> None:
    named = [(test, test.name) for test in found.tests if test.name]
    if ids is not None:
        # Where the loosest reading covers no more of the real tests, there is nothing to ask.
        wide = _covered([_rooted(_as_substring(name), flags) for _, name in named], ids)
        exact = _covered([test.pattern for test, _ in named], ids)
        named = [each for each, more, fewer in zip(named, wide, exact, strict=True) if len(more) > len(fewer)]
    if named:
        first, name = named[0]
        found.warn(
            first.line,
            f"names such as {name.text!r} ({len(named):,} in all) were taken as whole names, but may be "
            "parts of names; say which with --match, or with --device where they lack its suffix",
        )


MAX_PATTERNS = 64
"""Alternatives multiply, and a longer list would be harder to keep than the tests' own ids."""

_TOKEN = re.compile(r"\.\*\??|\\[^\w*]|\[(?:\w-\w|\w)+\]|\(\?:|.", re.DOTALL | re.ASCII)


class _Inexpressible(Exception):
    """No few patterns match the same texts."""


def wildcards_for(expression: str) -> list[str] | None:
    """Patterns that together fit just the texts which `re.match` accepts, or None where there are none."""
    tokens = _TOKEN.findall(expression)[::-1]
    try:
        options = _alternatives(tokens)
    except _Inexpressible:
        return None
    patterns = [text[:-1] if text.endswith("\0") else text + "*" for text in options]
    patterns = [re.sub(r"\*+", "*", text.removeprefix("\1")) for text in patterns]
    # A backslash would make the wildcard after it a literal star.
    is_exact = not tokens and not any(re.search(r"[\0\1]|\\\*", text) for text in patterns)
    return [*dict.fromkeys(patterns)] if is_exact else None


def _alternatives(tokens: list[str]) -> list[str]:
    """Takes tokens from the end, up to a closing bracket. `\\1` and `\\0` stand for `^` and `$`."""
    done, texts = [], [""]
    while tokens and tokens[-1] != ")":
        token = tokens.pop()
        if token == "|":
            done += texts
            texts = [""]
            continue
        endings = _piece(token, tokens)
        if tokens and tokens[-1] == "?" and tokens.pop():
            endings = [*endings, ""]
        texts = [text + ending for text in texts for ending in endings]
        if len(done) + len(texts) > MAX_PATTERNS:
            raise _Inexpressible
    return done + texts


def _piece(token: str, tokens: list[str]) -> list[str]:
    if token in ("(", "(?:"):
        inner = _alternatives(tokens)
        if not tokens:
            raise _Inexpressible
        tokens.pop()
        return inner
    if token.startswith(".*"):
        return ["*"]
    if len(token) > 1 and token[0] == "[":
        ranges = re.findall(r"(\w)(?:-(\w))?", token)
        if any(high and high < low for low, high in ranges):
            raise _Inexpressible
        return [chr(code) for low, high in ranges for code in range(ord(low), ord(high or low) + 1)]
    if len(token) == 1 and token in ".*+?[{\\":
        raise _Inexpressible
    return [{"^": "\1", "$": "\0"}.get(token, token[-1])]
