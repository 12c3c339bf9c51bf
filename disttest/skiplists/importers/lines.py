"""Text with one test a line: pytest ids, waivers, pytest's options, or the rows of a table."""

import re
from dataclasses import replace

from disttest.skiplists.importers.found import Findings, FoundTest, Meaning, Name, Regex, When
from disttest.skiplists.importers.names import pattern_for
from disttest.skiplists.importers.pytest_options import read_options
from disttest.skiplists.importers.tables import Table
from disttest.skiplists.reasons import issue_in

MAX_LINE = 4000
_MAX_ROW_LINES = 50

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LEAD = re.compile(r"(?:>\s*)*(?:[-*+]\s+(?:\[[ xX]\]\s+)?|\d+[.)]\s+)?")
_LAYOUT = re.compile(r"[\s|:+=,;-]*|(```|~~~)\w*|\[(tool:)?pytest\]|sep=.")
_PYTEST_SUMMARY = re.compile(r"(?:FAILED|ERROR)\s+(\S+?(?:\[.*?\](?:@\S+)?)?)(?: - .*)?")
_WAIVER = re.compile(r"(?:full:([^/\s]+)/)?(\S.*?)\s+(SKIP|XFAIL)(?:\s*\((.*)\))?")
# As the pytest-skip plugin reads it.
_REGEXP = re.compile(r'(.+)\[r"(.*)"\]@regexp')
_FOLDER = re.compile(r"(?=.*[a-z_]{3})[\w.-]+(?:/[\w.-]+)*/[\w-]+")
_TEST_MODULE = re.compile(r"(?:^|/)(?:test_[\w-]*|[\w-]*_test)$")


def read_lines(text: str, meaning: Meaning) -> Findings:
    findings, table = Findings(), Table()
    lines = text.replace("\0", "").split("\n")
    comments: list[str] = []
    guessed: set[str] = set()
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
        if _LAYOUT.fullmatch(line):
            continue
        line = _LEAD.sub("", line, count=1)
        line, beside = (line, "") if table.is_row(line) else _split_comment(line)
        comment = "; ".join(filter(None, (*above, beside)))
        if read_options(line, number, comment, findings):
            continue
        if waiver := _WAIVER.fullmatch(line):
            found = _waived(waiver, number, beside)
            if found and waiver[1]:
                found = replace(found, when=[_machine(waiver[1], number, meaning, guessed, findings)])
        else:
            found = _named(line, number, meaning)
            if not found and table.read_header(line):
                continue
            found = found or table.read_row(line, number)
        if found:
            findings.tests.append(replace(found, comment="; ".join(filter(None, (found.comment, comment)))))
        else:
            findings.leave_out(number, line, "neither a test id nor a row `file | test | (__main__.Class)`")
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
        line = found[1]
    line = re.sub(r"\s+\\$", "", line).strip("`'\",")
    pattern = _pattern(line)
    is_loose = meaning.match in ("substring", "regex") and not re.search(r"\s|::|/|\.py$", line)
    if is_loose or (pattern and re.fullmatch(r"test\w*(\[.*\])?", line)):
        return FoundTest(pattern or "", number, name=Name(line))
    return FoundTest(pattern, number) if pattern else None


def _pattern(text: str) -> str | None:
    if _FOLDER.fullmatch(text) and not _TEST_MODULE.search(text):
        return text.removeprefix("./") + "/"
    return None if text.endswith("@regexp") else pattern_for(text)


def _waived(waiver: re.Match[str], number: int, comment: str) -> FoundTest | None:
    if not (pattern := _pattern(waiver[2])):
        return None
    reason = (waiver[4] or "").strip()
    issue = issue_in(reason) or issue_in(comment) or ""
    found = FoundTest(pattern, number, "" if reason == issue else reason, issue)
    return replace(found, action="xfail") if waiver[3] == "XFAIL" else found


def _machine(tag: str, number: int, meaning: Meaning, guessed: set[str], findings: Findings) -> When:
    if (when := meaning.tag(tag)) is not None:
        return when
    name = "*" + re.sub(r"[^A-Za-z0-9]+", "*", tag) + "*"
    if tag not in guessed:
        guessed.add(tag)
        findings.losses.append((number, f"the machine {tag!r} was taken for gpu_name {name} (see --tag)"))
    return {"gpu_name": name}
