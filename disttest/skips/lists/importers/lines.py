"""Text with one test a line: pytest ids, waivers, pytest's options, or the rows of a table."""

import csv
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest

from disttest.core.patterns import literal
from disttest.core.skip_reasons import issue_in
from disttest.core.text import without_colours
from disttest.skips.lists.importers.found import (
    TEST_MODULE,
    TO_RUN,
    BareName,
    FoundList,
    FoundTest,
    ListFlags,
    Regex,
    as_prefix,
    class_name,
    in_test_module,
    pattern_for,
    pattern_in,
    python_file,
)

MAX_LINE = 4000
"""Far longer than any id. The regular expressions here would take too long on a line without end."""
_MAX_ROW_LINES = 50

# Markdown's marks of a quotation, a list's item or an empty checkbox.
_LEAD = re.compile(r"(?:>\s*)*(?:[-*]\s+(?:\[ \]\s+)?|\d+[.)]\s+)?")
# Lines that say nothing: rules, fences, the section of an ini file, Excel's note of the separator.
_LAYOUT = re.compile(r"[\s|:+=,;-]*|(```|~~~)\w*|\[(tool:)?pytest\]|sep=.")
_PYTEST_SUMMARY = re.compile(r"(?:FAILED|ERROR)\s+(\S+?(?:\[.*?\](?:@\S+)?)?)(?: - .*)?")
# As in TensorRT-LLM's waives.txt: `full:B200/a.py::t SKIP (reason)`.
_WAIVER = re.compile(r"(?:full:([^/\s]+)/)?(\S.*?)\s+(SKIP|XFAIL)(?:\s*\((.*)\))?")
# As the pytest-skip plugin reads it.
_REGEXP = re.compile(r'(.+)\[r"(.*)"\]@regexp')
_FOLDER = re.compile(r"(?=.*[a-z_]{3})[\w.-]+(?:/[\w.-]+)*/[\w-]+")
_PYTEST_BANNER = re.compile(r"[= ]*(short test summary info|\d+ [\w, ]+ in [\d.]+s( \([\d:]+\))?)[= ]*")
_UNKNOWN = (
    "is no test id, option of pytest, or row `file | test | (__main__.Class)`, and may change what the "
    "other lines mean; keep only tests to list, put # before any other text, and give a table a header"
)


def read_lines(text: str, flags: ListFlags) -> FoundList:
    found, table = FoundList(), _TableReader()
    comments: list[str] = []
    before: list[str] = []
    plain_ids: list[tuple[int, str]] = []
    has_options, scope_indent = False, None
    for number, written in table.lines_of(text):
        line = without_colours(written).replace("\xa0", " ").strip()
        before.append(line)
        if len(line) > MAX_LINE:
            found.leave_out(number, line, f"longer than the limit of {MAX_LINE:,} characters")
            continue
        if line.startswith("#") and not re.match(r"#\s*\|", line):
            comments.append(line.lstrip("# "))
            continue
        above, comments = comments, []
        if _LAYOUT.fullmatch(line) or _PYTEST_BANNER.fullmatch(line):
            continue
        line = _LEAD.sub("", line, count=1)
        line, beside = (line, "") if table.is_row(line) else _split_comment(line)
        comment = "; ".join(filter(None, (*above, beside)))
        test = None
        if _read_options(line, number, comment, found):
            has_options = True
        elif (waiver := _WAIVER.fullmatch(line)) and _pattern(re.split(r"[\s\[]", waiver[2])[0]):
            test = _waived(waiver, number, beside, flags, found)
        elif not table.is_row(line) and (test := _named(line, number, flags)):
            plain_ids.append((number, line))
            # A name under a file or a class narrows that, which one entry for each line cannot say.
            indent = len(written) - len(written.lstrip())
            if scope_indent is not None and indent > scope_indent and test.pattern.startswith("*"):
                found.refuse(number, line, "is indented under another name; give its whole id, and only that")
            else:
                scope_indent = None if test.name else indent
        elif table.read_header(line):
            if not (found.tests or found.warnings or TO_RUN.search(" ".join(before[:-1]))):
                # What stands above a file's first header is its title.
                found.warnings += [(at, "left out the title above the table") for at, _ in found.refusals]
                found.refusals.clear()
        elif not (test := table.read_row(line, number, found)):
            found.refuse(number, line, _UNKNOWN)
        if test:
            found.tests.append(replace(test, comment="; ".join(filter(None, (test.comment, comment)))))
    for number, line in plain_ids if has_options else ():
        found.refuse(number, line, "among pytest's options is a test to run; remove it, or use --deselect")
    return found


def _split_comment(line: str) -> tuple[str, str]:
    """A `#` starts a comment after a space, but not inside a test's parameters, a reason or a table."""
    for found in re.finditer(r"\s#", line):
        before = line[: found.start()]
        in_table = before.rstrip().endswith("|") or "|" in line[found.end() :]
        is_open = before.count("[") > before.count("]") or before.count("(") > before.count(")")
        if not (in_table or is_open):
            return before.rstrip(), line[found.end() :].strip()
    return line, ""


def _named(line: str, number: int, flags: ListFlags) -> FoundTest | None:
    """The test of a line that is only an id, a name, or a failure in pytest's summary."""
    if found := _REGEXP.fullmatch(line):
        scope = pattern_for(found[1])
        return FoundTest(scope, number, regex=Regex(found[2], "parameters")) if scope else None
    if found := _PYTEST_SUMMARY.fullmatch(line):
        line = literal(found[1])
    line = re.sub(r"\s+\\$", "", line).strip("`'\",")
    pattern = _pattern(line)
    is_loose = flags.match in ("substring", "regex") and not re.search(r"\s|::|/|\.py$|:$", line)
    if is_loose or (pattern and re.fullmatch(r"test\w*(\[.*\])?", line)):
        return FoundTest(pattern or "", number, name=BareName(line))
    return FoundTest(pattern, number) if pattern else None


def _pattern(text: str) -> str | None:
    if _FOLDER.fullmatch(text) and not TEST_MODULE.search(text):
        return text.removeprefix("./") + "/"
    return None if text.endswith("@regexp") else pattern_for(text)


def _waived(
    waiver: re.Match[str], number: int, comment: str, flags: ListFlags, found: FoundList
) -> FoundTest | None:
    tag, test_id, action, reason = (part.strip() for part in waiver.groups(""))
    pattern, when = _pattern(test_id), flags.tag(tag) if tag else {}
    if not pattern:
        found.leave_out(number, test_id, "not the id of one test, file or folder")
    elif when is None:
        found.leave_out(number, test_id, f"say which machines {tag!r} means, with --tag '{tag}:CONDITION'")
    else:
        issue = issue_in(reason) or issue_in(comment) or ""
        test = FoundTest(pattern, number, "" if reason == issue else reason, issue, [when] if when else [])
        return replace(test, action="xfail") if action == "XFAIL" else test
    return None


_OPTION_START = re.compile(r"(?:addopts\s*=\s*)?(?=--?[a-zA-Z](?!\w*[.:/]))|addopts\s*=\s*")
_WORD = r"[\w+./\[\]-]+"
_KEYWORDS = "the words of -k were taken as parts of ids; pytest also matches marks, and ignores case"


def _read_options(line: str, number: int, comment: str, found: FoundList) -> bool:
    """False where the line is something else."""
    if not (start := _OPTION_START.match(line)):
        return False
    text = line[start.end() :].removesuffix("\\").strip()
    try:
        # People who keep one id a line do not quote the spaces in its parameters.
        alone = re.fullmatch(r"(--deselect)[=\s]+([^\s'\"]+\[(?:(?! -).)*\])", text)
        words = list(alone.groups()) if alone else shlex.split(text)
    except ValueError as error:
        found.leave_out(number, line, str(error).lower())
        return True
    while words:
        option, equals, value = words.pop(0).partition("=")
        if not equals and words and not words[0].startswith("-"):
            value = words.pop(0)
        patterns = _option_patterns(option, value.removeprefix("./")) if value else []
        found.tests += (FoundTest(pattern, number, comment=comment) for pattern in patterns)
        if patterns and option == "-k":
            found.warn(number, _KEYWORDS)
        if not patterns:
            found.leave_out(number, f"{option} {value}".strip(), "a skiplist cannot say this")
    return True


def _option_patterns(option: str, value: str) -> list[str]:
    if option == "--deselect":
        return [as_prefix(literal(value))]  # pytest drops every id that starts with it.
    if option == "--ignore":
        return [value if value.endswith((".py", "/")) else value + "/"]
    if option == "--ignore-glob" and not re.search(r"[?\[]", value):
        # It is matched against paths, where a pattern would also match the names of tests.
        return [value if value.endswith(".py") else value + (".py" if value.endswith("*") else "/*.py")]
    if option == "-k" and re.fullmatch(rf"\s*not {_WORD}(\s+and\s+not {_WORD})*\s*", value):
        return [f"*{word}*" for word in re.findall(rf"\bnot ({_WORD})", value)]
    return []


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


class _TableReader:
    """Reads rows by the columns and the separator of the last header."""

    def __init__(self) -> None:
        self._columns: tuple[str, ...] | None = None
        self._separator: str | None = None

    def is_row(self, line: str) -> bool:
        """Whether it is a row of CSV, in which a `#` starts no comment."""
        return self._separator is not None and self._separator != "|" and self._separator in line

    def lines_of(self, text: str) -> Iterator[tuple[int, str]]:
        """Each line with its number. A row whose quoted cells hold line breaks comes as one."""
        lines, start = text.replace("\0", "").split("\n"), 0
        while start < len(lines):
            length = 1
            if self._separator and self._separator != "|" and lines[start].count('"') % 2:
                rest = (line + "\n" for line in lines[start : start + _MAX_ROW_LINES])
                reader = csv.reader(rest, delimiter=self._separator, strict=True)
                with suppress(csv.Error):
                    next(reader)
                    length = reader.line_num
            yield start + 1, " ".join(lines[start : start + length])
            start += length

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
            if pattern := _row_pattern(row, has_classes="class" in columns):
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


def _row_pattern(row: dict[str, str], has_classes: bool) -> str | None:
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
