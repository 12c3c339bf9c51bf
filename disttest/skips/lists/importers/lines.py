"""Text with one test a line: pytest ids, waivers, pytest's options, or the rows of a table."""

import re
from collections.abc import Iterator
from dataclasses import replace

from disttest.core.patterns import literal
from disttest.core.skip_reasons import issue_in
from disttest.core.text import without_colours
from disttest.skips.lists.importers.found import TO_RUN, BareName, FoundList, FoundTest, ListFlags, Regex
from disttest.skips.lists.importers.names import TEST_MODULE, pattern_for
from disttest.skips.lists.importers.pytest_options import read_options
from disttest.skips.lists.importers.tables import TableReader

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
    found, table = FoundList(), TableReader()
    comments: list[str] = []
    before: list[str] = []
    plain_ids: list[tuple[int, str]] = []
    has_options, scope_indent = False, None
    for number, written in _logical_lines(text, table):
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
        if read_options(line, number, comment, found):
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


def _logical_lines(text: str, table: TableReader) -> Iterator[tuple[int, str]]:
    """Each line with its number. A row of the table that spans several lines comes as one."""
    lines, start = text.replace("\0", "").split("\n"), 0
    while start < len(lines):
        end = start + table.row_length(lines[start : start + _MAX_ROW_LINES])
        yield start + 1, " ".join(lines[start:end])
        start = end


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
