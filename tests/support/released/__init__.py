"""A project, and in its `stored/` what version 0.1.0 wrote and printed for it. `record.py` made that."""

import shutil
import sys
from pathlib import Path

import click

PROJECT = Path(__file__).parent / "project"
HISTORY = Path(__file__).with_name("history.sql")
# What stands in the stored files for the places of the machine that made them.
FOLDER, PYTHON = "/recorded/project", "/recorded/python"

# Each is stored under its name, with its exit code.
QUESTIONS = {
    "list": "list --machine box --format json",
    "list-shard": "list --machine box --shard 1/2 --format json",
    "report-journal": "report stored/whole --format json",
    "report-junit": "report stored/whole/junit.xml --format json",
    "report-killed": "report stored/killed/journal.jsonl --format json",
    "report-shards": "report stored/shard-1 stored/shard-2/junit.xml --format json",
    "report-slurm": "report stored/slurm --format json",
    "report-baseline": "report stored/whole --baseline stored/shard-1 --format json",
    "parity": "parity ours=stored/whole theirs=stored/killed --format json",
    "parity-previous": "parity ours=stored/whole theirs=stored/killed --format json"
    " --previous stored/parity.json",
    "detect": "detect --format json",
    "check": "check --format json",
    "plan": "plan --machine box --from stored/whole --format json",
    "plan-github": "plan --machine box --format github",
    "unskip": "unskip --from stored/whole --format json",
}


def unpack(folder):
    """Copy the project as though it had been recorded there."""
    shutil.copytree(PROJECT, folder, dirs_exist_ok=True)
    replace_in(folder / "stored", {FOLDER: str(folder), PYTHON: sys.executable})


def replace_in(folder, replacements):
    for file in filter(Path.is_file, folder.rglob("*")):
        data = file.read_bytes()
        for old, new in replacements.items():
            data = data.replace(old.encode(), new.encode())
        file.write_bytes(data)


def flags_of(command, name="disttest"):
    """Each flag of each command, with `=` where it takes a value, `...` where it repeats, and its choices."""
    for option in (each for each in command.params if isinstance(each, click.Option)):
        for flag in (*option.opts, *option.secondary_opts):
            yield f"{name} {flag}" + ("" if option.is_flag else "=")
            yield from [f"{name} {flag}..."] if option.multiple else []
            yield from (f"{name} {flag}={choice}" for choice in getattr(option.type, "choices", ()))
    for child in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from flags_of(command.get_command(None, child), f"{name} {child}")
