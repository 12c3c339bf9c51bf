"""Turn what the probe saw into a machine's facts."""

import json
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from disttest.core.accelerators import accelerator_of, backend_device_type, software_of
from disttest.core.config.conditions import Condition
from disttest.core.errors import CannotRun
from disttest.hardware.accelerators import Accelerator
from disttest.hardware.machine import Machine
from disttest.runner.system import probe

PROBE_TIMEOUT = 300
"""Seconds. A first import of torch from a network file system can take minutes."""


def run_disposable(
    module: str, *arguments: str, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a module that starts the GPU driver. That can crash or hang, and spoils every later fork."""
    try:
        return subprocess.run(
            [sys.executable, "-m", module, *arguments],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PROBE_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise CannotRun(f"the GPUs did not answer in {PROBE_TIMEOUT} s; the driver may hang") from None


def run_probe() -> dict[str, Any]:
    done = run_disposable(probe.__name__)
    answers = [line for line in done.stdout.splitlines() if line.startswith('{"torch"')]
    if done.returncode or not answers:
        how = f"signal {-done.returncode}" if done.returncode < 0 else f"exit code {done.returncode}"
        last_line = done.stderr.strip().rpartition("\n")[2] or "it printed nothing"
        raise CannotRun(
            f"cannot detect the hardware: the process that asks torch ended with {how}: {last_line}"
        )
    raw: dict[str, Any] = json.loads(answers[-1])
    return raw


def machine_from_probe(raw: Mapping[str, Any]) -> Machine:
    """Raises CannotRun where the machine has a GPU for this torch, and torch cannot use it."""
    software, accelerator = software_of(raw), accelerator_of(raw)
    if accelerator and (fault := accelerator.mask_fault(raw["masks"])):
        raise CannotRun(fault)
    if not (accelerator and raw["devices"]):
        if accelerator and (fault := driver_fault(raw)):
            hide = " ".join(f"{name}={value}" for name, value in accelerator.mask((), {}).items())
            raise CannotRun(
                f"the GPU driver is broken or unusable: {fault}\n"
                f"Mend it, or set {hide} to run on the CPU on purpose."
            )
        return replace(software, backends=tuple(b for b in software.backends if not backend_device_type(b)))

    gpus = [_gpu(accelerator, device, software) for device in raw["devices"]]
    # gfx names have no useful order, so features and then memory decide there.
    weakest = min(gpus, key=lambda gpu: (gpu.sm or 0, gpu.bf16, gpu.fp8, gpu.gpu_memory_gb))
    return replace(
        weakest,
        gpus=len(gpus),
        versions=tuple(raw.get("versions", {}).items()),
        virtual_gpus=bool(raw.get("virtual")),
        exclusive_gpus=any(device.get("exclusive") for device in raw["devices"]),
        gpu_memory_gb=min(gpu.gpu_memory_gb or 0.0 for gpu in gpus),
        bf16=all(gpu.bf16 for gpu in gpus),
        fp8=all(gpu.fp8 for gpu in gpus),
    )


def why_no_gpu(raw: Mapping[str, Any]) -> str:
    """Why a machine that has GPUs counts as `cpu`, or an empty string."""
    cards = [card for card in raw["cards"] if card["state"] == "usable"]
    if not cards:
        return ""
    accelerator = accelerator_of(raw)
    if accelerator and any(card["platform"] == accelerator.platform for card in cards):
        return f"the GPUs are hidden by {_masks(raw)}"
    return f"{cards[0]['place']} is a {cards[0]['platform']} GPU, which torch {raw['torch']} is not built for"


def _gpu(accelerator: Accelerator, device: Mapping[str, Any], software: Machine) -> Machine:
    facts = {
        "platform": accelerator.platform,
        "gpu_name": device.get("name") or None,
        "gpu_memory_gb": round(device.get("total_memory", 0) / 2**30, 1),
        **accelerator.device_facts(device, software),
    }
    return replace(software, **facts)


def driver_fault(raw: Mapping[str, Any]) -> str:
    """Why torch has no device although it should, or an empty string where it should have none."""
    if raw["devices"] or not (accelerator := accelerator_of(raw)):
        return ""
    error = raw["error"] or ""
    if raw["count"]:
        return f"torch counts {raw['count']} GPUs but cannot query them: {error}"
    cards = [card for card in raw["cards"] if card["platform"] == accelerator.platform]
    if not cards or accelerator.hides_all(raw["masks"], sum(card["state"] == "usable" for card in cards)):
        return ""
    problems = {
        "forbidden": "this user may not open {} (is it in the video and render groups?)",
        "usable": "{} exists, but torch finds no device",
        "no driver": "{} is a GPU without a working kernel driver",
    }
    said = f". Torch says: {error}" if error else ""
    for state, problem in problems.items():
        if card := next((card for card in cards if card["state"] == state), None):
            return problem.format(card["place"]) + (f", with {_masks(raw)}" if raw["masks"] else "") + said
    return "" if accelerator.no_device and re.search(accelerator.no_device, error) else error


def _masks(raw: Mapping[str, Any]) -> str:
    return " and ".join(f"{name}={value!r}" for name, value in raw["masks"].items())


def require(machine: Machine, expectations: Iterable[Condition]) -> None:
    """What `--expect` does."""
    if unmet := [text for condition in expectations if (text := condition.unmet(machine.facts()))]:
        raise CannotRun(f"this is not the expected machine: {'; '.join(unmet)}")
