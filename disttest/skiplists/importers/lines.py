"""Text with one test a line: rows of a `file | test | (__main__.Class)` table, or pytest ids."""

import csv
import re

from disttest.skiplists.importers.found import Findings, FoundTest
from disttest.skiplists.importers.names import class_name, pattern_for, pattern_in, python_file

MAX_LINE = 4000

_COLUMNS = ("file", "test", "class")
_HEADINGS = {
    "file": r"(test)?(file|path|module)(name|path)?s?",
    "class": r"(test)?(class|suite)(name)?s?",
    "test": r"(test|name|method|case)(name|case|id)?s?",
    "reason": r"(skip)?(reason|why|notes?|comments?)",
    "issue": r"issues?|link|url|ticket",
}
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LEAD = re.compile(r"(?:>\s*)*(?:[-*+]\s+(?:\[[ xX]\]\s+)?|\d+[.)]\s+)?")
_LAYOUT = re.compile(r"[\s|:+=,;-]*|(```|~~~)\w*")
_PYTEST_SUMMARY = re.compile(r"(?:FAILED|ERROR)\s+(\S+?(?:\[.*?\](?:@\S+)?)?)(?: - .*)?")
_NAME = re.compile(r"[\w*.-]+(?:\[.*\])?(?:@\S+)?")


def read_lines(text: str) -> Findings:
    findings = Findings()
    columns: tuple[str, ...] = _COLUMNS
    comments: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        line = _COLOUR.sub("", line).replace("\xa0", " ").strip()
        if len(line) > MAX_LINE:
            findings.leave_out(number, line, f"longer than the limit of {MAX_LINE:,} characters")
            continue
        if line.startswith("#") and not re.match(r"#\s*\|", line):
            comments.append(line.lstrip("# "))
            continue
        if _LAYOUT.fullmatch(line):
            comments.clear()
            continue
        line, comment = _split_comment(_LEAD.sub("", line, count=1))
        comment = "; ".join(filter(None, (*comments, comment)))
        comments.clear()
        if pattern := _id(line):
            findings.tests.append(FoundTest(pattern, number, comment=comment))
            continue
        cells = _cells(line)
        if headings := _header(cells):
            columns = headings
            continue
        if columns is _COLUMNS and len(cells) == 3:
            cells.sort(key=_usual_place)
        row = dict(zip(columns, cells, strict=False))
        if pattern := _row(row, has_classes="class" in columns):
            named = [name in _HEADINGS for name in columns] + [False] * len(cells)
            others = [cell for cell, known in zip(cells, named, strict=False) if not known]
            comment = "; ".join(filter(None, (*others, comment)))
            findings.tests.append(
                FoundTest(pattern, number, row.get("reason", ""), row.get("issue", ""), comment=comment)
            )
        else:
            findings.leave_out(number, line, "neither a test id nor a row `file | test | (__main__.Class)`")
    return findings


def _split_comment(line: str) -> tuple[str, str]:
    """A `#` starts a comment after a space, but not inside a test's parameters or a table."""
    for found in re.finditer(r"\s#", line):
        before = line[: found.start()]
        in_table = before.rstrip().endswith("|") or "|" in line[found.end() :]
        if before.count("[") <= before.count("]") and not in_table:
            return before.rstrip(), line[found.end() :].strip()
    return line, ""


def _id(line: str) -> str | None:
    if found := _PYTEST_SUMMARY.fullmatch(line):
        line = found[1]
    return pattern_for(re.sub(r"^--deselect[=\s]+|\s+\\$", "", line).strip("`'\","))


def _cells(line: str) -> list[str]:
    # Parameters may hold any separator.
    outside = re.sub(r"\[.*\]", "", line)
    if "|" in outside:
        cells = re.split(r"(?<!\\)\|(?![^\[|]*\](?!\())", line.removeprefix("|"))
    elif separator := next((mark for mark in "\t;," if mark in outside), None):
        cells = next(csv.reader([line], delimiter=separator))
    else:
        cells = line.split() if line.endswith(")") else [line]
    return [re.sub(r"\\([_|*\[\]])", r"\1", cell.strip().strip('`"').strip()) for cell in cells]


def _usual_place(cell: str) -> int:
    """Without a header, a cell's shape may still tell its column."""
    if cell.startswith("("):
        return 2
    return 0 if "/" in cell.partition("[")[0] or cell.endswith(".py") else 1


def _header(cells: list[str]) -> tuple[str, ...] | None:
    words = (re.sub(r"[\s*_()]|main\.", "", cell.lower()) for cell in cells)
    names = tuple(
        next((name for name, spelling in _HEADINGS.items() if re.fullmatch(spelling, word)), "")
        for word in words
    )
    return names if "test" in names and len(set(names) - {""}) > 1 else None


def _row(row: dict[str, str], has_classes: bool) -> str | None:
    test = row.get("test", "")
    if "file" not in row and "class" not in row:
        return pattern_for(test)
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
