"""`disttest parity`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from disttest.cli import options
from disttest.cli.checkout import open_checkout
from disttest.core.errors import ExitCode, InputError
from disttest.core.files import split_label
from disttest.core.gc_pause import gc_paused
from disttest.core.project import Project
from disttest.core.text import counted
from disttest.report.outline import as_text
from disttest.report.output import deliver, tell, warn
from disttest.track.join import variant_keys
from disttest.track.parity import data
from disttest.track.parity.gaps import Parity
from disttest.track.parity.outline import outline
from disttest.track.parity.previous import note_changes, read_previous
from disttest.track.parity.sides import assume_machines, choose_variants, read_sides


@click.command()
@click.argument("sides", nargs=-1, required=True, metavar="CANDIDATE... REFERENCE")
@options.format_option("terminal", "json", "csv", "markdown", "audit", "skiplist", "html")
@options.output_option
@click.option("--check", is_flag=True, help="Exit 1 on an unexplained gap or an incomplete report.")
@click.option("--fail-under", type=click.FloatRange(0, 100), metavar="PCT", help="Exit 1 if parity is lower.")
@click.option(
    "--previous",
    type=options.FILE,
    help="An earlier JSON output; show what regressed, changed and closed since.",
)
@options.ignore_variant_option
@click.option(
    "--variant", multiple=True, metavar="KEY=VALUE", help="Leave out tests with another value of KEY."
)
@options.retries_option
@options.skiplist_option
@options.gaps_option
@click.option(
    "--machine",
    "machines",
    multiple=True,
    metavar="[LABEL=]NAME|FILE",
    shell_complete=options.complete_names("machine"),
    help="Where the candidates ran, if their reports do not say.",
)
@click.option("--top", type=click.IntRange(1), default=10, show_default=True, help="Rows in each table.")
@options.directory_option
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
    earlier = read_previous(previous) if previous else None
    parity = compare_reports(options.current_project(), named, details=output_format == "html", **choices)
    if earlier:
        note_changes(earlier, parity)
        unknown = (each.label for each in parity.candidates if not each.changes)
        parity.warnings += (f"{previous} has no candidate labelled {label}" for label in unknown)
    warn(parity.warnings)

    read = [file for each in parity.candidates for file in each.side.report.files]
    read += (*parity.reference.report.files, *filter(None, [choices["gaps"]]))
    deliver(_render(parity, output_format, top), output_format, output, read)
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
    ignored = variant_keys(ignore_variant)
    *candidates, reference = sides = read_sides(named, details=details, as_retries=as_retries)
    warnings = choose_variants(sides, variant, ignored)
    assume_machines(project, candidates, machines)
    roots = (root for side in sides for root in side.report.roots())
    checkout = open_checkout(project, skiplists=skiplist_names, gaps=gaps, roots=roots)
    parity = Parity(candidates, reference, checkout, ignored)
    parity.warnings += warnings
    return parity


def _render(parity: Parity, output_format: str, top: int) -> Iterable[str]:
    if output_format in ("terminal", "markdown"):
        return as_text(outline(parity, top), output_format, parity.warnings[:top])
    if output_format == "html":
        from disttest.track.parity.page import parity_html

        return parity_html(parity)
    writers = {"json": data.as_json, "csv": data.as_csv, "audit": data.as_audit, "skiplist": data.as_skiplist}
    return writers[output_format](parity)


def _objections(parity: Parity, check: bool, fail_under: float | None) -> Iterator[str]:
    yield from parity.holes  # A part of a reference gives too high a parity.
    for candidate in parity.candidates:
        label, percent = candidate.label, candidate.share.parity
        if check and (unexplained := candidate.causes["unexplained"]):
            yield f"{label} has {counted(unexplained, 'unexplained gap')}"
        if percent is None:
            yield f"{label} was compared with nothing, since no test passed on the reference"
        elif fail_under is not None and percent < fail_under:
            yield f"the parity of {label} is {math.floor(percent * 1000) / 1000:g}%, under {fail_under:g}%"
