"""Which settings part tests into different sessions."""

from dataclasses import fields, replace

import pytest

from disttest.core.suite import Settings
from disttest.runner.sessions.keys import setup_of

RANKS = Settings(launch="ranks")
FIXED_AT_START = {
    "launch": "self",
    "nodes": 2,
    "env": (("A", "1"),),
    "start": "cold",
    "preload": ("mine",),
    "ignore_env": ("A",),
}
IN_THE_KEY_OTHERWISE = {"world_size", "isolation", "parallel", "pytest_args", "gpus"}
FOR_EACH_TEST = {"backend", "requires", "timeout", "import_timeout", "retries", "alone", "lock", "gpu_share"}
FOR_THE_VERDICT = {"strict_devices", "check_rank_exits"}


def test_for_every_setting_it_is_decided_whether_tests_that_differ_in_it_share_a_session():
    decided = {*FIXED_AT_START, *IN_THE_KEY_OTHERWISE, *FOR_EACH_TEST, *FOR_THE_VERDICT}
    assert {each.name for each in fields(Settings)} == decided


@pytest.mark.parametrize(("name", "value"), FIXED_AT_START.items())
def test_a_setting_that_is_fixed_at_the_start_needs_a_session_of_its_own(name, value):
    assert setup_of(replace(RANKS, **{name: value}), 4) != setup_of(RANKS, 4)


def test_the_world_size_counts_only_for_launched_ranks():
    assert setup_of(RANKS, 2) != setup_of(RANKS, 4)
    assert setup_of(Settings(), 2) == setup_of(Settings(), 4)
