"""Text for people: kept literal in a terminal, Markdown or a spreadsheet; counts; and spelling hints."""

import csv
import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from heapq import nlargest
from itertools import takewhile
from operator import eq

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Control characters but tab and newline, lone surrogates, and the marks that reverse text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|~&$#!]")
# GitHub links mentions and draws emoji after it has removed backslashes; a word joiner stops that.
_GITHUB = re.compile(r"@(?=\w)|:(?=[\w+\\-]+:)")
_WEB_ADDRESS = re.compile(r"https?://[\w.~:/?#@!$&*+,;=%-]+", re.ASCII)
_MAX_COMPARED = 300


def printable(text: str) -> str:
    """Text that cannot steer a terminal."""
    return escaped(text.replace("\r\n", "\n"), _UNPRINTABLE)


def escaped(text: str, characters: re.Pattern[str]) -> str:
    """Without colours, and with these characters spelled as Python's escapes."""
    return characters.sub(lambda found: ascii(found[0])[1:-1], without_colours(text))


def without_colours(text: str) -> str:
    return _COLOUR.sub("", text)


def one_line(text: str, limit: int | None = None) -> str:
    """Printable, on one line, and at most `limit` characters long."""
    if not text.isprintable():
        text = re.sub(r"\s*[\n\t\u2028\u2029]\s*", " ", printable(text)).strip()
    return text if limit is None or len(text) <= limit else text[: limit - 3] + "..."


def markdown_text(text: str, limit: int | None = None) -> str:
    """Prose for a paragraph or a table cell."""
    plain = _MARKDOWN.sub(r"\\\g<0>", one_line(text, limit))
    return _GITHUB.sub(r"\g<0>&#8288;", plain)


def markdown_code(text: str, limit: int | None = None, *, in_table: bool = True) -> str:
    """A name as a code span."""
    text = one_line(text, limit)
    if not text:
        return ""
    fence = _fence(text)
    pad = " " if text[0] in "` " or text[-1] in "` " else ""
    return fence + pad + (text.replace("|", r"\|") if in_table else text) + pad + fence


def markdown_folded(title: str, text: str, language: str = "text") -> str:
    """A block of output that opens on a click, and that nothing in it can close."""
    fence = _fence(text).ljust(3, "`")
    block = f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"
    return f"<details><summary>{title}</summary>\n\n{block}\n\n</details>"


def _fence(text: str) -> str:
    """More backticks in a row than the text has."""
    return max(re.findall("`+", text), default="") + "`"


def markdown_link(address: str) -> str:
    """A link where the text is a web address, else the text."""
    return f"<{address}>" if _WEB_ADDRESS.fullmatch(address) else markdown_text(address)


def csv_cell(text: str) -> str:
    """A cell that a spreadsheet will not run as a formula."""
    text = one_line(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


class _Echo:
    def write(self, line: str) -> str:
        return line


_CSV = csv.writer(_Echo(), lineterminator="\n")


def csv_line(cells: Iterable[object]) -> str:
    """One row, with its line end. None is an empty cell."""
    line: str = _CSV.writerow([csv_cell(cell) if cell and isinstance(cell, str) else cell for cell in cells])
    return line


def counted(count: int, noun: str) -> str:
    """`1 test`, `1,024 tests`."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def some_of(names: Sequence[str], most: int) -> str:
    """`a, b and 3 more`."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def percentage(parity: float | None) -> str:
    """Never rounded up to 100, or down to 0."""
    if parity is None:
        return "no percentage"
    return f"{min(max(parity, 0.1), 99.9) if 0 < parity < 100 else parity:.1f}%"


def nearest(word: str, valid: Iterable[str], cutoff: float = 0.6) -> str | None:
    word = word.lower()
    by_lower = {candidate.lower(): candidate for candidate in valid}

    def shared_ends(candidate: str) -> int:
        return _shared_start(word, candidate) + _shared_start(word[::-1], candidate[::-1])

    # difflib is too slow for a whole suite's ids, and a typo leaves most of both ends intact.
    close = get_close_matches(word, nlargest(_MAX_COMPARED, by_lower, key=shared_ends), n=1, cutoff=cutoff)
    return by_lower[close[0]] if close else None


def _shared_start(one: str, other: str) -> int:
    return sum(takewhile(bool, map(eq, one, other)))


def suggest(word: str, valid: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest valid one, else all of a short list."""
    words = list(dict.fromkeys(valid))
    if close := nearest(word, words):
        return f"; did you mean {close!r}?"
    return f"; choose from {', '.join(words)}" if 0 < len(words) <= 40 else ""


def frames_in(details: str) -> list[tuple[str, str]]:
    """The files and lines in Python's tracebacks, pytest's, and faulthandler's stacks."""
    frames = re.findall(r'File "([^"\n]+)", line (\d+)|^([^\s:]+\.py):(\d+):', details, re.MULTILINE)
    return [(a or b, line_a or line_b) for a, line_a, b, line_b in frames]


def first_line(text: str) -> str:
    return next((line.strip() for line in text.splitlines() if line.strip()), "")[:1000]
