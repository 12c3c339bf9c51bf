"""`disttest list`: a plan, shown and not run."""

import json
from dataclasses import replace

import click

from disttest.app.inputs import read_inputs
from disttest.app.output import warn
from disttest.app.plan import make_plan, open_session
from disttest.app.source_skips import source_skips, with_source_skips
from disttest.app.spec import RunSpec
from disttest.hardware.virtual.switch import virtual_gpus
from disttest.render.listing import listing_json, listing_lines, listing_warnings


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
