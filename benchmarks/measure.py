"""Timing a whole command, with the peak memory of its process tree, and reading its verdicts."""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil
from junitparser import JUnitXml, Skipped

REPOSITORY = Path(__file__).resolve().parent.parent
DISTTEST = [sys.executable, "-m", "disttest"]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
# Reading PSS walks page tables, so it is done seldom, and for every runner alike.
SAMPLE_SECONDS = 2.0


@dataclass
class Measured:
    seconds: float
    peak_mb: float
    verdicts: dict[str, str]
    cpu_seconds: float


def environment(extra: dict[str, str] | None = None) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return {**inherited, **(extra or {})}


def measure(
    command: list[str],
    folder: Path,
    junit: Path | None = None,
    env: dict[str, str] | None = None,
    log: Path | None = None,
    *,
    may_fail: bool = False,
) -> Measured:
    """Run `command` in `folder`. It is to write `junit`, or else to succeed, unless it `may_fail`."""
    peak, log, cpu_before = 0, log or folder / "output.log", _cpu_of_children()
    with log.open("w") as output:
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=environment(env), stdout=output, stderr=output)
        # `wait` with a timeout polls, and would add up to 50 ms.
        (waiting := threading.Thread(target=process.wait)).start()
        while waiting.join(SAMPLE_SECONDS) or waiting.is_alive():
            peak = max(peak, _pss(process.pid))
        seconds = time.perf_counter() - began
    cpu = _cpu_of_children() - cpu_before
    if not (junit.exists() if junit else may_fail or process.returncode == 0):
        sys.exit(f"{' '.join(command[:8])} failed:\n{log.read_text()[-3000:]}")
    return Measured(seconds, peak / 2**20, read_verdicts(junit) if junit else {}, cpu)


def in_turns(
    commands: Sequence[list[str]], folder: Path, junit: Path, *, rounds: int, log: Path | None = None
) -> list[Measured]:
    """The median run of each command. With several rounds, the first also fills the caches."""
    runs = [[measure(command, folder, junit, log=log) for command in commands] for _ in range(rounds)]
    return [sorted(own, key=lambda each: each.seconds)[rounds // 2] for own in zip(*runs, strict=True)]


@contextlib.contextmanager
def project_of(files: dict[str, str]) -> Iterator[tuple[Path, Path]]:
    """A temporary folder with these files, and the place for its JUnit."""
    with tempfile.TemporaryDirectory() as name:
        for file, text in files.items():
            Path(name, file).write_text(text)
        yield Path(name), Path(name, "report.xml")


def compare(work: str, peer_name: str, peer: Measured, ours: Measured) -> bool:
    """Print both, and tell whether their verdicts are equal."""
    differing = sorted({name for name, _ in ours.verdicts.items() ^ peer.verdicts.items()})
    print(f"{work}: {dict(Counter(peer.verdicts.values()))}")
    for name, each in ((peer_name, peer), ("disttest", ours)):
        print(f"  {name:<10}{each.seconds:>7.2f} s{each.cpu_seconds:>7.1f} s of CPU{each.peak_mb:>7.0f} MB")
    print(f"  disttest takes {ours.seconds / peer.seconds:.2f} times as long")
    print(f"  {len(differing)} verdicts differ", *differing[:20], sep="\n    ", flush=True)
    return bool(peer.verdicts) and not differing


def _cpu_of_children() -> float:
    """Without the processes that outlive their parent, such as a fork server and its children."""
    return os.times().children_user + os.times().children_system


def _pss(pid: int) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in (root := psutil.Process(pid), *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def read_verdicts(junit: Path) -> dict[str, str]:
    """By class and name, read with junitparser so that none of our own code judges."""
    verdicts = {}
    for suite in JUnitXml.fromfile(str(junit)):
        for case in suite:
            name = f"{case.classname.rpartition('.')[2]}::{case.name.partition('@')[0]}"
            skipped = all(isinstance(each, Skipped) for each in case.result)
            verdicts[name] = "passed" if not case.result else "skipped" if skipped else "failed"
    junit.unlink()
    return verdicts
