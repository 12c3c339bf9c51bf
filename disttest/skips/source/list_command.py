"""`disttest skip list`: the skips that are written in the source."""

import json
import os
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import click

from disttest.core.errors import InputError
from disttest.core.files import shown
from disttest.core.gc_pause import gc_paused
from disttest.core.suite import Suite
from disttest.report.output import emit, warn
from disttest.runner.inputs import chosen_suites, project_of
from disttest.runner.spec import RunSpec
from disttest.runner.suites.discovery import python_files, suite_files
from disttest.runner.suites.manifest import suite_from_paths
from disttest.skips.ages import dates_in
from disttest.skips.source.listing import Row, as_csv, as_json, as_lines
from disttest.skips.source.project import flags_on, source_skips
from disttest.skips.source.skip import SourceSkip
from disttest.track.owners import Owners


def list_skips(spec: RunSpec, *, matching: Sequence[str], no_age: bool, output_format: str) -> None:
    project = project_of(spec)
    machine = project.machine(spec.machine) if spec.machine else None
    by_paths = not spec.suites and bool(
        spec.ids or not (project.defaults.suites or project.own_files("suite"))
    )
    if by_paths:
        suites = [suite_from_paths(spec.ids or ["."])[0]]
        files = [
            (suites[0], path) for name in suites[0].tests for path in python_files(suites[0].root / name)
        ]
    else:
        names = spec.suites or project.defaults.suites or [str(path) for path in project.own_files("suite")]
        suites, ids = chosen_suites(project, names, spec.ids)
        files = [
            (suite, path) for suite in suites for path in suite_files(suite) if _is_under(path, suite, ids)
        ]
    if any("::" in text for text in spec.ids):
        raise InputError("`skip list` takes files and folders; to pick tests, use --match")

    skips = source_skips(project, (suite.root for suite in suites))
    found: dict[SourceSkip, Suite] = {}
    with gc_paused():
        for suite, path in files:
            for skip in skips.in_file(path) if by_paths else skips.within_reach(path):
                found.setdefault(skip, suite)
        covered = skips.tests_under((path, path.relative_to(suite.root).as_posix()) for suite, path in files)
    tests = {skip: covered.get(skip) or _as_written(skip, suite) for skip, suite in found.items()}
    chosen = [
        skip for skip in found if not matching or any(skip.matches(text, tests[skip]) for text in matching)
    ]

    owners = Owners(project.root, [suite.root for suite in suites])
    dates = {} if no_age else dates_in((skip.path, skip.line) for skip in chosen)
    flags = {suite.settings.env: flags_on(machine, suite.settings.env) for suite in suites} if machine else {}
    rows = [
        Row(
            skip,
            tests[skip],
            str(owners.of(skip.path) or ""),
            dates.get((skip.path, skip.line)),
            skip.applies(flags[found[skip].settings.env]) if machine else None,
        )
        for skip in chosen
    ]
    warn([*skips.modules.warnings, *owners.warnings])
    if output_format == "json":
        click.echo(json.dumps(as_json(rows, machine, skips.modules.warnings), indent=2))
    elif output_format == "csv":
        emit(as_csv(rows, machine))
    else:
        click.echo("\n".join(as_lines(rows, machine, len({path for _, path in files}), date.today())))


def _is_under(path: Path, suite: Suite, places: Sequence[str]) -> bool:
    return not places or any(path.is_relative_to(suite.root / place) for place in places)


def _as_written(skip: SourceSkip, suite: Suite) -> list[str]:
    """For a skip whose tests are made at import, or in files that were not read."""
    root = Path(os.path.realpath(suite.root))
    file = skip.path.relative_to(root).as_posix() if skip.path.is_relative_to(root) else shown(skip.path)
    return [skip.pattern] if skip.pattern else skip.written_as(file) if skip.targets else []
