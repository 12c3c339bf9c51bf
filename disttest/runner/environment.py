"""Find out the environment of a run: its variables, and the versions of all that is installed."""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from disttest.core.accelerators import installed_build
from disttest.core.environment import (
    DETECTED_NAMES,
    OWN_NAMES,
    UNKNOWN,
    Environment,
    is_variable,
    machine_versions,
)
from disttest.core.secrets import HIDDEN, may_be_secret, names_a_secret, secrets_in
from disttest.hardware.machine import Machine

_PREFIXES = (
    *("TORCH_", "PYTORCH_", "TORCHDYNAMO_", "TORCHINDUCTOR_", "TRITON_", "ATEN_", "C10_", "FSDP_"),
    *("NCCL_", "RCCL_", "GLOO_", "TP_", "CCL_", "UCX_", "UCC_", "FI_", "OFI_", "NVSHMEM_"),
    *("CUDA_", "CUBLAS_", "CUBLASLT_", "CUDNN_", "NVIDIA_TF32_"),
    *("HSA_", "HIP_", "ROCM_", "ROCR_", "ROCBLAS_", "HIPBLASLT_", "MIOPEN_", "AMD_", "GPU_MAX_"),
    *("ZE_", "SYCL_", "ONEDNN_", "OMP_", "MKL_", "OPENBLAS_"),
)
_NAMES = (
    *("BACKEND", "WORLD_SIZE", "USE_LIBUV", "ENABLE_INTRA_NODE_COMM", "LD_PRELOAD"),
    *("PYTHONHASHSEED", "PYTHONOPTIMIZE", "PYTHONWARNINGS"),
)

_NAMES_A_PLACE = re.compile(
    r"_((UU|HOST|JOB|RUN)?ID|NUMBER|PORT|ADDR(ESS)?|HOST(NAME)?|RANK|DIR|FOLDER|FILE|PATH|HOME"
    r"|VISIBLE_DEVICES|AFFINITY_MASK)$"
)
"""Such a variable, like any other with a path, says where a job ran and not how. Each job has its own."""
_NAMES_AN_INPUT = re.compile(r"LD_PRELOAD|_(CONF|TOPO|GRAPH)_FILE$|_PLUGIN$")

_DISTRIBUTION = re.compile(r"([^-]+)-(\d[^-]*).*\.(?:dist|egg)-info")
_CONDA_PACKAGE = re.compile(r"(.+)-([^-]+)-([^-]+)\.json")
_PROJECT_NAME = re.compile(r"^\[(?:project|tool\.poetry)\]\n(?:(?!\[).*\n)*?name *= *[\"'](.+?)[\"']", re.M)


def steering_variables(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The variables that steer torch and its libraries, without any that may hold a secret."""
    secrets = secrets_in(environ)

    def steers(name: str, value: str) -> bool:
        is_place = (_NAMES_A_PLACE.search(name) or "/" in value) and not _NAMES_AN_INPUT.search(name)
        return bool((name.startswith(_PREFIXES) or name in _NAMES) and is_variable(name) and not is_place)

    return {
        name: HIDDEN if may_be_secret(value, secrets) else value
        for name, value in sorted(environ.items())
        if steers(name, value) and not names_a_secret(name)
    }


def installed_versions(machine: Machine, project: Path, folders: Sequence[str] = ()) -> Environment:
    """The project's own package is left out, since its commit says more than its version."""
    own, conda = _own_name(project), list(_names_in(Path(sys.prefix, "conda-meta"), _CONDA_PACKAGE))
    packages = {_normal(found[1]): found[2] for _, found in conda}
    packages |= {
        name: version for path, name, version in distributions(folders) if not source_below(path, project)
    }
    versions = {
        f"{name} (package)" if name in OWN_NAMES else name: version
        for name, version in sorted(packages.items())
        if name not in (own, "torch", "pytorch", "python")
    }
    if builds := [found[3] for _, found in conda if found[1] == "pytorch"]:
        versions["torch_build"] = builds[0]  # conda's torch names no commit.
    detected = dict.fromkeys(DETECTED_NAMES, UNKNOWN) if machine.assumed else dict(machine.versions)
    return {**machine_versions(machine, torch_commit()), **detected, **versions}


def _names_in(folder: Path, pattern: re.Pattern[str]) -> Iterator[tuple[Path, re.Match[str]]]:
    """Names are enough, and much quicker to read than each package's metadata."""
    with suppress(OSError):
        for found in filter(None, map(pattern.fullmatch, sorted(os.listdir(folder)))):
            yield folder / found[0], found


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower().lstrip("-")


def _own_name(project: Path) -> str | None:
    with suppress(OSError):
        if found := _PROJECT_NAME.search((project / "pyproject.toml").read_text("utf-8", "replace")):
            return _normal(found[1])
    return None


def distributions(folders: Sequence[str] = ()) -> Iterator[tuple[Path, str, str]]:
    """The folder, name and version of each. Of two with one name, the later is the one that is imported."""
    for folder in reversed(folders or sys.path):
        for path, found in _names_in(Path(folder), _DISTRIBUTION):
            yield path, _normal(found[1]), found[2]


def source_below(distribution: Path, top: Path) -> tuple[Path, bool] | None:
    """If pip has installed it from below `top`: from where, and whether as editable."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        record = json.loads((distribution / "direct_url.json").read_bytes())
        source = Path(unquote(urlsplit(record["url"]).path)).resolve()
        if "dir_info" in record and source.is_relative_to(top.resolve()):
            return source, bool(record["dir_info"].get("editable"))
    return None


def torch_commit() -> str | None:
    commit = installed_build().get("git_version")
    return None if commit == "Unknown" else commit
