"""The one way to write text for people: headings, lines, small tables and diffs, for a terminal or Markdown.

A command describes its output as blocks. Their text is made literal here, so callers escape nothing.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

import click

from disttest.core.text import (
    markdown_code,
    markdown_folded,
    markdown_link,
    markdown_text,
    one_line,
    printable,
)

MARKDOWN_LIMIT = 60_000
"""In bytes. A GitHub comment holds 65,536 characters."""
_DIFF_COLOURS = {"-": "red", "+": "green", "@": "cyan"}


class Name(str):
    """An id or a path: code in Markdown, and never shortened in a terminal, so that it can be copied."""


class Link(str):
    """Text that Markdown shows as a link, if it is a web address."""


Cell = str | int
_Item = TypeVar("_Item")


class Heading(NamedTuple):
    text: str
    level: int = 3
    """The number of `#` in Markdown."""


class Section(NamedTuple):
    """A table under a title. One without rows is left out, and so is an empty column."""

    title: str
    columns: tuple[str, ...]
    rows: Sequence[Sequence[Cell]]
    left_out: int = 0
    """How many more rows there are."""
    colour: str | None = None

    @classmethod
    def of(
        cls,
        title: str,
        columns: tuple[str, ...],
        items: Sequence[_Item],
        to_row: Callable[[_Item], Sequence[Cell]],
        top: int,
        colour: str | None = None,
    ) -> "Section":
        """A row for each of the first `top` items."""
        return cls(title, columns, list(map(to_row, items[:top])), max(0, len(items) - top), colour)

    def used_columns(self) -> dict[int, bool]:
        """The position of each column that is not empty, and whether it holds numbers."""
        return {
            at: any(isinstance(row[at], int) for row in self.rows)
            for at in range(len(self.columns))
            if any(row[at] != "" for row in self.rows)
        }


class Diff(NamedTuple):
    """A unified diff: coloured in a terminal, and folded in Markdown."""

    text: str


Block = Heading | Section | Diff | str


def bold(text: str, colour: str | None = None) -> str:
    return click.style(one_line(text), fg=colour, bold=True)


def as_text(blocks: Iterable[Block], output_format: str, warnings: Iterable[str]) -> Iterator[str]:
    """Only Markdown repeats the warnings, since a comment is read far from the job's stderr."""
    if output_format == "terminal":
        return terminal(blocks)
    return markdown([*(f"Warning: {text}" for text in warnings), *blocks])


def terminal(blocks: Iterable[Block]) -> Iterator[str]:
    """Lines with colours, which `output.show` removes where the output is no terminal."""
    for position, block in enumerate(blocks):
        gap = "\n" if position else ""
        if isinstance(block, str):
            yield one_line(block) + "\n"
        elif isinstance(block, Heading):
            yield gap + bold(block.text) + "\n"
        elif isinstance(block, Diff):
            for line in printable(block.text).splitlines():
                yield click.style(line, fg=_DIFF_COLOURS.get(line[:1])) + "\n"
        elif block.rows:
            yield gap + bold(block.title, block.colour) + "\n"
            yield from _terminal_table(block)


def _terminal_table(section: Section) -> Iterator[str]:
    rows = [section.columns, *section.rows] if len(section.columns) > 1 else list(section.rows)
    texts = [[_terminal_cell(cell) for cell in row] for row in rows]
    is_number = section.used_columns()
    widths = {at: min(90, max(len(row[at]) for row in texts)) for at in is_number}
    for row, text in zip(rows, texts, strict=True):
        cells = (
            text[at].rjust(size) if is_number[at] else text[at].ljust(size) for at, size in widths.items()
        )
        line = ("  " + "  ".join(cells)).rstrip()
        yield (click.style(line, dim=True) if row is section.columns else line) + "\n"
    if section.left_out:
        yield f"  ... and {section.left_out:,} more\n"


def _terminal_cell(cell: Cell) -> str:
    if isinstance(cell, int):
        return f"{cell:,}"
    return one_line(cell, None if isinstance(cell, Name | Link) else 200)


def markdown(blocks: Iterable[Block]) -> Iterator[str]:
    """As much as fits a comment on GitHub."""
    room = MARKDOWN_LIMIT
    for block in blocks:
        text = _markdown_block(block, room)
        room -= len(text.encode())
        if room < 0:
            yield "The rest is left out, so that this fits a comment.\n"
            return
        yield text


def _markdown_block(block: Block, room: int) -> str:
    if isinstance(block, str):
        return markdown_text(block, 1000) + "\n\n"
    if isinstance(block, Heading):
        return f"{'#' * block.level} {markdown_text(block.text, 300)}\n\n"
    if isinstance(block, Diff):
        return markdown_folded("Diff", block.text, "diff") + "\n\n" if block.text else ""
    # A long table loses rows, so that there is room for what follows it.
    return "".join(_markdown_table(block, room // 2)) if block.rows else ""


def _markdown_table(section: Section, room: int) -> Iterator[str]:
    is_number = section.used_columns()
    head, *rows = ([_markdown_cell(row[at]) for at in is_number] for row in (section.columns, *section.rows))
    rule = ["--:" if each else "---" for each in is_number.values()]
    lines = [f"| {' | '.join(cells)} |\n" for cells in (head, rule, *rows)]
    fitting = max(2, bisect_right(list(accumulate(len(line.encode()) for line in lines)), room))
    yield f"**{markdown_text(section.title, 300)}**\n\n{''.join(lines[:fitting])}\n"
    if left_out := section.left_out + len(lines) - fitting:
        yield f"And {left_out:,} more.\n\n"


def _markdown_cell(cell: Cell) -> str:
    if isinstance(cell, int):
        return f"{cell:,}"
    if isinstance(cell, Link):
        return markdown_link(cell[:300])
    return markdown_code(cell, 250) if isinstance(cell, Name) else markdown_text(cell, 200)
