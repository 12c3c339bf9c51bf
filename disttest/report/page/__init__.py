"""The one front end of the offline pages: a run, parity and the history.

A page is an overview above a table of every test. The template draws the overview. The table, the details
and the chart travel as JSON, and scripts put them on the page as text nodes only. The page's policy lets
nothing load, and no other script run.
"""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import jinja2
import msgspec

from disttest.core.text import one_line
from disttest.report.describe import Fact
from disttest.report.page.overview import Chart, Grid, Panel
from disttest.report.page.table import PageTable

_FOLDER = Path(__file__).parent
_SCRIPTS = ("elements.js", "details.js", "filter.js", "table.js", "chart.js", "view.js")


class Page(NamedTuple):
    title: str
    facts: Sequence[Fact]
    warnings: Sequence[str]
    panels: Sequence[Panel]
    table: PageTable
    chart: Chart | None = None
    grids: Sequence[Grid] = ()

    def html(self) -> Iterator[str]:
        loader = jinja2.FileSystemLoader(_FOLDER)
        environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters.update(line=one_line, number="{:,}".format, address=_address)
        script = "\n".join((_FOLDER / name).read_text(encoding="utf-8") for name in _SCRIPTS)
        data = msgspec.json.encode({**self.table.to_json(self.grids), "chart": self.chart}).decode()
        return environment.get_template("page.html").generate(
            self._asdict(),
            # Without a `<`, nothing in the data can end its script element.
            data=data.replace("<", "\\u003c"),
            style=(_FOLDER / "style.css").read_text(encoding="utf-8"),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )


def _address(view: dict[str, str]) -> str:
    return "#" + urlencode({name: one_line(value) for name, value in view.items()})
