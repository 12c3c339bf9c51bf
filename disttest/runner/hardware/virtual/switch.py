"""Switch virtual GPUs on for the processes that this one starts: build the shim, try it, and preload it."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from disttest.core.accelerators import accelerator_of, installed_build
from disttest.core.accelerators.cuda import CUDA, NCCL_ON_LOOPBACK, REAL_GPUS, VIRTUAL_GPUS, Cuda
from disttest.core.errors import CannotRun
from disttest.hardware.accelerators import listed_devices
from disttest.runner.hardware.detect import run_disposable
from disttest.runner.hardware.virtual import check

_CUDA_VERSIONS = ("12", "13")
_FOLDER = Path(__file__).parent
_FLAGS = ("-shared", "-fPIC", "-O2", "-std=gnu11", "-pthread")


@contextmanager
def virtual_gpus(count: int | None) -> Iterator[None]:
    """Inside, `os.environ` gives a new process `count` checked virtual GPUs. With None it does nothing."""
    try:
        changes = _checked_variables(count) if count else {}
    except CannotRun as error:
        raise CannotRun(f"--virtual-gpus {count} cannot be used: {error}") from None
    before = {name: os.environ.get(name) for name in changes}
    _apply(changes)
    try:
        yield
    finally:
        _apply(before)


def _checked_variables(count: int) -> dict[str, str | None]:
    """The variables that load the shim, once a trial has shown that it works. None unsets one."""
    _refuse_other_builds()
    # Inside a run on virtual GPUs, the driver's count is virtual already.
    real = os.environ.get(REAL_GPUS)
    real = real or ",".join(listed_devices(os.environ.get(CUDA), _ask({}, "real", count))[:count])
    # Ours comes last: a sanitizer insists on being first, and a tracer then sees what torch asked for.
    preload = dict.fromkeys([*os.environ.get("LD_PRELOAD", "").replace(":", " ").split(), str(built_shim())])
    changes = {
        "LD_PRELOAD": ":".join(preload),
        VIRTUAL_GPUS: str(count),
        REAL_GPUS: real,
        CUDA: None,
        **NCCL_ON_LOOPBACK,
    }
    _ask(changes, "virtual", count)
    return changes


def _refuse_other_builds() -> None:
    build = installed_build()
    accelerator = accelerator_of(build)
    if not isinstance(accelerator, Cuda):
        built_for = accelerator.platform if accelerator else "the CPU"
        raise CannotRun(f"it works on NVIDIA GPUs only, and torch {build['torch']} is built for {built_for}")
    if build["cuda"].partition(".")[0] not in _CUDA_VERSIONS:
        known = " and ".join(_CUDA_VERSIONS)
        raise CannotRun(f"it works with CUDA {known}, and torch is built for CUDA {build['cuda']}")


def _ask(changes: Mapping[str, str | None], question: str, count: int) -> int:
    env = {name: value for name, value in {**os.environ, **changes}.items() if value is not None}
    done = run_disposable(check.__name__, question, str(count), env=env)
    if done.returncode < 0:
        raise CannotRun(
            f"the self-check was killed by signal {-done.returncode}: {done.stderr.strip()[-500:]}"
        )
    if done.returncode:
        raise CannotRun(
            done.stderr.strip().rpartition("\n")[2] or f"the self-check exited with {done.returncode}"
        )
    return int(done.stdout.rpartition(check.ANSWER)[2].split()[0])


def _apply(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def built_shim() -> Path:
    """It is compiled once for each version of its source and of the C library."""
    # A home folder may be shared by machines of several kinds.
    sources = [path.read_bytes() for path in sorted(_FOLDER.glob("*.[ch]"))]
    key = hashlib.sha256(repr((sources, _FLAGS, platform.machine(), platform.libc_ver())).encode())
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute() / "disttest"
    shim = folder / f"virtual-gpus-{key.hexdigest()[:16]}.so"
    if re.search(r"[\s:]", str(shim)):
        raise CannotRun(f"LD_PRELOAD cannot hold the space or colon in {folder}; set XDG_CACHE_HOME")
    if not shim.exists():
        compiler = _compiler()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # Moved into place whole, since another run may be loading it.
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                _compile(compiler, Path(scratch, shim.name)).replace(shim)
        except OSError as error:
            raise CannotRun(f"the shim cannot be built in {folder}: {error}; set XDG_CACHE_HOME") from None
    return shim


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CC", ""))
    for command in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if shutil.which(command[0]):
            return command
    found = (
        f"CC names {chosen[0]}, which is not there" if chosen else "none of cc, gcc and clang is on the PATH"
    )
    raise CannotRun(f"it needs a C compiler once, and {found}")


def _compile(compiler: list[str], output: Path) -> Path:
    command = [*compiler, *_FLAGS, "-o", str(output), *map(str, sorted(_FOLDER.glob("*.c"))), "-ldl"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        said = done.stderr.strip()[:2000] or f"exit code {done.returncode}"
        raise CannotRun(f"{compiler[0]} could not compile the shim in {_FOLDER}: {said}")
    return output
