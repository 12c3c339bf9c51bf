"""The inputs of a run that the runner cannot read itself: stdin, timings from a history, and lifted skips."""

import shlex
import sys
from dataclasses import replace
from pathlib import Path

from disttest.core.errors import NothingSelected
from disttest.core.files import decode, read_text
from disttest.runner.inputs import Inputs, read_inputs
from disttest.runner.spec import RunSpec
from disttest.track.baseline import timings_in


def read_all_inputs(spec: RunSpec) -> Inputs:
    inputs = read_inputs(spec)
    if inputs.timings_file:
        inputs = replace(inputs, timings=timings_in(inputs.timings_file, virtual=bool(spec.virtual_gpus)))
    if spec.lift:
        from disttest.skips.source.lifting import choose_lifts

        inputs = replace(inputs, lifts=choose_lifts(spec.lift, inputs.project, inputs.files))
    return inputs


def read_ids(path: Path) -> tuple[str, ...]:
    """One id a line; `-` is stdin."""
    text = decode(sys.stdin.buffer.read(), "stdin") if str(path) == "-" else read_text(path)
    lines = (line.strip() for line in text.split("\n"))
    if ids := tuple(line for line in lines if line and not line.startswith("#")):
        return ids
    raise NothingSelected(f"--ids-from {shlex.quote(str(path))} names no test")
