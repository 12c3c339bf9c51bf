"""The sides of a comparison: each one's report, label and machine."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from disttest.core.errors import InputError
from disttest.core.files import split_label
from disttest.core.project import Project
from disttest.hardware.machine import Machine
from disttest.track.checkout import Facts
from disttest.track.explain import facts_of, platform_of_path
from disttest.track.read.load import Report, read_report

_SUFFIXES = re.compile(r"(\.zip)?(\.xml)?(\.gz)?$", re.IGNORECASE)


@dataclass
class Side:
    label: str
    path: str
    report: Report
    machine: Machine | None
    facts: Facts

    def holes(self) -> list[str]:
        """Why it may lack tests."""
        report = self.report
        unfinished = (f"run {run.info.id} did not finish" for run in report.runs if not run.finished)
        return [f"{self.label}: {hole}" for hole in (*report.holes(), *report.stand_ins(), *unfinished)]

    def warnings(self) -> Iterator[str]:
        yield from (f"{self.label}: {warning}" for warning in self.report.warnings)
        if self.report.has_virtual_gpus:
            yield f"{self.label} ran on virtual GPUs, which stand in for real ones only in part"


def read_sides(named: Sequence[tuple[str, str]], *, details: bool, as_retries: bool) -> list[Side]:
    """`named` has each side's label, which may be empty, and its path. The reference comes last.

    `details` keeps the candidates' tracebacks and output.
    """
    for _, path in named:
        if not os.path.exists(path):
            raise InputError(f"{path}: no such file or folder")
    sides, choices = [], []
    for position, (label, path) in enumerate(named, 1):
        report = read_report([Path(path)], details=details and position < len(named), as_retries=as_retries)
        machine, stem = report.machine, _SUFFIXES.sub("", Path(os.path.abspath(path)).name)
        by_machine = machine and (machine.name or machine.gpu_name or machine.platform)
        choices.append([label] if label else [by_machine or stem, stem, path, f"{path} ({position})"])
        sides.append(
            Side(
                path, path, report, machine, facts_of(machine, label or platform_of_path(Path(path)) or stem)
            )
        )
    for side, label in zip(sides, _distinct_labels(choices), strict=True):
        side.label = label or side.path
    return sides


def _distinct_labels(choices: list[list[str]]) -> list[str]:
    """For each side, the first of its choices that no other side wants."""
    while True:
        wanted = Counter(labels[0] for labels in choices)
        rest = [labels[1:] if wanted[labels[0]] > 1 and labels[1:] else labels for labels in choices]
        if rest == choices:
            break
        choices = rest
    if len(wanted) < len(choices):
        raise InputError(f"two sides are labelled {wanted.most_common()[0][0]!r}")
    return list(wanted)


def choose_variants(sides: Sequence[Side], choices: Sequence[str], ignored: Sequence[str]) -> list[str]:
    """Applies `--variant`, and returns warnings about `--ignore-variant`."""
    found = {pair for side in sides for scope in side.report.table for pair in scope.variant}
    wanted: dict[str, set[str]] = {}
    for choice in choices:
        key, _, value = choice.partition("=")
        if (key, value) not in found:
            known = ", ".join(sorted(map("=".join, found))) or "none"
            raise InputError(f"--variant {choice}: no test has this variant; they have: {known}")
        wanted.setdefault(key, set()).add(value)
    for side in sides:
        side.report.table = {
            scope: tests
            for scope, tests in side.report.table.items()
            if all(value in wanted.get(key, (value,)) for key, value in scope.variant)
        }
    keys = sorted({key for key, _ in found})
    return [
        f"--ignore-variant {key}: no test has this key; they have: {', '.join(keys) or 'none'}"
        for key in ignored
        if key not in keys
    ]


def assume_machines(project: Project, candidates: Sequence[Side], machines: Sequence[str]) -> None:
    """Applies `--machine`. Without a label, it is for the candidates whose reports name no machine."""
    for argument in machines:
        label, name = split_label(argument)
        chosen = [side for side in candidates if side.label == label or not (label or side.report.machine)]
        if label and not chosen:
            known = ", ".join(side.label for side in candidates)
            raise InputError(f"--machine {argument}: no candidate is labelled {label!r}; there are: {known}")
        machine = project.machine(name)
        for side in chosen:
            side.machine, side.facts = machine, machine.facts()
