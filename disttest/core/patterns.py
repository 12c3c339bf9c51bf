r"""What a pattern of test ids means, and matching many patterns against many ids.

A pattern covers a test if it spells the test's id or something that holds the test: a folder, file,
class, or the function without its parameters. Its variant, if any, must be part of the test's.

`*` is the only wildcard, and `\*` is a star itself. Every other backslash is an ordinary one. Matching never
backtracks, so many stars cost no more than few.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import ahocorasick

from disttest.core.ids import Variant, split_id, split_variant, with_variant

_WILDCARD = re.compile(r"(?<!\\)\*")
# A generated method's name may hold any character but a space, and PyTorch compares it as it is.
_NAME = re.compile(r"((?:(?!::)\S)+) \(__main__\.([^\s:*()]+)\)")
# torch strips only these. `npu` is the usual name of its private-use device.
_SUFFIX = re.compile(
    r"(_(cpu|cuda|npu|privateuse1))?_(uint8|int(8|16|32|64)|float(16|32|64)|bfloat16|bool|complex(64|128))$"
)
EVERYTHING = "."


def literal(text: str) -> str:
    """The pattern that fits only this text. A real test's id needs it on its way into a list."""
    return text.replace("*", r"\*")


def has_wildcard(pattern: str) -> bool:
    return "*" in pattern and bool(_WILDCARD.search(pattern))


def pieces_of(pattern: str) -> list[str]:
    """The literal texts between its wildcards: one piece where it has none."""
    if r"\*" not in pattern:
        return pattern.split("*")
    return [piece.replace(r"\*", "*") for piece in _WILDCARD.split(pattern)]


def fits(pattern: str, text: str) -> bool:
    if "*" not in pattern:
        return pattern == text
    pieces = pieces_of(pattern)
    return fits_up_to(pieces, text, (len(text),)) if pieces[1:] else pieces[0] == text


def fits_up_to(pieces: Sequence[str], text: str, ends: Iterable[int]) -> bool:
    """Whether a pattern, split at its wildcards, fits `text[:end]` for any of `ends`."""
    if not text.startswith(pieces[0]):
        return False
    position = len(pieces[0])
    for piece in pieces[1:-1]:
        position = text.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return any(end >= position and text.endswith(pieces[-1], position, end) for end in ends)


class PytorchName(NamedTuple):
    """`test_x (__main__.TestX)`: a test as PyTorch's disabled-tests JSON names it.

    It covers what `check_if_enable` in torch's `common_utils` would disable. With stars alone, that would
    take some fifty patterns a name, or cover other tests too.
    """

    test: str
    class_prefix: str

    @classmethod
    def parse(cls, text: str) -> "PytorchName | None":
        found = _NAME.fullmatch(text) if text.endswith(")") else None
        return cls(found[1], found[2]) if found else None

    @property
    def wildcard(self) -> str:
        """A pattern that covers all that this name does, and more."""
        start = literal(self.test).rstrip("\\")
        return f"*::{self.class_prefix}*::{start}*"

    def covers(self, test_id: str) -> bool:
        _, classes, name, _ = split_id(test_id)
        name = name if "[" in self.test else name.partition("[")[0]
        in_class = bool(classes) and classes[-1].startswith(self.class_prefix)
        return in_class and self.test in (name, _SUFFIX.sub("", name))


class Pattern(NamedTuple):
    node: str
    """The pattern without its variant. A literal star keeps its backslash."""
    variant: Variant
    pytorch_name: PytorchName | None = None
    """Set for a name in PyTorch's style, of which `node` is only an approximation."""

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        node, variant = split_variant(text)
        if name := PytorchName.parse(node):
            return cls(name.wildcard, variant, name)
        while node.startswith("./"):
            node = node[2:]
        if node in ("", EVERYTHING):
            return cls("*", variant)
        return cls(node + "*" if node.endswith("/") and "*" in node else node.rstrip("/"), variant)

    @property
    def is_wildcard(self) -> bool:
        return has_wildcard(self.node)

    @property
    def file(self) -> str | None:
        """The part that spells a file or folder; None where a star may stand for more than a path."""
        path = self.node.partition("::")[0]
        return path if "*" not in path or path.endswith(".py") else None

    def covers(self, test_id: str) -> bool:
        node, variant = split_variant(test_id)
        if not self.covers_variant(variant):
            return False
        if self.pytorch_name:
            return self.pytorch_name.covers(test_id)
        pieces = pieces_of(self.node)
        if pieces[1:]:
            return fits_up_to(pieces, test_id, (*scope_ends(node), len(test_id)))
        return pieces[0] in holders(node)

    def covers_variant(self, variant: Variant) -> bool:
        if not self.variant:
            return True
        values = dict(variant)
        return all(key in values and fits(wanted, values[key]) for key, wanted in self.variant)

    def may_cover_file(self, file: str) -> bool:
        """False only where no test of `file` can be covered, whatever its variant."""
        if self.file is None:
            start = pieces_of(self.node)[0]
            return file.startswith(start) or start.startswith(file)
        return fits(self.file, file) or file.startswith(self.file + "/")


def pattern_problem(text: str) -> str | None:
    """Why a pattern that a user wrote can cover no test, if that is so."""
    path = text.partition("::")[0]
    if path.startswith(("/", "../")) or path == ".." or "/../" in path:
        return f"{text!r} leaves the suite's root; give the path from root, or change root"
    if "\\" in path.partition("[")[0]:
        return f"{text!r} has a backslash in its path; separate folders with /"
    if "\n" in text or re.search(r"\.py::[^\s\[]*\s+\S+\.py\b", text):
        return f"{text!r} holds several ids; start each on its own line with '- '"
    return None


def starred_names(ids: Iterable[str]) -> set[str]:
    """The ids of these tests, and of all that holds them, where one has a star in its name."""
    starred = (split_variant(test_id) for test_id in ids if "*" in test_id)
    return {
        with_variant(holder, each)
        for node, variant in starred
        for holder in holders(node)
        for each in (variant, ())
    }


def scope_ends(node: str) -> list[int]:
    """The positions at which the file, each class, the function and the whole node end."""
    ends = []
    position = node.find("::")
    if position >= 0:
        # Parameters may hold `::` themselves.
        bracket = node.find("[", position)
        limit = len(node) if bracket < 0 else bracket
        while position >= 0:
            ends.append(position)
            position = node.find("::", position + 2, limit)
        if bracket >= 0:
            ends.append(bracket)
    ends.append(len(node))
    return ends


def holders(node: str) -> list[str]:
    """The node and each folder, file, class and function that holds it, outermost first."""
    ends = scope_ends(node)
    found = []
    slash = node.find("/", 0, ends[0])
    while slash >= 0:
        found.append(node[:slash])
        slash = node.find("/", slash + 1, ends[0])
    return found + [node[:end] for end in ends]


class PatternIndex:
    """Many patterns, at a cost for each id that does not grow with their number.

    Exact patterns are looked up. A wildcard is tried only on ids that have its rarest piece of text.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = [Pattern.parse(text) for text in patterns]
        self._pieces = [pieces_of(pattern.node) for pattern in self.patterns]
        self._exact: dict[str, list[int]] = defaultdict(list)
        by_piece = defaultdict(list)
        sharers = Counter(piece for pieces in self._pieces if pieces[1:] for piece in set(pieces))
        for position, pieces in enumerate(self._pieces):
            if pieces[1:]:
                # A short piece, such as `::`, is in most ids however few patterns have it.
                by_piece[min(pieces, key=lambda p: (-min(len(p), 4), sharers[p], -len(p)))].append(position)
            else:
                self._exact[pieces[0]].append(position)
        self._only_stars = by_piece.pop("", [])
        self._automaton = ahocorasick.Automaton()
        for piece, positions in by_piece.items():
            self._automaton.add_word(piece, positions)
        self._automaton.make_automaton()

    def find(self, test_id: str) -> list[int]:
        """The positions of the patterns that cover the test, in order."""
        if not self.patterns:
            return []
        node, variant = split_variant(test_id)
        found = list(self._only_stars)
        if self._exact:
            for holder in holders(node):
                found += self._exact.get(holder, ())
        if self._automaton and (candidates := {p for _, each in self._automaton.iter(test_id) for p in each}):
            ends = (*scope_ends(node), len(test_id))
            found += [p for p in candidates if fits_up_to(self._pieces[p], test_id, ends)]
            found = [p for p in found if not (name := self.patterns[p].pytorch_name) or name.covers(test_id)]
        return sorted(p for p in found if self.patterns[p].covers_variant(variant))

    def covers(self, test_id: str) -> bool:
        return bool(self.find(test_id))
