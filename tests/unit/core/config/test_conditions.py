import random

import pytest

from disttest.core.config.conditions import parse_condition, parse_expression
from disttest.core.config.yamlfile import parse_yaml
from disttest.core.errors import InputError
from disttest.hardware.machine import Machine

H100 = Machine(
    "cuda", 8, 90, "sm_90", "NVIDIA H100", 79.2, torch="2.10.0a0+git1f3", backends=("gloo", "nccl")
)
MI300 = Machine("rocm", 2, arch="gfx942", bf16=True, torch="2.1.2", rocm="6.2.41133-dd7f95766")


@pytest.mark.parametrize(
    ("text", "on_h100", "on_mi300"),
    [
        ("{}", True, True),
        ("platform: ROCm", False, True),
        ("platform: '!=rocm'", True, False),
        ("{platform: [cuda, rocm], gpus: '>=4'}", True, False),
        ("[{sm: '>=80,<100'}, {arch: 'gfx94*'}]", True, True),
        ("sm: '<80'", False, False),
        ("sm: '!=80'", True, False),
        ("torch: 2.10", True, False),
        ("torch: 2.1", False, True),
        ("torch: '>=2.10'", True, False),
        ("torch: '<2.4'", False, True),
        ("torch: '<=2.1'", False, True),
        ("torch: '>2.1.1'", True, True),
        ("rocm: '>=6.2, <7'", False, True),
        ("gpu_name: H100", False, False),
        ("gpu_name: '*h100*'", True, False),
        ("gpu_memory_gb: '>79'", True, False),
        ("bf16: no", True, False),
        ("backends: [mpi, nccl]", True, False),
        ("backends: '!=nccl'", False, True),
        ("backend: nccl", False, False),
    ],
)
def test_conditions(text, on_h100, on_mi300):
    condition = parse_condition(parse_yaml(text, "x"))
    assert (condition.holds(H100.facts()), condition.holds(MI300.facts())) == (on_h100, on_mi300)
    assert bool(condition.unmet(H100.facts())) != on_h100
    assert parse_condition(condition.to_data(), "x") == condition


def test_an_unmet_condition_says_what_was_needed_and_found():
    condition = parse_condition({"gpus": ">=4", "sm": [80, 90], "bf16": True}, "x")
    assert condition.unmet(MI300.facts()) == "needs gpus >=4 and sm 80 or 90; found gpus 2, no sm"
    assert condition.holds_on(MI300.facts(), ["bf16"])
    assert condition.keys() == {"gpus", "sm", "bf16"}


def test_a_version_that_python_has_rounded_is_refused():
    with pytest.raises(InputError, match="mark: torch: put a version in quotes"):
        parse_condition({"torch": 2.10}, "mark")


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("gpus>=4", {"gpus": ">=4"}),
        (" gpus >= 4 and bf16=true", {"gpus": ">= 4", "bf16": True}),
        ("fp8", {"fp8": True}),
        ("platform=cuda|rocm,gpus>1", {"platform": ["cuda", "rocm"], "gpus": ">1"}),
        ("torch>=2.4,<2.6", {"torch": ">=2.4,<2.6"}),
        ("torch>=2.4,torch<2.6", {"torch": ">=2.4,<2.6"}),
    ],
)
def test_expressions(text, data):
    assert parse_expression(text, "--expect").to_data() == data


@pytest.mark.parametrize("text", ["", "gpus", "gpus>=", "gpus=>4", "gpus>=four", "gpu>=4", "4<gpus"])
def test_wrong_expressions(text):
    with pytest.raises(InputError, match=r"^--expect: "):
        parse_expression(text, "--expect")


def test_what_is_implied_holds():
    chance = random.Random(1)
    values = {"platform": ["cuda", "rocm", "!=rocm"], "gpus": ["2", ">=2", ">=2,<8", "<8"]}
    machines = [{"platform": name, "gpus": gpus} for name in ("cuda", "rocm", "xpu") for gpus in (1, 2, 4, 8)]

    def mapping():
        keys = chance.sample(sorted(values), chance.randint(0, 2))
        return {key: chance.sample(values[key], chance.randint(1, 2)) for key in keys}

    conditions = [parse_condition([mapping() for _ in range(chance.randint(1, 2))]) for _ in range(60)]
    implied = [(one, other) for one in conditions for other in conditions if one.implies(other)]
    assert len(implied) > len(conditions)
    assert all(other.holds(facts) for one, other in implied for facts in machines if one.holds(facts))
