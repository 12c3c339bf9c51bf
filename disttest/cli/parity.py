"""`disttest parity`."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from disttest.cli.checkout import open_checkout
from disttest.cli.options import (
    complete_names,
    current_project,
    directory_option,
    format_option,
    skiplist_option,
)
from disttest.core.errors import ExitCode, InputError
from disttest.core.files import split_label
from disttest.core.gc_pause import gc_paused
from disttest.core.project import Project
from disttest.core.text import counted
from disttest.report.outline import markdown, terminal
from disttest.report.output import emit, show, tell, warn, write_output
from disttest.track.parity import data
from disttest.track.parity.gaps import Parity
from disttest.track.parity.outline import outline
from disttest.track.parity.previous import GapChanges, changes_since, read_previous
from disttest.track.parity.sides import assume_machines, choose_variants, read_sides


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
@gc_paused()
def command(
    sides: Sequence[str],
    output_format: str,
    output: Path | None,
    check: bool,
    fail_under: float | None,
    previous: Path | None,
    top: int,
    **choices: Any,
) -> int:
    """Show what passes on the reference and not on the candidates, and why.

    A side is a JUnit file, a folder tree, a zip, a .gz or a disttest run. LABEL=PATH names it.

    \b
    Examples:
      disttest parity rocm.xml cuda.xml
      disttest parity rocm=rocm-reports.zip xpu=xpu/ cuda=cuda/ --format html -o parity.html
      disttest parity rocm.xml cuda.xml --check --fail-under 95
    """
    if len(sides) < 2:
        raise InputError("give a candidate and then the reference, as in: disttest parity rocm.xml cuda.xml")
    if fail_under is not None and math.isnan(fail_under):
        raise InputError("--fail-under needs a number from 0 to 100")
    named = [split_label(side) for side in sides]
    earlier = read_previous(previous) if previous else {}
    parity = compare_reports(current_project(), named, details=output_format == "html", **choices)
    candidates, changes = [each.side for each in parity.candidates], changes_since(earlier, parity)
    unknown = (side.label for side in candidates if previous and side.label not in changes)
    parity.warnings += (f"{previous} has no candidate labelled {label}" for label in unknown)
    warn([*parity.holes, *parity.warnings])

    chunks = _render(parity, changes, output_format, top)
    if output:
        read = (file for side in (*candidates, parity.reference) for file in side.report.files)
        write_output(output, output_format, chunks, (*read, *filter(None, [choices["gaps"]])))
    else:
        (show if output_format == "terminal" else emit)(chunks)
    objections = list(_objections(parity, check, fail_under)) if check or fail_under is not None else []
    for objection in objections:
        tell(f"check failed: {objection}")
    return ExitCode.FAILED if objections else ExitCode.OK


@gc_paused()
def compare_reports(
    project: Project,
    named: Sequence[tuple[str, str]],
    *,
    skiplist_names: Sequence[str] = (),
    machines: Sequence[str] = (),
    variant: Sequence[str] = (),
    ignore_variant: Sequence[str] = (),
    gaps: Path | None = None,
    details: bool = False,
    as_retries: bool = False,
) -> Parity:
    """`named` and `details` are as for `read_sides`."""
    ignored = [key.strip() for keys in ignore_variant for key in keys.split(",")]
    *candidates, reference = sides = read_sides(named, details=details, as_retries=as_retries)
    warnings = choose_variants(sides, variant, ignored)
    assume_machines(project, candidates, machines)
    roots = (root for side in sides for root in side.roots())
    checkout = open_checkout(project, skiplists=skiplist_names, gaps=gaps, roots=roots)
    parity = Parity(candidates, reference, checkout, ignored)
    parity.warnings[:0] = warnings
    return parity


def _render(parity: Parity, changes: Mapping[str, GapChanges], output_format: str, top: int) -> Iterable[str]:
    match output_format:
        case "json":
            return data.as_json(parity, changes)
        case "csv":
            return data.as_csv(parity, changes)
        case "audit":
            return data.as_audit(parity)
        case "skiplist":
            text, warnings = data.as_skiplist(parity)
            warn(warnings)
            return [text]
        case "html":
            from disttest.track.parity.page import parity_html

            return parity_html(parity, changes)
        case "markdown":
            # A comment is read far from the job's stderr.
            notes = [f"Warning: {text}" for text in (*parity.holes, *parity.warnings)[:top]]
            return markdown([*notes, *outline(parity, changes, top)])
    return terminal(outline(parity, changes, top))


def _objections(parity: Parity, check: bool, fail_under: float | None) -> Iterator[str]:
    yield from parity.holes  # A part of a reference gives too high a parity.
    for candidate in parity.candidates:
        label, percent = candidate.side.label, candidate.parity
        if check and (unexplained := candidate.causes()["unexplained"]):
            yield f"{label} has {counted(unexplained, 'unexplained gap')}"
        if percent is None:
            yield f"{label} was compared with nothing, since no test passed on the reference"
        elif fail_under is not None and percent < fail_under:
            yield f"the parity of {label} is {math.floor(percent * 1000) / 1000:g}%, under {fail_under:g}%"
