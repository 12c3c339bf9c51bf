"""Compile the shim, once for each version of it and of the C library."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from disttest.core.errors import CannotRun

_FOLDER = Path(__file__).parent
_FLAGS = ("-shared", "-fPIC", "-O2", "-std=gnu11", "-pthread")


def built_shim() -> Path:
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
