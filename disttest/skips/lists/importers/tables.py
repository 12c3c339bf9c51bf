"""Rows of a table with a file, a class and a test, whatever separates them."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from disttest.skips.lists.importers.found import Findings, FoundTest
from disttest.skips.lists.importers.names import class_name, pattern_for, pattern_in, python_file

_SEPARATORS = "|\t;,"
_COLUMNS = ("file", "test", "class")
_HEADINGS = {
    "file": r"(test)?(file|path|module)(name|path)?s?",
    "class": r"(test)?(class|suite)(name)?s?",
    "test": r"(test|name|method|case)(name|case|id)?s?",
    "reason": r"(skip)?(reason|why|notes?|comments?)",
    "issue": r"issues?|link|url|ticket",
    "owner": r"owners?|assignee",
    "number": r"#|no\.?|index",
}
_NAME = re.compile(r"(?:[\w*.-]|\\\*)+(?:\[.*\])?(?:@\S+)?")
# JUnit's `classname`: the module's dotted path, and then the class.
_CLASSNAME = re.compile(r"((?:\w+\.)*(?:test_\w+|\w+_test))((?:\.[A-Z]\w*)*)")
_UNKNOWN_COLUMN = (
    "is in a column that is not known, and may say that the test is to run; keep only the rows to list, and "
    "delete the column or call it `note` in a header such as `file,test,class,note`"
)


class Table:
    """Owns the last header that was read: its columns, and the separator that then holds for the rows."""

    def __init__(self) -> None:
        self._columns: tuple[str, ...] | None = None
        self._separator: str | None = None

    def is_row(self, line: str) -> bool:
        return self._separator is not None and self._separator != "|" and self._separator in line

    def row_length(self, lines: Sequence[str]) -> int:
        """How many of these lines the first row takes, since a quoted cell may hold line breaks."""
        if self._separator in (None, "|") or not lines[0].count('"') % 2:
            return 1
        reader = csv.reader((line + "\n" for line in lines), delimiter=self._separator or ",", strict=True)
        try:
            next(reader)
        except csv.Error:
            return 1
        return reader.line_num

    def read_header(self, line: str) -> bool:
        for separator, cells in self._splits(line):
            words = (re.sub(r"[\s*_()]|main\.", "", cell.lower()) for cell in cells)
            names = tuple(
                next((name for name, spelling in _HEADINGS.items() if re.fullmatch(spelling, word)), "")
                for word in words
            )
            if "test" in names and (len(set(names) - {""}) > 1 or len(names) == 1):
                # pandas and R save the rows' numbers in a first column without a heading.
                self._columns = names if cells[0] else ("number", *names[1:])
                self._separator = separator
                return True
        return False

    def read_row(self, line: str, number: int, findings: Findings) -> FoundTest | None:
        for _, cells in self._splits(line):
            columns = self._columns or _columns_by_shape(cells)
            row = dict(zip(columns, cells, strict=False))
            if pattern := _pattern(row, has_classes="class" in columns):
                filled = [(column, cell) for column, cell in zip_longest(columns, cells) if cell]
                if unknown := [cell for column, cell in filled if not column]:
                    findings.refuse(number, unknown[0], _UNKNOWN_COLUMN)
                reason, *remarks = [cell for column, cell in filled if column == "reason"] or [""]
                comment = "; ".join(filter(None, (*remarks, row.get("owner"))))
                return FoundTest(pattern, number, reason, row.get("issue", ""), comment=comment)
        return None

    def _splits(self, line: str) -> Iterator[tuple[str, list[str]]]:
        """The line's cells for each separator that it may have, the header's first."""
        outside = re.sub(r"\[.*?\]", "", line)
        present = [mark for mark in dict.fromkeys((self._separator or "") + _SEPARATORS) if mark in outside]
        for separator in present:
            if separator == "|":
                # Markdown has no quotes: it escapes a pipe. Parameters may hold one as it is.
                cells = re.split(r"(?<!\\)\|(?![^\[|]*\](?!\())", line.removeprefix("|"))
            else:
                cells = _rejoined(
                    next(csv.reader([line], delimiter=separator, skipinitialspace=True)), separator
                )
            yield (
                separator,
                [re.sub(r"\\([_|\[\]])", r"\1", _unquoted(cell)) for cell in cells],
            )
        if not present:
            yield "|", line.split() if line.endswith(")") else [line]


def _unquoted(cell: str) -> str:
    return re.sub(r'^([`"]+)(.*)\1$', r"\2", cell.strip()).strip()


def _rejoined(cells: list[str], separator: str) -> list[str]:
    """Parameters that hold the separator are one cell, even where nobody quoted them."""
    for at, cell in enumerate(cells):
        if re.fullmatch(r"[\w.:/-]+\[[^\]]*", cell):
            end = next((end for end in range(at + 1, len(cells)) if "]" in cells[end]), at)
            return [*cells[:at], separator.join(cells[at : end + 1]), *cells[end + 1 :]]
    return cells


def _columns_by_shape(cells: Sequence[str]) -> tuple[str, ...]:
    """Without a header, a cell's shape may still tell its column."""
    for at, cell in enumerate(cells[:-1]):
        if (found := _CLASSNAME.fullmatch(cell)) and found[2] and cells[at + 1].startswith("test"):
            return (*[""] * at, "class", "test")
    if len(cells) != len(_COLUMNS):
        return _COLUMNS

    def usual_place(at: int) -> int:
        if cells[at].startswith("("):
            return 2
        return 0 if "/" in cells[at].partition("[")[0] or cells[at].endswith(".py") else 1

    order = sorted(range(len(cells)), key=usual_place)
    return tuple(_COLUMNS[order.index(at)] for at in range(len(cells)))


def _pattern(row: dict[str, str], has_classes: bool) -> str | None:
    test = row.get("test", "")
    if "file" not in row and "class" not in row:
        return pattern_for(test)
    if "file" not in row and (found := _CLASSNAME.fullmatch(row["class"])):
        row = {"file": found[1], "class": "__main__" + found[2]}
    file = python_file(row["file"]) if "file" in row else "*"
    if file is None or not re.search("test", test + row.get("class", "") + file, re.IGNORECASE):
        return None
    if "class" not in row:
        if re.search(r"[(.:]", test.partition("[")[0]):
            return pattern_in(file, test)
        # A row that lost its class must not come to mean every class.
        return None if has_classes else pattern_in(f"{file}*", test)
    if not _NAME.fullmatch(test) or not re.fullmatch(r"\(.*\)|[\w.*:]*", row["class"]):
        return None
    return pattern_in(file, "::".join(filter(None, (class_name(row["class"], test), test))))
