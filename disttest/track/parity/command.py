"""`disttest parity`: what passes on the reference and not here."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from disttest.core.accelerators import platforms
from disttest.core.errors import ExitCode, InputError
from disttest.core.files import read_text, split_label
from disttest.core.gc_pause import gc_paused
from disttest.core.project import Project
from disttest.core.skiplists.entries import Entry
from disttest.core.skiplists.match import SkipIndex, applies, holds_on
from disttest.core.text import counted, one_line
from disttest.report import outline
from disttest.report.output import emit, show, warn
from disttest.report.output_files import write_output
from disttest.skips.source.gap_lines import add_source_places
from disttest.skips.source.project import source_skips
from disttest.skips.source.returns import EarlyReturns
from disttest.track.gap_notes import gap_notes_of
from disttest.track.owners import Owners
from disttest.track.parity.causes import FindEntry, from_skiplists
from disttest.track.parity.changes import PREVIOUS_BYTES, Changes, changes_since, parse_previous
from disttest.track.parity.compare import Candidate, Comparison, Side, compare
from disttest.track.parity.outline import outline as parity_outline
from disttest.track.parity.ownership import add_ownership
from disttest.track.read.load import read_report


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
) -> Comparison:
    """`named` has each side's label, which may be empty, and its path; the reference comes last.

    `details` keeps the candidates' tracebacks and output.
    """
    notes = gap_notes_of(project, gaps)
    has_lists = skiplist_names or project.own_files("skiplist")
    index = SkipIndex(project.skiplists(skiplist_names, ())) if has_lists else None
    # Whoever names a list vouches for the facts that the report leaves open.
    find_entry = _entry_finder(index, lenient=bool(skiplist_names)) if index else None
    ignored = [key.strip() for keys in ignore_variant for key in keys.split(",")]
    with gc_paused():
        *candidates, reference = everything = _read_sides(named, details, as_retries)
        warnings = _choose_variants(everything, variant, ignored)
        _assume_machines(project, candidates, machines)
        owners = Owners(project.root, project.suite_roots())
        roots = list(dict.fromkeys((*owners.roots, *_run_roots(everything))))
        skips = source_skips(project, roots)
        returns = EarlyReturns(skips, roots)
        returns.mark_reference(reference)
        comparison = compare(candidates, reference, ignored, find_entry, returns.mark_candidate)
        for candidate in comparison.candidates:
            add_source_places(candidate, skips, roots)
            if index and not (candidate.side.machine or skiplist_names):
                comparison.warnings += _passed_over(candidate, _entry_finder(index, lenient=True))
        add_ownership(comparison, owners, notes, find_entry)
    comparison.warnings[:0] = warnings
    return comparison


def show_parity(
    project: Project,
    sides: Sequence[str],
    *,
    output_format: str,
    output: Path | None,
    check: bool,
    fail_under: float | None,
    previous: Path | None,
    top: int,
    gaps: Path | None = None,
    as_retries: bool = False,
    **choices: Sequence[str],
) -> ExitCode:
    """`choices` are those of `compare_reports`."""
    if len(sides) < 2:
        raise InputError("give a candidate and then the reference, as in: disttest parity rocm.xml cuda.xml")
    if fail_under is not None and math.isnan(fail_under):
        raise InputError("--fail-under needs a number from 0 to 100")
    named = [split_label(side) for side in sides]
    earlier = parse_previous(read_text(previous, PREVIOUS_BYTES), previous) if previous else None

    with gc_paused():
        comparison = compare_reports(
            project, named, gaps=gaps, details=output_format == "html", as_retries=as_retries, **choices
        )
        candidates = [candidate.side for candidate in comparison.candidates]
        read = (file for side in (*candidates, comparison.reference) for file in side.report.files)
        changes = changes_since(earlier, comparison) if earlier is not None else {}
        if earlier is not None:
            unknown = [side.label for side in candidates if side.label not in changes]
            comparison.warnings += (f"{previous} has no candidate labelled {label}" for label in unknown)
        warn([*comparison.holes, *comparison.warnings])
        chunks = _render(comparison, changes, output_format, top)
        if output:
            write_output(output, output_format, chunks, (*read, *filter(None, [gaps])))
        else:
            (show if output_format == "terminal" else emit)(chunks)

    objections = list(_objections(comparison, check, fail_under))
    for objection in objections:
        click.echo(f"check failed: {one_line(objection)}", err=True)
    return ExitCode.FAILED if objections else ExitCode.OK


def _read_sides(named: Sequence[tuple[str, str]], details: bool, as_retries: bool) -> list[Side]:
    for _, path in named:
        if not os.path.exists(path):
            raise InputError(f"{path}: no such file or folder")
    sides, choices = [], []
    for position, (label, path) in enumerate(named, 1):
        report = read_report([Path(path)], details=details and position < len(named), as_retries=as_retries)
        machine = report.machine
        stem = Path(os.path.abspath(path)).name
        for suffix in (".gz", ".xml", ".zip"):
            stem = stem[: -len(suffix)] if stem.lower().endswith(suffix) else stem
        by_machine = machine and (machine.name or machine.gpu_name or machine.platform)
        choices.append([label] * 4 if label else [by_machine or stem, stem, path, f"{path} ({position})"])
        # `rocm.xml` and `rocm=reports/` say that much about the machine.
        platform = (label or stem).lower()
        facts = machine.facts() if machine else {"platform": platform} if platform in platforms() else {}
        sides.append(Side("", path, report, machine, facts))
    for _ in range(3):
        taken = Counter(names[0] for names in choices)
        choices = [names[1:] if taken[names[0]] > 1 else names for names in choices]
    for side, names in zip(sides, choices, strict=True):
        if any(other.label == names[0] for other in sides):
            raise InputError(f"two sides are labelled {names[0]!r}")
        side.label = names[0] or side.path
    return sides


def _run_roots(sides: Sequence[Side]) -> Iterator[Path]:
    """The folders from which the ids of disttest's own runs of paths start."""
    infos = (run.info for side in sides for run in side.report.runs if run.info.directory)
    return (Path(info.directory, rerun.root) for info in infos for rerun in info.reruns)


def _choose_variants(sides: Sequence[Side], choices: Sequence[str], ignored: Sequence[str]) -> list[str]:
    """Returns warnings."""
    found = {pair for side in sides for scope in side.report.table for pair in scope.variant}
    keys = sorted({key for key, _ in found})
    warnings = [
        f"--ignore-variant {key}: no test has this key; they have: {', '.join(keys) or 'none'}"
        for key in ignored
        if key not in keys
    ]
    wanted: dict[str, set[str]] = {}
    for choice in choices:
        key, _, value = choice.partition("=")
        if (key, value) not in found:
            known = ", ".join(sorted(map("=".join, found))) or "none"
            raise InputError(f"--variant {choice}: no test has this variant; they have: {known}")
        wanted.setdefault(key, set()).add(value)
    for side in sides if wanted else ():
        side.report.table = {
            scope: tests
            for scope, tests in side.report.table.items()
            if all(value in wanted.get(key, (value,)) for key, value in scope.variant)
        }
    return warnings


def _assume_machines(project: Project, candidates: Sequence[Side], machines: Sequence[str]) -> None:
    for argument in machines:
        label, name = split_label(argument)
        chosen = [side for side in candidates if side.label == label or not (label or side.report.machine)]
        if label and not chosen:
            known = ", ".join(side.label for side in candidates)
            raise InputError(f"--machine {argument}: no candidate is labelled {label!r}; there are: {known}")
        machine = project.machine(name)
        for side in chosen:
            side.machine, side.facts = machine, machine.facts()


def _entry_finder(index: SkipIndex, *, lenient: bool) -> FindEntry:
    """A `lenient` one takes every fact that is not known to be as an entry needs it."""

    def find(test_id: str, facts: Mapping[str, Any]) -> Entry | None:
        entries = (entry for entry, _ in index.all(test_id))
        return next(
            (e for e in entries if (holds_on(e, facts, facts) if lenient else applies(e, facts))), None
        )

    return find


def _passed_over(candidate: Candidate, find: FindEntry) -> Iterator[str]:
    side, tests = (
        candidate.side,
        (candidate.own_test(gap) for gap in candidate.gaps if gap.why.cause != "explained"),
    )
    if found := [
        *filter(None, (from_skiplists(find, *test, side.facts, root_known=False) for test in tests))
    ]:
        yield (
            f"{side.label}: skiplist entries such as {found[0].entry} might explain "
            f"{counted(len(found), 'gap')}, but too little is known of its machine; "
            f"give --machine {side.label}=NAME"
        )


def _render(
    comparison: Comparison, changes: Mapping[str, Changes], output_format: str, top: int
) -> Iterable[str]:
    if output_format == "terminal":
        return outline.terminal(parity_outline(comparison, changes, top))
    if output_format == "markdown":
        # A comment is read far from the job's stderr.
        notes = [f"Warning: {text}" for text in (*comparison.holes, *comparison.warnings)[:top]]
        return outline.markdown([*notes, *parity_outline(comparison, changes, top)])
    if output_format == "html":
        from disttest.track.parity.page import parity_html

        return parity_html(comparison, changes)
    from disttest.track.parity import data as parity_data

    if output_format == "skiplist":
        text, warnings = parity_data.as_skiplist(comparison)
        warn(warnings)
        return [text]
    if output_format == "json":
        return parity_data.as_json(comparison, changes)
    return (
        parity_data.as_csv(comparison, changes)
        if output_format == "csv"
        else parity_data.as_audit(comparison)
    )


def _objections(comparison: Comparison, check: bool, fail_under: float | None) -> Iterator[str]:
    if check or fail_under is not None:  # A part of a reference gives too high a parity.
        yield from comparison.holes
    for candidate in comparison.candidates:
        label, parity = candidate.side.label, candidate.parity
        if check and (unexplained := candidate.causes()["unexplained"]):
            yield f"{label} has {counted(unexplained, 'unexplained gap')}"
        if parity is None and (check or fail_under is not None):
            yield f"{label} was compared with nothing, since no test passed on the reference"
        elif parity is not None and fail_under is not None and parity < fail_under:
            yield f"the parity of {label} is {math.floor(parity * 1000) / 1000:g}%, under {fail_under:g}%"
