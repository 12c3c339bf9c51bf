"""Rows of a table with a file, a class and a test, whatever separates them."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from disttest.skips.lists.importers.found import FoundList, FoundTest
from disttest.skips.lists.importers.names import (
    class_name,
    in_test_module,
    pattern_for,
    pattern_in,
    python_file,
)

_SEPARATORS = "|\t;,"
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
_UNKNOWN_COLUMN = (
    "is in a column that is not known, and may say that the test is to run; keep only the rows to list, and "
    "delete the column or call it `note` in a header such as `file,test,class,note`"
)


class TableReader:
    """Reads rows by the columns and the separator of the last header."""

    def __init__(self) -> None:
        self._columns: tuple[str, ...] | None = None
        self._separator: str | None = None

    def is_row(self, line: str) -> bool:
        """Whether it is a row of CSV, in which a `#` starts no comment."""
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
        """False where the line is none."""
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

    def read_row(self, line: str, number: int, found: FoundList) -> FoundTest | None:
        for _, cells in self._splits(line):
            columns = self._columns or _usual_columns(cells)
            row = dict(zip(columns, cells, strict=False))
            if pattern := _pattern(row, has_classes="class" in columns):
                filled = [(column, cell) for column, cell in zip_longest(columns, cells) if cell]
                if unknown := [cell for column, cell in filled if not column]:
                    found.refuse(number, unknown[0], _UNKNOWN_COLUMN)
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
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            yield separator, [_plain(cell) for cell in cells]
        if not present:
            yield "|", line.split() if line.endswith(")") else [line]


def _plain(cell: str) -> str:
    """Without Markdown's quotes, escapes and bold type, whose stars would be wildcards."""
    unquoted = re.sub(r'^([`"]+|\*\*)(.*)\1$', r"\2", cell.strip()).strip()
    return re.sub(r"\\([_|\[\]])", r"\1", unquoted)


def _usual_columns(cells: Sequence[str]) -> tuple[str, ...]:
    """Without a header, a row is as in PyTorch's audits, or JUnit's `classname` and `name`, in that order."""
    if len(cells) == 2 and "::" in (in_test_module(cells[0]) or ""):
        return "class", "test"
    test, cls, *_ = (*cells[1:], "", "")
    is_out_of_order = test.endswith(".py") or cls.endswith(".py") or cls.startswith("test")
    return () if is_out_of_order else ("file", "test", "class")


def _pattern(row: dict[str, str], has_classes: bool) -> str | None:
    test = row.get("test", "")
    if "file" not in row and "class" not in row:
        return pattern_for(test)
    if "file" not in row and (place := in_test_module(row["class"])):
        return pattern_in(place, test)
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
