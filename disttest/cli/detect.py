"""`disttest detect`."""

import json
from collections.abc import Sequence

import click

from disttest.cli.options import directory_option, format_option
from disttest.cli.spec_options import spec_options
from disttest.core.config.conditions import FLAGS, parse_expression
from disttest.hardware.machine import Machine
from disttest.report.output import tell
from disttest.runner.hardware.detect import machine_from_probe, require, run_probe, why_no_gpu
from disttest.runner.hardware.virtual import switch


@click.command("detect")
@spec_options("expect", "virtual_gpus")
@format_option("text", "json", "yaml")
@directory_option
def command(expect: Sequence[str], virtual_gpus: int | None, output_format: str) -> None:
    """Show this machine's facts, by the names that conditions use.

    \b
    Examples:
      disttest detect --expect 'gpus>=4'
      disttest detect --format yaml > configs/machines/ci.yaml
    """
    conditions = [parse_expression(text, "--expect") for text in expect]
    with switch.virtual_gpus(virtual_gpus):
        raw = run_probe()
    machine = machine_from_probe(raw)
    if note := why_no_gpu(raw):
        tell(f"note: {note}")
    print(_format(machine, output_format))
    require(machine, conditions)


def _format(machine: Machine, output_format: str) -> str:
    if output_format == "json":
        return json.dumps(machine.facts(), indent=2)
    facts = {name: value for name, value in machine.facts().items() if value is not None}
    if output_format == "yaml":
        import yaml

        return yaml.safe_dump(facts, sort_keys=False, default_flow_style=None).rstrip()
    facts.update({name: str(facts[name]).lower() for name in FLAGS})
    facts["backends"] = ", ".join(machine.backends) or "none"
    return "\n".join(f"{name:<15}{value}" for name, value in facts.items())
