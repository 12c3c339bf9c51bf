"""Keep test names and messages literal in a terminal, in Markdown and in a spreadsheet."""

import re

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Control characters but tab and newline, lone surrogates, and the marks that reverse text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|~&$#!]")
# GitHub links mentions and draws emoji after it has removed backslashes; a word joiner stops that.
_GITHUB = re.compile(r"@(?=\w)|:(?=[\w+\\-]+:)")
_WEB_ADDRESS = re.compile(r"https?://[\w.~:/?#@!$&*+,;=%-]+", re.ASCII)


def printable(text: str) -> str:
    """Text that cannot steer a terminal. Give it to rich inside a `Text`, never as markup."""
    text = _COLOUR.sub("", text.replace("\r\n", "\n"))
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, limit: int | None = None) -> str:
    """Printable, on one line, and at most `limit` characters long."""
    if not text.isprintable():
        text = re.sub(r"\s*[\n\t\u2028\u2029]\s*", " ", printable(text)).strip()
    return text if limit is None or len(text) <= limit else text[: limit - 3] + "..."


def markdown_text(text: str, limit: int | None = None) -> str:
    """Prose for a paragraph or a table cell."""
    escaped = _MARKDOWN.sub(r"\\\g<0>", one_line(text, limit))
    return _GITHUB.sub(r"\g<0>&#8288;", escaped)


def markdown_code(text: str, limit: int | None = None, *, in_table: bool = True) -> str:
    """A name as a code span."""
    text = one_line(text, limit)
    if not text:
        return ""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " if text[0] in "` " or text[-1] in "` " else ""
    return fence + pad + (text.replace("|", r"\|") if in_table else text) + pad + fence


def markdown_block(text: str) -> str:
    """Output as a fenced block that nothing in it can close."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{printable(text).rstrip()}\n{fence}"


def markdown_link(address: str) -> str:
    """A link where the text is a web address, else the text."""
    return f"<{address}>" if _WEB_ADDRESS.fullmatch(address) else markdown_text(address)


def csv_cell(text: str) -> str:
    """A cell that a spreadsheet will not run as a formula."""
    text = one_line(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def counted(count: int, noun: str) -> str:
    """`1 test`, `1,024 tests`."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def percentage(parity: float | None) -> str:
    """Never rounded up to 100, or down to 0."""
    if parity is None:
        return "no percentage"
    return f"{min(max(parity, 0.1), 99.9) if 0 < parity < 100 else parity:.1f}%"
