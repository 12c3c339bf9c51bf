"""What a pattern of test ids means.

A pattern covers a test if it spells the test's id or something that holds the test: a folder, file,
class, or the function without its parameters. Its variant, if any, must be part of the test's.
"""

from collections.abc import Iterable
from typing import NamedTuple

from disttest.core.ids import Variant, split_variant, with_variant
from disttest.core.pytorch_names import PytorchName
from disttest.core.wildcards import fits, fits_up_to, has_wildcard, pieces_of

EVERYTHING = "."


class Pattern(NamedTuple):
    node: str
    """As it is written, with the backslash before a literal star."""
    variant: Variant
    pytorch_name: PytorchName | None = None
    """Narrows what `node` covers."""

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


def matches(pattern: str, test_id: str) -> bool:
    return Pattern.parse(pattern).covers(test_id)


def starred_names(ids: Iterable[str]) -> set[str]:
    """The ways to name these tests in which a star is part of the name."""
    starred = (split_variant(test_id) for test_id in ids if "*" in test_id)
    return {
        with_variant(holder, each)
        for node, variant in starred
        for holder in holders(node)
        for each in (variant, ())
    }


def scope_ends(node: str) -> list[int]:
    """Where the file, each class, the function and the whole node end."""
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
    """The node and all that holds it, outermost first."""
    ends = scope_ends(node)
    found = []
    slash = node.find("/", 0, ends[0])
    while slash >= 0:
        found.append(node[:slash])
        slash = node.find("/", slash + 1, ends[0])
    return found + [node[:end] for end in ends]
