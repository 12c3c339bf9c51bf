"""`disttest list`."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, get_args

import click

from disttest.cli.collecting import Collecting
from disttest.cli.options import directory_option, format_option
from disttest.cli.spec_options import ids_argument, read_all_inputs, spec_options, take_spec
from disttest.core.files import shown
from disttest.core.plan import Decision, PlannedTest
from disttest.core.text import counted, one_line
from disttest.hardware.machine import Machine
from disttest.report.output import tell, warn
from disttest.runner.check import expiry_warnings
from disttest.runner.hardware.virtual.switch import virtual_gpus
from disttest.runner.plan.make import make_plan, open_runner
from disttest.runner.spec import RunSpec
from disttest.skips.source.inventory import SourceSkips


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
        plan = make_plan(inputs, runner)
    tests = plan.tests
    if inputs.assumed:
        skips = SourceSkips.of(inputs.project, (suite.root for suite in inputs.suites))
        tests = skips.predicted(tests, plan.files, plan.machine)
    for note in plan.notes:
        tell(note)
    warn([*plan.warnings, *_warnings(tests)])
    if output_format == "json":
        click.echo(json.dumps(_json(tests, plan.machine), indent=2))
    elif output_format == "ids" or (output_format is None and plan.wishes.verbosity < 0):
        click.echo("".join(f"{test.id}\n" for test in tests), nl=False)
    else:
        click.echo("\n".join(_lines(tests, plan.machine)))
    return tests


def _lines(tests: Sequence[PlannedTest], machine: Machine) -> Iterator[str]:
    """One line a test, so that grep works on it."""
    yield one_line(f"Machine: {machine.describe()}")
    for test in tests:
        notes = [error] if (error := test.import_error) else []
        notes += [test.reason] if test.reason else []
        if test.entry and test.skip_source in (None, "skiplist"):
            lifted = "lifted: " if test.decision == "run" else ""
            notes.append(f"[{lifted}{shown(test.entry.path)}:{test.entry.line}]")
        notes += [f"[{test.place}]"] if test.place else []
        yield one_line("  ".join((f"{test.decision:<5}", test.id, *notes)))
    counts = ", ".join(f"{count:,} {decision}" for decision, count in _counts(tests).items() if count)
    yield counted(len(tests), "test") + (f": {counts}" if counts else "")


def _json(tests: Sequence[PlannedTest], machine: Machine) -> dict[str, Any]:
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
                "launch": test.settings.launch,
                "world_size": test.world_size,
                "nodes": test.settings.nodes,
                "backend": test.settings.backend,
                "gpus": test.settings.gpus,
                "error": test.import_error,
            }
            for test in tests
        ],
    }


def _warnings(tests: Sequence[PlannedTest]) -> Iterator[str]:
    for test in tests:
        if error := test.import_error:
            yield one_line(f"the tests of {test.id} are not listed: {error}")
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
