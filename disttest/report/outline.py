"""Headings, lines and small tables, drawn the same for a terminal and in Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import click

from disttest.core.text import markdown_code, markdown_link, markdown_text, one_line

MARKDOWN_LIMIT = 60_000
"""In bytes; a GitHub comment holds 65,536 characters."""


class Name(str):
    """An id or a path: code in Markdown, and never shortened in a terminal, so that it can be copied."""


class Link(str):
    pass


Cell = str | int


class Heading(NamedTuple):
    text: str


class Section(NamedTuple):
    title: str
    columns: tuple[str, ...]
    rows: Sequence[Sequence[Cell]]
    left_out: int = 0
    colour: str | None = None


Block = Heading | Section | str


def terminal(blocks: Iterable[Block]) -> Iterator[str]:
    """With colours, which `click.echo` removes where the output is no terminal."""
    for position, block in enumerate(blocks):
        gap = "\n" if position else ""
        if isinstance(block, Heading):
            yield gap + click.style(one_line(block.text), bold=True) + "\n"
        elif isinstance(block, str):
            yield one_line(block) + "\n"
        elif block.rows:
            yield gap + click.style(one_line(block.title), fg=block.colour, bold=True) + "\n"
            yield from _terminal_table(block)


def _terminal_table(section: Section) -> Iterator[str]:
    def plain(cell: Cell) -> str:
        return (
            f"{cell:,}" if isinstance(cell, int) else one_line(cell, None if type(cell) is not str else 200)
        )

    rows = [section.columns, *section.rows] if len(section.columns) > 1 else list(section.rows)
    texts = [[plain(cell) for cell in row] for row in rows]
    used = [at for at in range(len(section.columns)) if any(row[at] != "" for row in section.rows)]
    widths = {at: min(90, max(len(row[at]) for row in texts)) for at in used}
    numeric = {at for at in used if any(isinstance(row[at], int) for row in section.rows)}
    for row, text in zip(rows, texts, strict=True):
        cells = (text[at].rjust(widths[at]) if at in numeric else text[at].ljust(widths[at]) for at in used)
        line = ("  " + "  ".join(cells)).rstrip()
        yield (click.style(line, dim=True) if row is section.columns else line) + "\n"
    if section.left_out:
        yield f"  ... and {section.left_out:,} more\n"


def markdown(blocks: Iterable[Block]) -> Iterator[str]:
    size = 0
    for block in blocks:
        text = _markdown_block(block)
        size += len(text.encode())
        if size > MARKDOWN_LIMIT:
            yield "The rest is left out, so that this fits a comment.\n"
            return
        yield text


def _markdown_block(block: Block) -> str:
    if isinstance(block, Heading):
        return f"### {markdown_text(block.text, 300)}\n\n"
    if isinstance(block, str):
        return markdown_text(block, 1000) + "\n\n"
    if not block.rows:
        return ""
    used = [at for at in range(len(block.columns)) if any(row[at] != "" for row in block.rows)]
    rule = ["--:" if any(isinstance(row[at], int) for row in block.rows) else "---" for at in used]
    head, *rows = ([_markdown_cell(row[at]) for at in used] for row in (block.columns, *block.rows))
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in (head, rule, *rows))
    more = f"And {block.left_out:,} more.\n\n" if block.left_out else ""
    return f"**{markdown_text(block.title, 300)}**\n\n{table}\n{more}"


def _markdown_cell(cell: Cell) -> str:
    if isinstance(cell, int):
        return f"{cell:,}"
    if isinstance(cell, Link):
        return markdown_link(cell[:300])
    return markdown_code(cell, 250) if isinstance(cell, Name) else markdown_text(cell, 200)
