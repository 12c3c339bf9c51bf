"""`disttest detect`: this machine's facts."""

import json
import sys
from collections.abc import Sequence

from disttest.core.config.conditions import FLAGS, parse_expression
from disttest.core.errors import CannotRun
from disttest.core.machine import Machine
from disttest.runner.hardware.detect import machine_from_probe, run_probe, why_no_gpu
from disttest.runner.hardware.virtual.switch import virtual_gpus


def show_machine(expectations: Sequence[str], virtual_count: int | None, output_format: str) -> None:
    conditions = [parse_expression(text, "--expect") for text in expectations]
    with virtual_gpus(virtual_count):
        raw = run_probe()
    machine = machine_from_probe(raw)
    if note := why_no_gpu(raw):
        print(f"note: {note}", file=sys.stderr)
    print(_format(machine, output_format))
    if unmet := [text for condition in conditions if (text := condition.unmet(machine.facts()))]:
        raise CannotRun(f"this is not the expected machine: {'; '.join(unmet)}")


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
