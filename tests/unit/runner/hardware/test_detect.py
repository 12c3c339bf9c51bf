"""Detection and masks. The GPU cases run on recorded or written facts, not on GPUs."""

import csv
import errno
import os
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from disttest.core.accelerators import installed_software
from disttest.core.accelerators.rocm import CUDA, HIP, ROCR
from disttest.core.accelerators.xpu import SELECTOR, ZE, Xpu
from disttest.core.config.machines import load_machine
from disttest.core.errors import CannotRun
from disttest.core.project import find_project
from disttest.runner.hardware.detect import machine_from_probe, why_no_gpu
from disttest.runner.hardware.masks import inherited_devices
from disttest.runner.system.probe import find_cards

BUILDS = {
    "cpu": {"backends": ["gloo"]},
    "cuda": {"cuda": "12.8", "backends": ["gloo", "nccl"]},
    "rocm": {"hip": "6.4.43482-0f2d60242", "backends": ["gloo", "nccl"]},
    "xpu": {"xpu": "20250101", "backends": ["gloo", "xccl"]},
}
NO_DRIVER = "Found no NVIDIA driver on your system. Please check that you have an NVIDIA GPU"
NO_CUDA_GPU, NO_HIP_GPU = "No CUDA GPUs are available", "No HIP GPUs are available"
NO_XPU = "No XPU devices are available."
MISMATCH = "Error 803: system has unsupported display driver / cuda driver combination"


def probed(build, *devices, **changes):
    empty = {"torch": "2.13.0", "masks": {}, "error": None, "cards": []}
    return {**empty, **BUILDS[build], "count": len(devices), "devices": list(devices), **changes}


def nvidia(sm, gib=16, name="GPU"):
    # On a CUDA build, gcnArchName exists and holds the product's name.
    return {
        "name": name,
        "gcnArchName": name,
        "major": sm // 10,
        "minor": sm % 10,
        "total_memory": gib * 2**30,
    }


def amd(arch, gib=64, name="GPU"):
    return {"name": name, "gcnArchName": arch, "major": 9, "minor": 0, "total_memory": gib * 2**30}


def cards(platform, *states):
    return [{"platform": platform, "place": f"card{i}", "state": state} for i, state in enumerate(states)]


@pytest.mark.parametrize(
    ("sm", "bf16", "fp8"),
    [
        (70, False, False),
        (75, False, False),
        (80, True, False),
        (86, True, False),
        (89, True, True),
        (120, True, True),
    ],
)
def test_nvidia_features(sm, bf16, fp8):
    machine = machine_from_probe(probed("cuda", nvidia(sm), nvidia(sm)))
    assert (machine.platform, machine.gpus, machine.cuda, machine.rocm) == ("cuda", 2, "12.8", None)
    assert (machine.sm, machine.arch, machine.bf16, machine.fp8) == (sm, f"sm_{sm}", bf16, fp8)


@pytest.mark.parametrize(
    ("name", "hip", "arch", "bf16", "fp8"),
    [
        ("gfx906:sramecc+:xnack-", "6.4.1", "gfx906", False, False),
        ("gfx908:sramecc+:xnack-", "6.4.1", "gfx908", True, False),
        ("gfx90a:sramecc+:xnack-", "6.4.1", "gfx90a", True, False),
        ("gfx942:sramecc+:xnack-", "6.1.0", "gfx942", True, True),
        ("gfx950", "6.4.1", "gfx950", True, False),
        ("gfx950", "6.10.0", "gfx950", True, True),
        ("gfx1030", "6.4.1", "gfx1030", False, False),
        ("gfx1201", "6.2.0", "gfx1201", True, False),
        ("gfx1201", "6.3.0", "gfx1201", True, True),
        ("gfx1250", "7.2.0", "gfx1250", True, False),
        ("gfx1250", "7.14.0", "gfx1250", True, True),
    ],
)
def test_amd_features_and_no_sm_level(name, hip, arch, bf16, fp8):
    machine = machine_from_probe(probed("rocm", amd(name), hip=hip))
    assert (machine.platform, machine.sm, machine.cuda, machine.rocm) == ("rocm", None, None, hip[:-2])
    assert (machine.arch, machine.bf16, machine.fp8) == (arch, bf16, fp8)


def test_xpu():
    tile = {"name": "Data Center GPU Max 1550", "total_memory": 64 * 2**30, "has_bfloat16_conversions": True}
    machine = machine_from_probe(probed("xpu", tile, tile))
    assert (machine.platform, machine.gpus, machine.bf16, machine.sm) == ("xpu", 2, True, None)
    assert machine.backends == ("gloo", "xccl")


def test_an_xpu_build_of_torch_2_4_is_known_by_its_library():
    tile = {"name": "Max 1100", "total_memory": 48 * 2**30}
    assert machine_from_probe(probed("cpu", tile, libraries=["libtorch_xpu.so"])).platform == "xpu"


@pytest.mark.parametrize(("mask", "devices"), [("4,5", []), ("1,2", [amd("gfx942")])])
@pytest.mark.parametrize("second", [CUDA, HIP])
def test_rocm_masks_that_slurm_set_alike_are_an_error(mask, devices, second):
    raw = probed("rocm", *devices, masks={ROCR: mask, second: mask}, cards=cards("rocm", *["usable"] * 8))
    with pytest.raises(CannotRun, match=f"{second} are both '{mask}'.*Unset {ROCR}"):
        machine_from_probe(raw)


def test_masks_set_alike_are_fine_where_they_lose_nothing():
    assert (
        machine_from_probe(probed("rocm", *[amd("gfx942")] * 2, masks={ROCR: "0,1", CUDA: "0,1"})).gpus == 2
    )
    assert machine_from_probe(probed("cuda", *[nvidia(90)] * 2, masks={ROCR: "4,5", CUDA: "4,5"})).gpus == 2


def test_the_weakest_gpu_counts_for_each_fact():
    machine = machine_from_probe(probed("cuda", nvidia(89, 8, "RTX 4060"), nvidia(70, 32, "V100")))
    assert (machine.gpu_name, machine.sm, machine.gpu_memory_gb) == ("V100", 70, 8)
    assert not machine.bf16
    machine = machine_from_probe(probed("rocm", amd("gfx942", 192), amd("gfx90a", 64)))
    assert (machine.arch, machine.fp8) == ("gfx90a", False)


@pytest.mark.parametrize(
    "raw",
    [
        pytest.param(probed("cuda", error=NO_DRIVER), id="CUDA wheel on a laptop"),
        pytest.param(probed("cuda", error="CUDA driver is a stub library"), id="toolkit on a login node"),
        pytest.param(probed("rocm", error=NO_HIP_GPU), id="ROCm wheel on a laptop"),
        pytest.param(probed("xpu"), id="XPU wheel on a laptop"),
        pytest.param(
            probed("cuda", error=NO_DRIVER, cards=cards("rocm", "usable")), id="another vendor's GPU"
        ),
        pytest.param(
            probed("cuda", error=NO_CUDA_GPU, cards=cards("cuda", "withheld")), id="job without GPUs"
        ),
        *(
            pytest.param(probed(build, error=error, cards=cards(build, "withheld")), id=f"{build}: {error}")
            for build, error in [("rocm", NO_HIP_GPU), ("rocm", NO_CUDA_GPU), ("xpu", NO_XPU)]
        ),
        *(
            pytest.param(
                probed(build, error=NO_CUDA_GPU, masks=masks, cards=cards(build, *["usable"] * 8)),
                id=str(masks),
            )
            for build, masks in [
                ("cuda", {CUDA: ""}),
                ("cuda", {CUDA: "-1"}),
                ("cuda", {CUDA: "8,0"}),
                ("cuda", {CUDA: "NoDevFiles"}),
                ("rocm", {ROCR: ""}),
                ("rocm", {CUDA: "-1"}),
                ("rocm", {ROCR: "4,5", HIP: "2"}),
                ("xpu", {SELECTOR: "opencl:cpu"}),
                ("xpu", {SELECTOR: "!level_zero:*"}),
                ("xpu", {ZE: "9999"}),
            ]
        ),
    ],
)
def test_no_gpu_for_us_is_cpu(raw):
    machine = machine_from_probe(raw)
    assert (machine.platform, machine.gpus, machine.backends, machine.bf16) == ("cpu", 0, ("gloo",), False)


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (probed("cuda", error=MISMATCH, cards=cards("cuda", "usable")), "Error 803"),
        (probed("cuda", error=MISMATCH, cards=cards("cuda", "withheld")), "Error 803"),
        (probed("cuda", error=NO_DRIVER, cards=cards("cuda", "usable")), "card0 exists, but torch finds no"),
        (
            probed("cuda", error=NO_CUDA_GPU, cards=cards("cuda", "no driver"), masks={CUDA: "0"}),
            "kernel driver",
        ),
        (probed("cuda", error="uncorrectable ECC error", count=8), "counts 8 GPUs.*ECC"),
        (probed("rocm", error=NO_HIP_GPU, cards=cards("rocm", "forbidden")), "render groups"),
        (probed("rocm", error=NO_HIP_GPU, cards=cards("rocm", "usable"), masks={HIP: "0", CUDA: ""}), HIP),
        (probed("xpu", cards=cards("xpu", "usable"), masks={ZE: ""}), "finds no device"),
    ],
)
def test_a_broken_driver_is_an_error(raw, cause):
    with pytest.raises(CannotRun, match=f"driver is broken.*{cause}"):
        machine_from_probe(raw)


@pytest.mark.parametrize("build", ["cuda", "rocm", "xpu"])
def test_the_way_out_that_the_error_offers_works(build):
    raw = probed(build, error=MISMATCH, cards=cards(build, "usable"))
    with pytest.raises(CannotRun) as caught:
        machine_from_probe(raw)
    masks = dict(re.findall(r"(\w+)=(\S+)", str(caught.value)))
    assert machine_from_probe({**raw, "masks": masks}).platform == "cpu"


def test_unused_gpus_are_explained():
    assert "not built for" in why_no_gpu(probed("cpu", cards=cards("cuda", "usable")))
    assert f"{CUDA}='-1'" in why_no_gpu(probed("cuda", cards=cards("cuda", "usable"), masks={CUDA: "-1"}))
    assert why_no_gpu(probed("cuda")) == ""


def test_cards_in_a_recorded_kfd_topology(corpus, project):
    for node, name in enumerate(["cpu-node", "mi210", "mi300-cpx-partition"]):
        text = (corpus / "hardware" / f"kfd-{name}.properties").read_text()
        project.write(f"sys/class/kfd/kfd/topology/nodes/{node}/properties", text)
    assert [card["state"] for card in find_cards(project.path)] == ["withheld", "withheld"]
    project.write("dev/kfd", "")
    project.write("dev/dri/renderD128", "")
    assert find_cards(project.path) == [
        {"platform": "rocm", "place": "/dev/dri/renderD128", "state": "usable"},
        {"platform": "rocm", "place": "/dev/dri/renderD161", "state": "withheld"},
    ]


def test_cards_on_the_pci_bus(project):
    for address, vendor, kind, driver in [
        ("0000:00:02.0", "0x8086", "0x030000", "i915"),  # Integrated graphics.
        ("0000:01:00.0", "0x10de", "0x030200", None),
        ("0000:01:00.1", "0x10de", "0x040300", None),  # The card's audio.
        ("0000:02:00.0", "0x10de", "0x030200", "nvidia"),  # A host's card, seen from a container.
        ("0000:03:00.0", "0x1002", "0x120000", None),
        ("0000:04:00.0", "0x8086", "0x038000", "i915"),
    ]:
        device = project.write(f"sys/bus/pci/devices/{address}/vendor", vendor + "\n").parent
        (device / "class").write_text(kind + "\n")
        (device / "drm/renderD129").mkdir(parents=True)
        if driver:
            (device / "driver").symlink_to(f"../../drivers/{driver}")
    project.write("dev/dri/renderD129", "")
    assert [tuple(card.values()) for card in find_cards(project.path)] == [
        ("cuda", "PCI device 0000:01:00.0", "no driver"),
        ("rocm", "PCI device 0000:03:00.0", "no driver"),
        ("xpu", "/dev/dri/renderD129", "usable"),
    ]


@pytest.mark.parametrize(
    ("code", "state"), [(errno.EPERM, "withheld"), (errno.EACCES, "forbidden"), (errno.ENXIO, "no driver")]
)
def test_why_a_device_node_cannot_be_opened(project, monkeypatch, code, state):
    def refuse(path, flags):
        raise OSError(code, os.strerror(code))

    project.write("dev/nvidia0", "")
    project.write("dev/nvidiactl", "")
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)
        found = find_cards(project.path)
    assert found == [{"platform": "cuda", "place": "/dev/nvidia0", "state": state}]


def test_a_recorded_h100_and_its_mig_slices(corpus):
    with (corpus / "hardware" / "nvidia-smi-query-gpu-h100-mig.csv").open() as file:
        (row,) = csv.DictReader(file, skipinitialspace=True)
    card = nvidia(int(row["compute_cap"].replace(".", "")), int(row["memory.total [MiB]"].split()[0]) / 1024)
    machine = machine_from_probe(probed("cuda", {**card, "name": row["name"]}))
    assert (machine.arch, machine.gpu_memory_gb, machine.fp8) == ("sm_90", 79.6, True)

    slices = re.findall(r"MIG-[\w-]+", (corpus / "hardware" / "nvidia-smi-list-h100-mig.txt").read_text())
    assert inherited_devices(machine, {CUDA: ",".join(slices[1:])}) == (slices[1],)


def test_a_recorded_radeon(corpus):
    text = (corpus / "hardware" / "rocminfo-rx7800xt.txt").read_text()
    arch, uuid, name = re.search(r"Name: +(gfx\w+)\s+Uuid: +(\S+)\s+Marketing Name: +(.*\S)", text).groups()
    machine = machine_from_probe(probed("rocm", amd(arch, 16, name)))
    assert (machine.describe(), machine.fp8) == (
        "rocm, 1 x AMD Radeon RX 7800 XT (gfx1101), torch 2.13.0",
        False,
    )
    assert inherited_devices(machine, {HIP: uuid}) == (uuid,)


def test_detection_counts_the_xpus_that_the_selector_leaves():
    counts = [8]  # Until the driver starts, torch ignores the selector.
    xpu = SimpleNamespace(init=lambda: counts.append(2), device_count=lambda: counts[-1])
    assert Xpu().count(SimpleNamespace(xpu=xpu)) == 2


@pytest.mark.parametrize(
    ("name", "raw"),
    [
        ("cpu", probed("cpu")),
        ("t4x4", probed("cuda", *[nvidia(75, 14.6, "Tesla T4")] * 4)),
        ("a10gx4", probed("cuda", *[nvidia(86, 22, "NVIDIA A10G")] * 4)),
        ("h100x8", probed("cuda", *[nvidia(90, 79.2, "NVIDIA H100 80GB HBM3")] * 8)),
        ("mi210x2", probed("rocm", *[amd("gfx90a", 64, "AMD Instinct MI210")] * 2)),
        ("mi300x8", probed("rocm", *[amd("gfx942", 192, "AMD Instinct MI300X")] * 8)),
    ],
)
def test_shipped_machines_agree_with_detection(tmp_path, name, raw):
    detected = machine_from_probe(raw)
    software = replace(installed_software(), torch=detected.torch, cuda=detected.cuda, rocm=detected.rocm)
    assert load_machine(find_project(tmp_path).locate("machine", name), software).facts() == detected.facts()
