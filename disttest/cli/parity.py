"""`disttest parity`."""

from pathlib import Path
from typing import Any

import click

from disttest.cli.options import (
    complete_names,
    current_project,
    directory_option,
    format_option,
    skiplist_option,
)
from disttest.track.parity.command import show_parity


@click.command()
@click.argument("sides", nargs=-1, required=True, metavar="CANDIDATE... REFERENCE")
@format_option("terminal", "json", "csv", "markdown", "audit", "skiplist", "html")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write here, not to stdout."
)
@click.option("--check", is_flag=True, help="Exit 1 on an unexplained gap or an incomplete report.")
@click.option("--fail-under", type=click.FloatRange(0, 100), metavar="PCT", help="Exit 1 if parity is lower.")
@click.option(
    "--previous",
    type=click.Path(dir_okay=False, path_type=Path),
    help="An earlier JSON output; show what regressed, changed and closed since.",
)
@click.option("--ignore-variant", multiple=True, metavar="KEY", help="Join tests that differ in this key.")
@click.option(
    "--variant", multiple=True, metavar="KEY=VALUE", help="Leave out tests with another value of KEY."
)
@click.option(
    "--as-retries", is_flag=True, help="Take a test's later results for retries of its earlier ones."
)
@skiplist_option
@click.option(
    "--gaps",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Notes on gaps.  [default: configs/gaps.yaml]",
)
@click.option(
    "--machine",
    "machines",
    multiple=True,
    metavar="[LABEL=]NAME|FILE",
    shell_complete=complete_names("machine"),
    help="Where the candidates ran, if their reports do not say.",
)
@click.option("--top", type=click.IntRange(1), default=10, show_default=True, help="Rows in each table.")
@directory_option
def command(**given: Any) -> int:
    """Show what passes on the reference and not on the candidates, and why.

    A side is a JUnit file, a folder tree, a zip, a .gz or a disttest run. LABEL=PATH names it.

    \b
    Examples:
      disttest parity rocm.xml cuda.xml
      disttest parity rocm=rocm-reports.zip xpu=xpu/ cuda=cuda/ --format html -o parity.html
      disttest parity rocm.xml cuda.xml --check --fail-under 95
    """
    return show_parity(current_project(), **given)
