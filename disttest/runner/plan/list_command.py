"""`disttest list`: a plan, shown and not run."""

import json
from dataclasses import replace

import click

from disttest.report.output import warn
from disttest.runner.hardware.virtual.switch import virtual_gpus
from disttest.runner.inputs import read_inputs
from disttest.runner.plan.listing import listing_json, listing_lines, listing_warnings
from disttest.runner.plan.make import make_plan, open_session
from disttest.runner.spec import RunSpec
from disttest.skips.source.project import source_skips, with_source_skips


def list_tests(spec: RunSpec, output_format: str) -> None:
    inputs = read_inputs(spec)
    with (
        virtual_gpus(None if inputs.assumed else spec.virtual_gpus),
        open_session(inputs, origins=bool(inputs.assumed)) as session,
    ):
        plan = make_plan(inputs, session)
    if inputs.assumed:
        skips = source_skips(inputs.project, (suite.root for suite in inputs.suites))
        plan = replace(plan, tests=with_source_skips(plan.tests, plan.files, plan.machine, skips))
    warn([*plan.warnings, *listing_warnings(plan.tests)])
    if output_format == "json":
        click.echo(json.dumps(listing_json(plan.tests, plan.machine), indent=2))
    elif output_format == "ids":
        click.echo("".join(f"{test.id}\n" for test in plan.tests), nl=False)
    else:
        click.echo("\n".join(listing_lines(plan.tests, plan.machine)))
