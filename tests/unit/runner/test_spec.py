"""A RunSpec as data, as arguments and as flags."""

import inspect
import json
from dataclasses import fields, replace
from pathlib import Path

import pytest

import disttest
from disttest.cli.main import cli
from disttest.cli.run import command
from disttest.cli.spec_options import take_spec
from disttest.core.errors import InputError
from disttest.runner.spec import RunSpec

FULL = RunSpec(
    ids=("-odd.py::test[--cold]", "--"),
    only=("a.py::test",),
    project="/",
    suites=("a", "--cold"),
    skiplists=("rocm",),
    machine="t4x4",
    keyword="not slow",
    marks="",
    pytest_args=("-p", "a", "-p", "b", "--", "x.py"),
    isolation="session",
    preload=("a.b", "c"),
    world_size=2,
    only_listed=True,
    expect=("gpus>=4",),
    jobs=3,
    timeout=0.1,
    retries=0,
    repeat=2,
    cold=True,
    verify_cold=12.5,
    no_confirm=True,
    fail_fast=True,
    timings=Path("t.json"),
    shard="1/2",
    junit=Path("a b.xml"),
    html=Path("/r.html"),
    baseline=Path("main"),
    executor="slurm",
)


def parsed(words):
    # click keeps the first help option that it makes, and the manual's test would see one without -h.
    return command.make_context("run", words, **cli.context_settings)


def test_a_spec_survives_its_journal():
    assert RunSpec.from_json(json.loads(json.dumps(FULL.to_json()))) == FULL


def test_its_arguments_mean_the_same_to_the_command_and_to_a_journal():
    with parsed(FULL.arguments()) as context:
        assert take_spec(context.params) == replace(FULL, only=())
    without = replace(FULL, only=(), pytest_args=())
    assert RunSpec.from_arguments(without.arguments()) == without


@pytest.mark.parametrize(
    ("words", "ids", "pytest_args"),
    [
        ("a.py -- b.py::t", ("a.py", "b.py::t"), ()),
        (
            "a.py -- b.py -W ignore::UserWarning --flag value",
            ("a.py", "b.py"),
            "-W ignore::UserWarning --flag value",
        ),
        ("-- -odd.py::t[a=1] --ignore=slow.py", ("-odd.py::t[a=1]",), "--ignore=slow.py"),
        ("--suite -- -j 2 -- -j 3", (), "-j 3"),
    ],
)
def test_after_two_dashes_come_ids_and_then_options_for_pytest(words, ids, pytest_args):
    with parsed(words.split()) as context:
        spec = take_spec(context.params)
    assert (spec.ids, " ".join(spec.pytest_args)) == (ids, pytest_args or "")


def test_each_field_has_a_flag():
    flags = {flag for parameter in command.params for flag in parameter.opts}
    names = {
        "suites": "--suite",
        "skiplists": "--skiplist",
        "keyword": "-k",
        "marks": "-m",
        "project": "-C",
        "ids": "ids",
    }
    missing = [
        f.name for f in fields(RunSpec) if names.get(f.name, "--" + f.name.replace("_", "-")) not in flags
    ]
    assert missing == ["only", "pytest_args"]


def test_each_field_has_a_keyword_in_the_api():
    keywords = inspect.signature(disttest.run).parameters
    names = {"ids": "paths", "only": "last_failed", "no_confirm": "confirm"}
    assert [f.name for f in fields(RunSpec) if names.get(f.name, f.name) not in keywords] == []


def test_an_option_of_a_later_version_is_not_dropped():
    with pytest.raises(InputError, match=r"--warp-speed.*upgrade"):
        RunSpec.from_json({"cold": True, "warp_speed": 9})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--repeat 0", "--repeat: expected a whole number from 1, found '0'"),
        ("-j many", "-j: expected auto or a whole number"),
        ("--timeout nan", "--timeout: expected a time above 0"),
        ("--verify-cold 101", "--verify-cold: expected a percentage"),
        ("--preload a/b.py", "--preload: expected a module's name"),
        ("--shards 0", "--shards: expected a whole number from 1"),
    ],
)
def test_a_wrong_value_names_its_flag(words, message):
    with pytest.raises(InputError, match=message):
        parsed(words.split())


@pytest.mark.parametrize(
    "stored", [{"retries": "2"}, {"cold": 1}, {"ids": "a.py"}, {"junit": 3}, {"repeat": 0}]
)
def test_a_damaged_record_is_refused(stored):
    with pytest.raises(InputError, match=next(iter(stored))):
        RunSpec.from_json(stored)
