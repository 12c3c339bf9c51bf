"""Blocks of text, as a terminal and Markdown show them."""

from disttest.core.text import without_colours
from disttest.report.outline import MARKDOWN_LIMIT, Diff, Heading, Name, Section, markdown, terminal

BLOCKS = [
    Heading("Title <b>", level=2),
    Section("Tests", ("Count", "Test", "Owner"), [(1200, Name("a.py::t|u"), ""), (3, Name("b.py"), "")], 4),
    Section("Empty", ("Test",), []),
    Diff("-```\n+\x1b]0;new\n"),
]


def test_a_terminal_aligns_cells_and_cannot_be_steered():
    assert without_colours("".join(terminal(BLOCKS))).splitlines() == [
        "Title <b>",
        "",
        "Tests",
        "  Count  Test",
        "  1,200  a.py::t|u",
        "      3  b.py",
        "  ... and 4 more",
        "-```",
        "+\\x1b]0;new",
    ]


def test_markdown_keeps_text_literal():
    text = "".join(markdown(BLOCKS))
    assert text.startswith("## Title \\<b\\>\n\n**Tests**\n\n| Count | Test |\n| --: | --- |\n")
    assert "| 1,200 | `a.py::t\\|u` |\n| 3 | `b.py` |\n\nAnd 4 more.\n" in text
    assert "````diff\n-```\n" in text


def test_a_long_table_loses_rows_and_not_what_follows():
    long = Section("Tests", ("Test",), [(f"é{number}",) for number in range(20_000)], left_out=5)
    text = "".join(markdown([long, long, "The end."]))
    first = text.split("**Tests**")[1]
    assert f"And {20_005 - first.count('é'):,} more." in first
    assert text.endswith("The end.\n\n") and len(text.encode()) <= MARKDOWN_LIMIT
