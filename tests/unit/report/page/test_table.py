"""The data that the table of tests travels as."""

import json

from disttest.report.page import table as page_table
from disttest.report.page.details import Fold, Printout
from disttest.report.page.table import PageTable, TableCell


def to_json(*cells, **options):
    table = PageTable("gaps", [], **options)
    numbers = [table.cells[cell] for cell in cells]
    return numbers, json.loads(json.dumps(table.to_json({})))


def test_equal_cells_and_blocks_are_stored_once():
    first, second = (
        TableCell("failed", details=(Fold(title, "", True, (Printout("stack"),)),)) for title in "ab"
    )
    numbers, data = to_json(first, second, first)
    assert numbers == [0, 1, 0]
    assert data["blocks"] == [
        ["Printout", "stack"],
        ["Fold", "a", "", True, [0]],
        ["Fold", "b", "", True, [0]],
    ]


def test_problems_come_first_and_among_them_the_worst_the_urgent_and_the_newest():
    ordered = [
        TableCell("failed", True, tags=("new",)),
        TableCell("failed", True, since=2),
        TableCell("failed", True, since=1),
        TableCell("failed", True, tags=("known",)),
        TableCell("passing", True),
        TableCell("skipped"),
        TableCell("passed"),
    ]
    _, data = to_json(*reversed(ordered), urgent_tags=["new"], known_tags=["known"])
    assert [cell["rank"] for cell in data["cells"]] == [6, 5, 4, 3, 2, 1, 0]


def test_numbers_tell_skips_apart_but_not_failures():
    texts = ("port 29500", "port 29501")
    cells = [
        TableCell(status, message=text, reason=text) for status in ("failed", "skipped") for text in texts
    ]
    _, data = to_json(*cells)
    assert [cell["reason"] for cell in data["cells"]] == [texts[0], texts[0], *texts]
    assert data["cells"][1]["message"] == texts[1]


def test_outputs_share_the_room_of_a_page_and_cannot_steer_it(monkeypatch):
    monkeypatch.setattr(page_table, "OUTPUT_LIMIT", 4000)
    _, data = to_json(
        *(TableCell("failed", details=(Printout(f"{n}\u202e" + "x" * 5000),)) for n in range(4))
    )
    for number, (_, text) in enumerate(data["blocks"]):
        assert text.startswith(f"{number}\\u202e") and 900 < len(text) < 1100
