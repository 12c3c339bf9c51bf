"""What a skip's message says about the machines that a test needs, for `parity`, `plan` and `unskip`.

The phrases follow the wording of PyTorch's own decorators. A message that fits none reveals nothing.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from disttest.core.config.conditions import Condition, parse_condition, parse_expression
from disttest.core.errors import InputError

Topic = Literal["disabled", "gpu_count", "platform", "few_gpus", "no_gpu", "feature", "unknown"]


@dataclass(frozen=True)
class Reading:
    """What a skip's message reveals."""

    topic: Topic = "unknown"
    """`disabled` is PyTorch's disabled-tests list, and `platform` any other skip for a defect of a port."""
    need: Condition | None = None
    """The machines on which the test does not skip for this reason."""
    skipped_on: Condition | None = None
    """Those on which it does, if the message names a platform, architectures or a version of ROCm."""
    issue: str | None = None
    flaky: bool = False


_NEED = r"(?<!not )(?<!n't )\b(?:needs?|requires?|required|at ?least|minimum of)\W+(?:at ?least |>= ?)?"
_GPUS = r"(?:(?:cuda|rocm|xpu|gpu|accelerator) devices?|gpus?|accelerators?)\b"
_BF16 = r"\b(?:bf16|bfloat16)\b"
_LACKS = r"(?: is| are)? (?:not available|unavailable|not found)"
_GPU_COUNT = re.compile(
    rf"(?:{_NEED}|\b(?:fewer|less) than\W+)(\d{{1,4}})\+? (?:or more )?(?:{_GPUS}|devices\b)"
    r"|^needs gpus >= ?(\d{1,4});"  # Our own, for `requires`.
)
# A phrase, its topic, and the condition that it states, if any. The first that fits counts.
_PHRASES: tuple[tuple[str, Topic, str], ...] = (
    (r"\bexact world size of (\d{1,4})\b", "few_gpus", "world_size={}"),
    (rf"{_NEED}(?:a )?world[ _]size (?:of |>= ?)(?:at least )?(\d{{1,4}})\b", "few_gpus", "world_size>={}"),
    (rf"{_NEED}{_BF16}|{_BF16}(?: is)? (?:not |un)supported(?! (?:by|for|in|with|on))", "feature", "bf16"),
    (rf"{_NEED}(?:fp8|float8)\b", "feature", "fp8"),
    (rf"{_NEED}sm_? ?([2-9]\d|1\d\d)\b", "feature", "sm>={}"),
    (r"\bnot compiled with (?:the )?(nccl|xccl|gloo|mpi|ucc)\b", "unknown", "backends={}"),
    (rf"{_NEED}(?:multi-?|multiple )(?:{_GPUS}|devices\b)", "few_gpus", "gpus>=2"),
    (r"\bmulti-?gpu (?:is )?(?:not supported|required)|only one gpu", "few_gpus", "gpus>=2"),
    (
        rf"\b(?:not enough|insufficient|too few) (?:{_GPUS}|devices\b)|small world size|no gpu peer access",
        "few_gpus",
        "",
    ),
    (rf"{_NEED}(?:an? )?(?:cuda|{_GPUS})\W*$|^\W*(?:cuda|{_GPUS}){_LACKS}", "no_gpu", "gpus>=1"),
    (rf"^\W*no {_GPUS}(?: available)?\W*$", "no_gpu", "gpus>=1"),
    (rf"\b(?:cuda|xpu|gpu|accelerator){_LACKS}|\bno (?:cuda|gpu)", "no_gpu", ""),
)
_DISABLED = re.compile(r"Test is disabled because an issue exists disabling it: (\S+)")
_LINK = re.compile(r"https?://[^\s<>\"'`]*[^\s<>\"'`.,;:!?)\]}]")
_FLAKY = re.compile(r"\bflak(?:y|ey|es|iness)\b|\b(?:intermittent|sporadic|occasional)(?:ly)?\b")
_PLATFORM = re.compile(
    r"\bskip(?:_?cuda)?_?if|\b(?:rocm|hip|amd|gfx\w+|mi\d{3}\w?|navi\d*|xpu|hpu|npu|mps|xla)\b"
)
_WHOLE_PLATFORM = re.compile(r"\bskipped for (rocm)\b|\bwork on the (rocm|xpu) stack\b|\bskipif(rocm|xpu)\b")
_ROCM_VERSION = re.compile(r"\brocm (?:version less than|.{0,20} is available but) [(\[](\d+), (\d+)")
_ARCH = re.compile(r"\bgfx\d[0-9a-f]*|\bmi\d{3}|\bnavi ?\d?(?=\d|x|\b)")
_ONLY_ON = re.compile(rf"\bonly (?:\w+ ){{0,2}}(?:on|for|by)\W+$|{_NEED}(?:an? )?$")
_NOT_ON = re.compile(
    r"\b(?:skip\w*|fail\w*|hangs?|broken|disabled|flaky|unsupported|(?:not|n't) (?:\w+ )?(?:work|supported))"
    r" (?:on|for)\W+$"
)
_PRODUCTS = {
    "mi100": ["gfx908"],
    **{name: ["gfx90a"] for name in ("mi200", "mi210", "mi250")},
    **{name: ["gfx942"] for name in ("mi300", "mi308", "mi325")},
    **{name: ["gfx950"] for name in ("mi350", "mi355")},
    "navi": ["gfx10*", "gfx11*", "gfx12*"],
    "navi2": ["gfx103*"],
    "navi3": ["gfx11*"],
    "navi4": ["gfx12*"],
}


def issue_in(text: str) -> str | None:
    found = _LINK.search(text)
    return found[0] if found else None


def disabling_issue(message: str) -> str | None:
    """The issue by which PyTorch's disabled-tests list skipped a test, if it did."""
    disabled = _DISABLED.search(message)
    return disabled[1] if disabled else None


@lru_cache(maxsize=4096)
def read_reason(message: str) -> Reading:
    if disabling := disabling_issue(message):
        return Reading("disabled", issue=disabling)
    issue = issue_in(message[:2000])
    text = _LINK.sub("", message[:2000])[:500].lower().removeprefix("skipped: ")
    flaky = bool(_FLAKY.search(text))
    try:
        if count := _GPU_COUNT.search(text):
            return Reading(
                "gpu_count", parse_expression(f"gpus>={count[1] or count[2]}", ""), None, issue, flaky
            )
        topic, need = _phrase(text)
        runs_on, skipped_on = _platform_conditions(text)
    except InputError:  # Such as a world size of 0.
        return Reading(issue=issue, flaky=flaky)
    # A bare link is what `skipIf(TEST_WITH_ROCM, link)` leaves.
    if _PLATFORM.search(text) or (issue and topic == "unknown" and need is None):
        topic = "platform"
    return Reading(topic, need or runs_on, None if need else skipped_on, issue, flaky)


def _phrase(text: str) -> tuple[Topic, Condition | None]:
    for phrase, topic, need in _PHRASES:
        if found := re.search(phrase, text):
            return topic, parse_expression(need.format(*found.groups()), "") if need else None
    return "unknown", None


def _platform_conditions(text: str) -> tuple[Condition | None, Condition | None]:
    """The machines on which the test runs and those on which it skips, as far as the text names them."""

    def on_rocm(runs: dict[str, Any], skips: dict[str, Any]) -> tuple[Condition, Condition]:
        return parse_condition([{"platform": "!=rocm"}, runs]), parse_condition({"platform": "rocm", **skips})

    if first := _ARCH.search(text):
        # Whatever else it says, a message about some architectures is not about their whole platform.
        names, before = _architectures(_ARCH.findall(text)), text[: first.start()]
        among, outside = {"arch": names}, {"arch": ",".join(f"!={name}" for name in names)}
        if names and _ONLY_ON.search(before):
            runs, skips = on_rocm(among, outside)
            # PyTorch's runOnRocmArch lets the test run on every other platform.
            return runs if "skipifrocm" in text else parse_condition(among), skips
        return on_rocm(outside, among) if names and _NOT_ON.search(before) else (None, None)
    if found := _ROCM_VERSION.search(text):
        return on_rocm({"rocm": f">={found[1]}.{found[2]}"}, {"rocm": f"<{found[1]}.{found[2]}"})
    if found := _WHOLE_PLATFORM.search(text):
        platform = next(filter(None, found.groups()))
        return parse_condition({"platform": f"!={platform}"}), parse_condition({"platform": platform})
    return None, None


def _architectures(words: Sequence[str]) -> list[str]:
    """Empty where one of them is an unknown product."""
    names: list[str] = []
    for word in words:
        if word.startswith("gfx"):
            # PyTorch looks for the name inside the device's, so that gfx94 stands for gfx942.
            names.append(word if re.fullmatch(r"gfx(9..|1...)", word) else word + "*")
        elif known := _PRODUCTS.get(word.replace(" ", "")):
            names += known
        else:
            return []
    return list(dict.fromkeys(names))
