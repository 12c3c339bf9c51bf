"""`disttest list`."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

import click

from disttest.cli.collecting import Collecting
from disttest.cli.options import directory_option, format_option
from disttest.cli.spec_options import ids_argument, read_all_inputs, spec_options, take_spec
from disttest.core.files import shown
from disttest.core.ids import with_variant
from disttest.core.plan import CollectedFile, Decision, NoTest, PlannedTest
from disttest.core.text import counted, frames_in, one_line
from disttest.hardware.machine import Machine
from disttest.report.output import tell, warn
from disttest.runner.check import expiry_warnings
from disttest.runner.hardware.virtual.switch import virtual_gpus
from disttest.runner.plan.make import NoTestSelected, make_plan, open_runner
from disttest.runner.spec import RunSpec
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.source.needs import Needs


class _NoTest(NamedTuple):
    """A file that gave no test."""

    why: NoTest
    reason: str
    place: str | None


@click.command("list", cls=Collecting, checks_options=False, takes_lf=True)
@ids_argument
@spec_options("suites", "skiplists", "machine", "virtual_gpus", "nodes", "keyword", "marks", "world_size")
@spec_options("isolation", "preload", "shard", "timings", "only_listed")
@format_option("terminal", "json", "ids")
@directory_option
def command(output_format: str, **given: Any) -> None:
    """Show what would run, what not, and why. Test files are imported, but no test runs.

    \b
    Examples:
      disttest list --suite rpc-cuda --machine mi300x8
      disttest list tests/test_x.py -k "send and not profiler" --format ids
    """
    list_tests(take_spec(given), output_format)


def list_tests(spec: RunSpec, output_format: str | None) -> Sequence[PlannedTest]:
    """Without a format, it shows only the ids under -q, as `pytest --collect-only` does."""
    inputs = read_all_inputs(spec)
    with (
        virtual_gpus(None if inputs.assumed else inputs.spec.virtual_gpus),
        open_runner(inputs, definitions=bool(inputs.assumed)) as runner,
    ):
        try:
            plan = make_plan(inputs, runner)
        except NoTestSelected as error:
            if files := _without_tests(error.files):
                _show((), files, error.machine, output_format)
            raise
    tests = plan.tests
    if inputs.assumed:
        skips = SourceSkips.of(inputs.project, (suite.root for suite in inputs.suites))
        tests = Needs(skips).predicted(tests, plan.files, plan.machine)
    files = _without_tests(plan.files)
    for note in plan.notes:
        tell(note)
    warn([*plan.warnings, *_warnings(tests, files)])
    _show(tests, files, plan.machine, output_format or ("ids" if plan.wishes.verbosity < 0 else None))
    return tests


def _show(
    tests: Sequence[PlannedTest], files: Mapping[str, _NoTest], machine: Machine, output_format: str | None
) -> None:
    if output_format == "json":
        click.echo(json.dumps(_json(tests, files, machine), indent=2))
    elif output_format == "ids":
        click.echo("".join(f"{test.id}\n" for test in tests), nl=False)
    else:
        click.echo("\n".join(_lines(tests, files, machine)))


def _without_tests(files: Sequence[CollectedFile]) -> dict[str, _NoTest]:
    """By id. A file that gives one suite a test is not among them."""
    with_tests = {(file.source.path, file.source.variant) for file in files if file.tests}
    return {
        with_variant(file.source.file, file.source.variant): _NoTest(why, _reason(file, why), _place(file))
        for file in files
        if (why := file.why_no_test) and (file.source.path, file.source.variant) not in with_tests
    }


def _reason(file: CollectedFile, why: NoTest) -> str:
    if file.problem:
        return file.problem.message
    if why == "deselected":
        return f"pytest's options or hooks deselect its {counted(len(file.deselected), 'test')}"
    return "pytest's configuration ignores it" if why == "ignored" else "it defines no test on this machine"


def _place(file: CollectedFile) -> str | None:
    """The file's own line at which its import failed, else the last line of the traceback."""
    frames = frames_in(file.problem.details) if file.problem else []
    own = [
        (shown(file.source.path), line) for path, line in frames if Path(path).name == file.source.path.name
    ]
    return ":".join((own or frames)[-1]) if frames else None


def _lines(tests: Sequence[PlannedTest], files: Mapping[str, _NoTest], machine: Machine) -> Iterator[str]:
    """One line a test, so that grep works on it."""
    yield one_line(f"Machine: {machine.describe()}")
    for test in tests:
        notes = [error] if (error := test.import_error) else []
        notes += [test.reason] if test.reason else []
        if test.entry and test.skip_source in (None, "skiplist"):
            lifted = "lifted: " if test.decision == "run" else ""
            notes.append(f"[{lifted}{shown(test.entry.path)}:{test.entry.line}]")
        place = files[test.id].place if test.id in files and test.problem else test.place
        notes += [f"may skip: {test.doubt}"] if test.doubt else []
        notes += [f"[{place}]"] if place else []
        yield one_line("  ".join((f"{test.decision:<5}", test.id, *notes)))
    listed = {test.id for test in tests}
    for name, (_, reason, place) in files.items():
        if name not in listed:
            yield one_line("  ".join(("none ", name, reason, *([f"[{place}]"] if place else []))))
    counts = ", ".join(f"{count:,} {decision}" for decision, count in _counts(tests).items() if count)
    rest = f"; {counted(len(files), 'file')} gave no test" if files else ""
    yield counted(len(tests), "test") + (f": {counts}" if counts else "") + rest


def _json(tests: Sequence[PlannedTest], files: Mapping[str, _NoTest], machine: Machine) -> dict[str, Any]:
    return {
        "machine": {**machine.to_json(), "assumed": machine.assumed},
        "counts": _counts(tests),
        "tests": [
            {
                "id": test.id,
                "suite": test.source.suite.name,
                "decision": test.decision,
                "reason": test.reason,
                "skip_source": test.skip_source,
                "entry": _entry_json(test),
                "place": test.place,
                "doubt": test.doubt or None,
                "launch": test.settings.launch,
                "world_size": test.world_size,
                "nodes": test.settings.nodes,
                "backend": test.settings.backend,
                "gpus": test.settings.gpus,
                "error": test.import_error,
            }
            for test in tests
        ],
        "files_without_tests": [{"id": name, **file._asdict()} for name, file in files.items()],
    }


def _warnings(tests: Sequence[PlannedTest], files: Mapping[str, _NoTest]) -> Iterator[str]:
    for test in tests:
        if error := test.import_error:
            place = f" [{files[test.id].place}]" if test.id in files and files[test.id].place else ""
            yield one_line(f"the tests of {test.id} are not listed: {error}{place}")
    yield from expiry_warnings(dict.fromkeys(test.entry for test in tests if test.entry))


def _counts(tests: Sequence[PlannedTest]) -> dict[str, int]:
    counts = Counter(test.decision for test in tests)
    return {decision: counts[decision] for decision in get_args(Decision)}


def _entry_json(test: PlannedTest) -> dict[str, Any] | None:
    if not (test.entry and test.listed):
        return None
    return {
        "file": shown(test.entry.path),
        "line": test.entry.line,
        "pattern": test.listed.pattern,
        "pattern_line": test.listed.line,
        "action": test.entry.action,
        "issue": test.entry.issue,
        "owner": test.entry.owner,
        "expires": test.entry.expires and test.entry.expires.isoformat(),
    }
