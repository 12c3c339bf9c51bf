"""Where a fleet runs each test."""

import pytest

from disttest.core.result import Attempt
from disttest.core.skip_reasons import read_reason
from disttest.runner.plan.fleet.plan import Observation, plan_fleet
from support.planning_cases import machine, plan

CPU, T4, A10G, H100 = map(machine, ("cpu", "t4x4", "a10gx4", "h100x8"))


def fleet(project, names, history=(), tests=("a.py::t",), manifest="root: .", **options):
    plans = {machine(name): plan(project, manifest, tests, name, **options) for name in names}
    return plan_fleet(plans, dict(history), {})


@pytest.mark.parametrize(
    ("message", "need"),
    [
        ("Need at least 4 CUDA devices", "gpus >=4"),
        ("CUDA is not available.", "gpus >=1"),
        ("Test requires world size of 4", "world_size >=4"),
        ("Test requires an exact world size of 4", "world_size 4"),
        ("requires bfloat16", "bf16 true"),
        ("requires SM80 or later", "sm >=80"),
        ("c10d not compiled with NCCL support", "backends nccl"),
        ("Test skipped for ROCm", "platform !=rocm"),
        ("skipIfRocm: test only runs on ('gfx942',)", "platform !=rocm, or arch gfx942"),
        ("Hangs on MI200", "platform !=rocm, or arch !=gfx90a"),
    ],
)
def test_skip_messages_reveal_needs(message, need):
    assert str(read_reason(message).need) == need


@pytest.mark.parametrize(
    "reason",
    [
        "Only Nccl supports CUDA all_to_all",
        "Skipped due to small world size.",
        "hangs with 4 GPUs",
        "bf16 is not supported by gloo",
        "requires CUDA 12.4",
        "does not need 2 GPUs, but is broken",
    ],
)
def test_other_messages_reveal_nothing(reason):
    assert read_reason(reason).need is None


@pytest.mark.parametrize(
    ("seen", "bases", "routed"),
    [
        ([], ["unstated"] * 3, CPU),
        ([Observation(CPU, 1)], ["ran", "ran", "ran"], CPU),
        ([Observation(None, 1)], ["unstated"] * 3, CPU),
        ([Observation(None, 0, "Need at least 8 CUDA devices")], ["revealed", "revealed", "stated"], H100),
        ([Observation(None, 0, "Need at least 16 CUDA devices")], ["revealed"] * 3, None),
        ([Observation(CPU, 0, "no peer access"), Observation(H100, 1)], ["revealed", "unknown", "ran"], H100),
        ([Observation(CPU, 0, "no peer access")], ["revealed", "unknown", "unknown"], H100),
        ([Observation(T4, 0, "requires 8 GPUs"), Observation(T4, 1)], ["revealed", "ran", "stated"], T4),
        (
            [Observation(CPU, 0, "needs a GPU"), Observation(T4, 60), Observation(H100, 1)],
            ["revealed", "ran", "ran"],
            H100,
        ),
    ],
)
def test_what_earlier_runs_reveal(project, seen, bases, routed):
    (test,) = fleet(project, ["cpu", "t4x4", "h100x8"], {"a.py::t": seen}).tests
    assert ([placement.basis for placement in test.placements.values()], test.routed) == (bases, routed)


def test_a_test_sees_only_the_gpus_that_it_is_given(project):
    history = {"a.py::t": [Observation(None, 0, "Need at least 4 CUDA devices")]}
    assert fleet(project, ["h100x8"], history, manifest="gpus: 2").nowhere


def test_what_is_not_known_is_not_estimated(project):
    result = fleet(project, ["t4x4", "cpu"], {"a.py::t": [Observation(None, 3600)]}, ["a.py::t", "a.py::u"])
    assert result.estimate(T4, result.on(T4)) == (2, 1, 3600, T4.cost_per_hour)
    assert result.estimate(CPU, result.on(CPU)) == (2, 1, 3600, None)
    assert result.estimate(T4, result.on(T4)[1:]) == (1, 1, None, None)


def test_a_file_that_skips_itself_on_the_laptop_is_unknown_and_not_lost(project):
    result = fleet(project, ["t4x4"], tests=["a.py"], problem=Attempt("skipped", message="no GPU"))
    assert ([test.id for test in result.unknown], result.nowhere) == (["a.py"], [])


def test_a_test_that_only_some_machines_define_is_absent_on_the_others(project):
    plans = {
        CPU: plan(project, "world_size: 2", ["a.py::t"], "cpu"),
        T4: plan(project, "world_size: 4", ["a.py::t", "a.py::u"], "t4x4"),
    }
    _, extra = plan_fleet(plans, {}, {}).tests
    absent = extra.placements[CPU]
    assert (extra.able, absent.basis, absent.test.world_size) == ([T4], "absent", None)
