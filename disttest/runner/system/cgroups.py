"""The limits of this process's control groups, in version 1 or 2.

Slurm and systemd nest groups, and a limit on any of those around ours binds us too.
"""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


class Cgroups:
    """The folders of our groups and of all around them, found once. Their values are read afresh."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._cpu = list(_folders(root, "cpu"))
        self._memory = list(_folders(root, "memory"))

    def cores(self) -> float | None:
        """The tightest CPU quota, or None where there is none."""
        quotas = []
        for folder in self._cpu:
            match _words(folder, "cpu.max") or _words(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
                case [quota, period] if quota.isdecimal():
                    quotas.append(int(quota) / int(period))
        return min(quotas, default=None)

    def free_memory(self) -> int | None:
        """Bytes left under the tightest limit. Cached files count as free: the kernel drops them."""
        free = []
        for folder in self._memory:
            match _words(folder, "memory.max") or _words(folder, "memory.limit_in_bytes"):
                case [limit] if limit.isdecimal():
                    words = _words(folder, "memory.stat")
                    stat = dict(zip(words[::2], words[1::2], strict=False))
                    free.append(int(limit) - int(stat.get("anon") or stat.get("total_rss") or 0))
        return min(free, default=None)


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    return min(cores, math.ceil(Cgroups().cores() or cores))


def _folders(root: Path, controller: str) -> Iterator[Path]:
    # Lines such as `4:cpu,cpuacct:/slurm/job_7`. That of version 2 names no controller.
    rows = (line.split(":", 2) for line in _text(root / "proc/self/cgroup").splitlines())
    groups = {name: PurePosixPath(path) for _, names, path in rows for name in names.split(",")}
    group = groups.get(controller) or groups.get("")
    for line in _text(root / "proc/self/mountinfo").splitlines():
        fields = line.split()
        shown, mount_point, kind, options = fields[3], fields[4], fields[-3], fields[-1].split(",")
        is_ours = (kind == "cgroup" and controller in options) if controller in groups else kind == "cgroup2"
        if group and is_ours:
            # A container's mount shows only its own part of the tree.
            inside = group.relative_to(shown) if group.is_relative_to(shown) else PurePosixPath()
            yield from (root / mount_point.lstrip("/") / part for part in (inside, *inside.parents))


def _words(folder: Path, *names: str) -> list[str]:
    return [word for name in names for word in _text(folder / name).split()]


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""
