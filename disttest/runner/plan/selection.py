"""Which files and tests a list of ids asks for, and which of the ids ask for nothing that exists."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from disttest.core.ids import Variant, with_variant
from disttest.core.patterns import Pattern, PatternIndex, holders, literal, starred_names
from disttest.core.plan import CollectedFile
from disttest.core.text import nearest


class Selection:
    """Ids as patterns. It remembers which of them have selected a test."""

    def __init__(self, ids: Sequence[str], real: Collection[str] = ()) -> None:
        """An id in `real` is a real test's, so a star in it is part of the name, as in `test_op[*]`."""
        self.ids = list(dict.fromkeys(ids))
        self._index = PatternIndex(literal(text) if text in real else text for text in self.ids)
        self._used: set[int] = set()
        self._by_path: dict[str, list[int]] = {}
        for position, pattern in enumerate(self._index.patterns):
            path = pattern.file
            self._by_path.setdefault(path if path and "*" not in path else "*", []).append(position)

    def selects(self, test_id: str) -> bool:
        found = self._index.find(test_id)
        self._used.update(found)
        return bool(found)

    def may_select(self, file: str, variant: Variant) -> bool:
        return any(True for _ in self._about(file, variant))

    def excuse(self, file: str, variant: Variant) -> None:
        """Count the ids that point into this file as used, since not all of its tests are known."""
        self._used.update(self._about(file, variant))

    def unused(self) -> list[str]:
        return [text for position, text in enumerate(self.ids) if position not in self._used]

    def _about(self, file: str, variant: Variant) -> Iterator[int]:
        for path in (*holders(file), "*"):
            for position in self._by_path.get(path, ()):
                pattern = self._index.patterns[position]
                if pattern.may_cover_file(file) and pattern.covers_variant(variant):
                    yield position


def ids_in(files: Iterable[CollectedFile]) -> Iterator[str]:
    return (with_variant(test.node, file.source.variant) for file in files for test in file.tests)


def starred_ids(files: Iterable[CollectedFile]) -> set[str]:
    return starred_names(ids_in(files))


def no_such_test(text: str, files: Sequence[CollectedFile]) -> str:
    """Say that `text` matches no test, and name the nearest that it could have meant."""
    pattern = Pattern.parse(text)
    near = [file for file in files if pattern.may_cover_file(file.source.file)]
    # The path is right if any file is near, and would make every name look alike.
    path = near[0].source.file if near and pattern.file == near[0].source.file else ""
    names = {
        name[len(path) :] for file in near or files for test in file.tests for name in holders(test.node)
    }
    close = nearest(pattern.node[len(path) :], names)
    if close is None or path + close == pattern.node:
        return f"{text!r} matches no test" + (" in that variant" if pattern.variant else "")
    return f"{text!r} matches no test; did you mean {with_variant(path + close, pattern.variant)!r}?"
