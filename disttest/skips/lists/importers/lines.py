"""Text with one test a line: pytest ids, waivers, pytest's options, or the rows of a table."""

import re
from dataclasses import replace

from disttest.core.skiplists.reasons import issue_in
from disttest.core.wildcards import literal
from disttest.skips.lists.importers.found import TO_RUN, Findings, FoundTest, Meaning, Name, Regex
from disttest.skips.lists.importers.names import TEST_MODULE, pattern_for
from disttest.skips.lists.importers.pytest_options import read_options
from disttest.skips.lists.importers.tables import Table

MAX_LINE = 4000
_MAX_ROW_LINES = 50

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LEAD = re.compile(r"(?:>\s*)*(?:[-*]\s+(?:\[ \]\s+)?|\d+[.)]\s+)?")
_LAYOUT = re.compile(r"[\s|:+=,;-]*|(```|~~~)\w*|\[(tool:)?pytest\]|sep=.")
_PYTEST_SUMMARY = re.compile(r"(?:FAILED|ERROR)\s+(\S+?(?:\[.*?\](?:@\S+)?)?)(?: - .*)?")
_WAIVER = re.compile(r"(?:full:([^/\s]+)/)?(\S.*?)\s+(SKIP|XFAIL)(?:\s*\((.*)\))?")
# As the pytest-skip plugin reads it.
_REGEXP = re.compile(r'(.+)\[r"(.*)"\]@regexp')
_FOLDER = re.compile(r"(?=.*[a-z_]{3})[\w.-]+(?:/[\w.-]+)*/[\w-]+")
_PYTEST_BANNER = re.compile(r"[= ]*(short test summary info|\d+ [\w, ]+ in [\d.]+s( \([\d:]+\))?)[= ]*")
_UNKNOWN = (
    "is no test id, option of pytest, or row `file | test | (__main__.Class)`, and may change what the "
    "other lines mean; keep only the tests to list, and put # before any other text"
)


def read_lines(text: str, meaning: Meaning) -> Findings:
    findings, table = Findings(), Table()
    lines = text.replace("\0", "").split("\n")
    comments: list[str] = []
    has_options, plain_ids = False, []
    outer_indent = None
    following = 0
    while following < len(lines):
        start, number = following, following + 1
        following += table.row_length(lines[start : start + _MAX_ROW_LINES])
        line = _COLOUR.sub("", " ".join(lines[start:following])).replace("\xa0", " ").strip()
        if len(line) > MAX_LINE:
            findings.leave_out(number, line, f"longer than the limit of {MAX_LINE:,} characters")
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
        if read_options(line, number, comment, findings):
            has_options = True
            continue
        if (waiver := _WAIVER.fullmatch(line)) and _pattern(re.split(r"[\s\[]", waiver[2])[0]):
            found = _waived(waiver, number, beside, meaning, findings)
        elif not table.is_row(line) and (found := _named(line, number, meaning)):
            plain_ids.append((number, line))
            indent = len(lines[start]) - len(lines[start].lstrip())
            if outer_indent is not None and indent > outer_indent and found.pattern.startswith("*"):
                findings.refuse(
                    number, line, "is indented under another name; give its whole id, and only that"
                )
            else:
                outer_indent = None if found.name else indent
        elif table.read_header(line):
            found = None
            if not (findings.tests or findings.losses or TO_RUN.search(" ".join(lines[:start]))):
                # What stands above a file's first header is its title.
                findings.losses += [(at, "left out the title above the table") for at, _ in findings.refusals]
                findings.refusals.clear()
        elif not (found := table.read_row(line, number, findings)):
            findings.refuse(number, line, _UNKNOWN)
        if found:
            findings.tests.append(replace(found, comment="; ".join(filter(None, (found.comment, comment)))))
    for number, line in plain_ids if has_options else ():
        findings.refuse(number, line, "among pytest's options is a test to run; remove it, or use --deselect")
    return findings


def _split_comment(line: str) -> tuple[str, str]:
    """A `#` starts a comment after a space, but not inside a test's parameters, a reason or a table."""
    for found in re.finditer(r"\s#", line):
        before = line[: found.start()]
        in_table = before.rstrip().endswith("|") or "|" in line[found.end() :]
        is_open = before.count("[") > before.count("]") or before.count("(") > before.count(")")
        if not (in_table or is_open):
            return before.rstrip(), line[found.end() :].strip()
    return line, ""


def _named(line: str, number: int, meaning: Meaning) -> FoundTest | None:
    if found := _REGEXP.fullmatch(line):
        scope = pattern_for(found[1])
        return FoundTest(scope, number, regex=Regex(found[2], "parameters")) if scope else None
    if found := _PYTEST_SUMMARY.fullmatch(line):
        line = literal(found[1])
    line = re.sub(r"\s+\\$", "", line).strip("`'\",")
    pattern = _pattern(line)
    is_loose = meaning.match in ("substring", "regex") and not re.search(r"\s|::|/|\.py$|:$", line)
    if is_loose or (pattern and re.fullmatch(r"test\w*(\[.*\])?", line)):
        return FoundTest(pattern or "", number, name=Name(line))
    return FoundTest(pattern, number) if pattern else None


def _pattern(text: str) -> str | None:
    if _FOLDER.fullmatch(text) and not TEST_MODULE.search(text):
        return text.removeprefix("./") + "/"
    return None if text.endswith("@regexp") else pattern_for(text)


def _waived(
    waiver: re.Match[str], number: int, comment: str, meaning: Meaning, findings: Findings
) -> FoundTest | None:
    tag, pattern = waiver[1], _pattern(waiver[2])
    when = meaning.tag(tag) if tag else {}
    if not pattern:
        findings.leave_out(number, waiver[2], "not the id of one test, file or folder")
    elif when is None:
        findings.leave_out(
            number, waiver[2], f"say which machines {tag!r} means, with --tag '{tag}:CONDITION'"
        )
    else:
        reason = (waiver[4] or "").strip()
        issue = issue_in(reason) or issue_in(comment) or ""
        found = FoundTest(pattern, number, "" if reason == issue else reason, issue, [when] if when else [])
        return replace(found, action="xfail") if waiver[3] == "XFAIL" else found
    return None
