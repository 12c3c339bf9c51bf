"""What version 0.1.0 stored opens whole, and what programs could ask of it still answers."""

import json
import sqlite3
import sys
from contextlib import closing
from dataclasses import asdict, replace

import click
import pytest

from disttest.cli.main import cli
from disttest.core.config.defaults import Defaults, SlurmOptions
from disttest.core.project import find_project
from disttest.core.suite import PerGpu
from disttest.report.journal import read_journal
from disttest.runner.suites.manifest import find_suite
from support.histories import Histories
from support.light_torch import light_torch
from support.released import HISTORY, PROJECT, QUESTIONS, flags_of, unpack
from support.slurm_cluster import running_cluster, why_unavailable

STORED = PROJECT / "stored"
# Their values depend on this machine, or are advice that may improve.
ONLY_KEYS = ("detect", "check", "plan", "plan-github", "unskip")


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
        # A list may not grow, and a mapping may.
        yield path, len(value) if isinstance(value, list) else dict
    else:
        yield path, value


def keys(value):
    return {tuple(key for key in path if isinstance(key, str)) for path, _ in leaves(value)}


def with_skips_of_the_source(listing):
    """The release listed a test that always skips itself as one that runs."""
    for test in listing["tests"]:
        if "::test_skips@" in test["id"]:
            test.update(decision="skip", skip_source="test")
            del test["reason"]
            listing["counts"]["run"] -= 1
            listing["counts"]["skip"] += 1


@pytest.fixture(scope="module")
def unchanged(module_project):
    unpack(module_project.path)
    return module_project


@pytest.fixture
def released(project):
    unpack(project.path)
    return project


def test_every_flag_remains():
    assert set((STORED / "flags.txt").read_text().splitlines()) - set(flags_of(cli)) == set()


@pytest.mark.parametrize("name", QUESTIONS)
def test_the_answers_remain(unchanged, name):
    code = json.loads((STORED / "exit-codes.json").read_text())[name]
    then = json.loads((unchanged.path / f"stored/{name}.json").read_text())
    now = json.loads(
        unchanged.disttest(*QUESTIONS[name].split(), code=code, env=light_torch(unchanged)).stdout
    )
    assert keys(then) - keys(now) == set()
    if name.startswith("list"):
        with_skips_of_the_source(then)
    if name not in ONLY_KEYS:
        found = dict(leaves(now))
        assert {path: found.get(path) for path, _ in leaves(then)} == dict(leaves(then))


def test_the_settings_that_no_answer_shows_are_read():
    project = find_project(PROJECT)
    slurm = SlurmOptions(2, "main", "ml", "0", 1, "1M", "0:05:00", ("--nice",))
    root = project.root
    assert project.defaults.executor.text() == "local"
    assert replace(project.defaults, executor=None) == Defaults(
        ("all",), 1, root / "build/junit.xml", root / "stored/timings.json", None, slurm
    )
    suite = find_suite(project, "all")
    assert asdict(suite.settings).items() >= {
        ("env", (("FROM_SHELL", "unset"), ("MODE", "{mode}"))),
        ("timeout", 120),
        ("import_timeout", 90),
        ("isolation", "test"),
        ("parallel", False),
        ("lock", ("port",)),
        ("ignore_env", ("IGNORED",)),
    }
    on_gpus, flaky = (override.changes for override in suite.overrides)
    assert [on_gpus[key] for key in ("world_size", "preload", "gpu_share", "strict_devices")] == [
        PerGpu(2, 4, 3),
        ("json",),
        2,
        True,
    ]
    assert flaky == {"retries": 1}


def resume(project, name, **env):
    """Returns the journal before and after, having checked that just the tests without a result ran."""
    folder = project.path / "stored" / name
    before = read_journal(folder)
    project.disttest("run", "--resume", folder, env={**light_torch(project), **env})
    after = read_journal(folder)
    assert after.planned.keys() == before.planned.keys()
    settled = set(filter(before.is_settled, before.planned))
    assert settled and all(after.results[test_id] == before.results[test_id] for test_id in settled)
    started = {test_id for test_id, result in after.results.items() if result.attempts}
    assert set((project.path / "ran").read_text().split()) == started - settled != set()
    return before, after


def test_a_killed_run_resumes_with_its_flags(released):
    before, after = resume(released, "killed")
    assert (after.info.id, after.info.arguments) == (before.info.id, before.info.arguments)
    assert (released.path / "killed.xml").exists()


@pytest.mark.skipif(bool(why_unavailable()), reason=why_unavailable())
def test_an_interrupted_slurm_run_resumes(released):
    with running_cluster() as cluster:
        resume(released, "slurm", **cluster.env)


def test_a_new_shard_completes_an_old_one(released):
    released.disttest("run", "--shard", "2/2", "--out", "stored/shard-2", env=light_torch(released))
    merged = released.json("report", "stored/shard-1", "stored/shard-2")
    # The stored shard ran under Python 3.11.7, so with any other the two are of different machines.
    warnings = [text for text in merged["warnings"] if "different machines" not in text]
    assert len(merged["warnings"]) - len(warnings) == (sys.version_info[:3] != (3, 11, 7))
    assert (len(merged["tests"]), warnings) == (14, [])


def test_the_failures_of_an_old_run_run_again(released):
    released.disttest("run", "--last-failed", "--out", "stored/whole", env=light_torch(released))
    assert (released.path / "ran").read_text().split() == [f"checks.py::test_fails@mode={m}" for m in "ab"]


def history_commands():
    """Each of them, once in each of its formats."""
    for name, command in cli.get_command(click.Context(cli), "history").commands.items():
        formats = [each.type.choices for each in command.params if "--format" in each.opts]
        yield from [f"{name} --format {each}" for each in formats[0]] if formats else [name]


@pytest.mark.parametrize("command", list(history_commands()))
def test_every_history_command_opens_an_old_history(released, command):
    history = Histories(released.path)
    history.db.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(history.db)) as connection:
        connection.executescript(HISTORY.read_text())
    history.nights(label="cuda", test_a="..")  # A reference for its runs of rocm.
    name, *flags = command.split()
    arguments = {"add": [released.path / "stored/killed"], "parity": ["rocm", "cuda"], "prune": ["--keep", 1]}
    said = history(name, *arguments.get(name, ()), *flags).stdout
    assert json.loads(said) if "json" in flags else said
    assert name != "runs" or all(label in said for label in ("rocm", "cuda+virtual"))
