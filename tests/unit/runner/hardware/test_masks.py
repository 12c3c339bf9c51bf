"""Which devices a process inherits, and how a test is given some of them."""

import os

import pytest

from disttest.core.accelerators.rocm import CUDA, HIP, ROCR
from disttest.core.accelerators.xpu import SELECTOR, ZE
from disttest.hardware.machine import Machine
from disttest.runner.hardware.masks import inherited_devices, mask_env, node_envs, visible_device_type

NO_CUDA_GPU, NO_HIP_GPU = "No CUDA GPUs are available", "No HIP GPUs are available"


@pytest.mark.parametrize(
    ("platform", "gpus", "environ", "devices"),
    [
        ("cpu", 0, {CUDA: "0,1"}, ""),
        ("cuda", 3, {}, "0 1 2"),
        ("cuda", 2, {CUDA: "5, 3"}, "5 3"),
        ("cuda", 2, {CUDA: "0,2,-1,1"}, "0 2"),
        ("cuda", 1, {CUDA: "1,99,0"}, "1"),
        ("cuda", 2, {CUDA: "GPU-b1,GPU-a0"}, "GPU-b1 GPU-a0"),
        ("cuda", 2, {HIP: "6,7"}, "0 1"),
        ("cuda", 8, {CUDA: "3"}, "3"),  # An assumed machine never gets what the mask withholds.
        ("rocm", 2, {ROCR: "4,5"}, "0 1"),
        ("rocm", 8, {ROCR: "4,5"}, "0 1"),
        ("rocm", 8, {ROCR: "4,5", CUDA: "1,7"}, "1"),
        ("rocm", 1, {ROCR: "4,5", HIP: "1"}, "1"),
        ("rocm", 2, {CUDA: "6,7"}, "6 7"),
        ("rocm", 2, {HIP: "3,3,1", CUDA: "0"}, "3 1"),
        ("xpu", 2, {ZE: ""}, "0 1"),
        ("xpu", 2, {ZE: "99,10,2,2"}, "2 10"),
        ("xpu", 2, {ZE: "1.1,1.0"}, "1.0 1.1"),
        ("xpu", 2, {SELECTOR: "level_zero:3,2"}, "2 3"),
        ("xpu", 2, {SELECTOR: "level_zero:gpu", ZE: "4,5"}, "4 5"),
        ("xpu", 1, {SELECTOR: "opencl:0;level_zero:1", ZE: "4,5"}, "1"),
        ("xpu", 8, {SELECTOR: "level_zero:1,2", ZE: "4,5"}, "1"),
        ("xpu", 3, {SELECTOR: "!level_zero:1"}, "0 2 3"),
        ("xpu", 2, {SELECTOR: "*:1.*"}, "1.0 1.1"),
    ],
)
def test_inherited_devices(platform, gpus, environ, devices):
    assert inherited_devices(Machine(platform, gpus), environ) == tuple(devices.split())


@pytest.mark.parametrize(
    ("platform", "devices", "changes"),
    [
        ("cpu", [], {}),
        ("cuda", ["GPU-b1", "3"], {CUDA: "GPU-b1,3"}),
        ("cuda", [], {CUDA: "-1"}),
        ("rocm", ["1"], {ROCR: "5", CUDA: "0", "GPU_DEVICE_ORDINAL": None}),
        ("rocm", [], {HIP: "-1", CUDA: "-1", "GPU_DEVICE_ORDINAL": None}),
        ("xpu", ["2", "3"], {ZE: "2,3"}),
        ("xpu", [], {ZE: "9999"}),
    ],
)
def test_masks(platform, devices, changes):
    assert mask_env(platform, devices, {ROCR: "4,5", "GPU_DEVICE_ORDINAL": "0,1"}) == changes


@pytest.mark.parametrize(
    ("platform", "environ", "masks"),
    [
        ("cuda", {}, ["0,1", "2,3"]),
        ("cuda", {CUDA: "GPU-b,GPU-a"}, ["GPU-b", "GPU-a"]),
        ("rocm", {HIP: "6,7,4"}, ["6", "7"]),
        ("cuda", {CUDA: "3"}, [None, None]),
    ],
)
def test_each_node_has_its_own_devices_and_host(platform, environ, masks):
    nodes = node_envs(Machine(platform, 4), 2, environ)
    assert [node.get(CUDA) for node in nodes] == masks
    assert len({node["NCCL_HOSTID"] for node in nodes}) == 2 and nodes[1]["NCCL_SOCKET_IFNAME"] == "lo"


def counted_by_rocm_torch(environ, monkeypatch):
    """How many of 8 GPUs torch counts before the driver starts."""
    import torch

    with monkeypatch.context() as patch:
        patch.setattr(torch.version, "hip", "6.4")
        patch.setattr(os, "environ", environ)
        return len(torch.cuda._parse_visible_devices()[:8])


def shown_by_rocm(environ):
    """Which of 8 GPUs the driver shows, by the rules of its `Device::init`."""
    gpus = list("01234567")
    for mask in filter(None, (environ.get(ROCR), environ.get(HIP) or environ.get(CUDA))):
        gpus = [gpus[int(index)] for index in mask.split(",") if index != "-1"]
    return "".join(gpus)


@pytest.mark.parametrize(
    "environ",
    [{}, {CUDA: "7,6,5,4"}, {HIP: "7,6,5,4"}, {ROCR: "7,6,5,4"}, {ROCR: "1,7,6,5,4", CUDA: "4,3,2,1"}],
)
def test_rocm_and_torch_agree_on_a_tests_devices_and_its_own_cuda_mask_holds(environ, monkeypatch):
    gpus = shown_by_rocm(environ)
    devices = inherited_devices(Machine("rocm", len(gpus)), environ)
    for part in (slice(0), slice(1, 2), slice(2, 4)):
        ours = {**environ, **mask_env("rocm", devices[part], environ)}
        assert shown_by_rocm(ours) == gpus[part]
        assert counted_by_rocm_torch(ours, monkeypatch) == len(gpus[part])
    # As torchrun's --virtual-local-rank does. A HIP mask of the user's overrules it under pytest too.
    of_ranks = [shown_by_rocm({**ours, CUDA: entry}) for entry in ours[CUDA].split(",")]
    assert of_ranks == ([gpus[2:4]] * 2 if HIP in environ else list(gpus[2:4]))
    nodes = node_envs(Machine("rocm", len(gpus)), 2, ours)
    assert [shown_by_rocm({**ours, **node}) for node in nodes] == list(gpus[2:4])


@pytest.mark.parametrize(
    ("environ", "devices", "changes"),
    [
        ({SELECTOR: "level_zero:gpu"}, ["3"], {ZE: "3"}),
        ({SELECTOR: "level_zero:2,3;opencl:cpu"}, ["3"], {ZE: "3", SELECTOR: "level_zero:0;opencl:cpu"}),
        ({SELECTOR: "!level_zero:1", ZE: "10,4,5,6"}, ["2", "3"], {ZE: "6,10", SELECTOR: "level_zero:0,1"}),
        ({SELECTOR: "*:1.*,2.*"}, ["2.0", "2.1"], {ZE: "2", SELECTOR: "level_zero:0.0,0.1"}),
    ],
)
def test_the_affinity_mask_is_always_narrowed_since_torch_counts_by_it(environ, devices, changes):
    assert mask_env("xpu", devices, environ) == changes


@pytest.mark.parametrize(("platform", "kind"), [("cuda", "cuda"), ("rocm", "cuda"), ("xpu", "xpu")])
def test_a_test_without_gpus_sees_no_device_type(platform, kind):
    machine = Machine(platform, 2)
    assert visible_device_type(machine, {}) == kind
    assert visible_device_type(machine, mask_env(platform, ["1"], {})) == kind
    assert visible_device_type(machine, mask_env(platform, [], {})) is None
