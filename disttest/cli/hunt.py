"""`disttest hunt`."""

import time
from typing import Any

import click

from disttest.cli.collecting import Collecting
from disttest.cli.options import directory_option, format_option
from disttest.cli.spec_options import ids_argument, read_all_inputs, spec_options, take_spec
from disttest.core.config.nodes import SECONDS, Node
from disttest.core.errors import ExitCode
from disttest.core.text import counted
from disttest.report.json_output import json_document
from disttest.report.output import emit, show, tell, warn
from disttest.report.runs import new_run_id
from disttest.runner.hardware.virtual.switch import virtual_gpus
from disttest.runner.hunt import findings
from disttest.runner.hunt.hunt import SECONDS_A_TEST, Hunt, isolated
from disttest.runner.observer import Observer
from disttest.runner.plan.make import make_plan, open_runner


class _Quiet(Observer):
    """pytest's summaries would count the failures that the hunt has caused, and its limits are short."""

    def say(self, text: str) -> None:
        pass

    def warn_slow(self, text: str) -> None:
        pass


@click.command("hunt", cls=Collecting, checks_options=False, takes_lf=True)
@ids_argument
@click.option(
    "--budget",
    metavar="SECONDS",
    callback=lambda context, option, value: (
        None if value is None else SECONDS.read(Node.of(value, "--budget"))
    ),
    help="How long to search, in all tests together. Looking into each test's first failure comes on top.  "
    f"[default: {SECONDS_A_TEST:g} for each test]",
)
@spec_options("suites", "skiplists", "machine", "virtual_gpus", "keyword", "marks", "world_size", "nodes")
@spec_options("only_listed", "lift", "shard", "timings", "jobs", "timeout", "isolation", "preload", "cold")
@format_option("terminal", "json")
@directory_option
def command(budget: float | None, output_format: str, **given: Any) -> int:
    """Look for races: hold back one rank or GPU stream at a time, wherever the ranks meet.

    Each test ends as race, steady, broken or skipped. A race comes with its rank, its line, and a command
    that makes it happen again. Exits with 1 if a test has a race or is broken.

    \b
    Examples:
      disttest hunt tests/test_ckpt.py::test_round_trip
      disttest hunt --suite rpc -k ddp --budget 600 --format json
    """
    inputs = read_all_inputs(take_spec(given))
    began, is_interrupted = time.monotonic(), False
    with virtual_gpus(inputs.spec.virtual_gpus), open_runner(inputs, _Quiet(), new_run_id()) as runner:
        plan = make_plan(inputs, runner)
        warn(plan.warnings)
        tell(f"{counted(len(plan.tests), 'test')} on {plan.machine.describe()}")
        hunt = Hunt(runner, [test if inputs.spec.isolation else isolated(test) for test in plan.tests], tell)
        try:
            hunt.run(budget)
        except KeyboardInterrupt:
            is_interrupted = True
    if waiting := sum(each.search.is_open and not each.search.attempts for each in hunt.found):
        warn([f"{counted(waiting, 'test')} got no turn" + " within the budget" * (not is_interrupted)])
    if output_format == "json":
        tests = [findings.as_json(each, inputs) for each in hunt.found]
        emit(json_document(machine=plan.machine.to_json(), finished=not is_interrupted, tests=tests))
    else:
        show(f"{line}\n" for line in findings.terminal_lines(hunt.found, inputs, time.monotonic() - began))
    if is_interrupted:
        return ExitCode.INTERRUPTED
    return ExitCode.FAILED if any(each.search.failure for each in hunt.found) else ExitCode.OK
