"""Running sample tests through the real command, and looking at what it left."""

import shutil
import signal
import time
import uuid
from pathlib import Path

import psutil

from disttest.report.journal import read_journal

SAMPLES = Path(__file__).parent / "samples"
TAG = "DISTTEST_TEST_TAG"


def add_sample(project, name):
    return Path(shutil.copy(SAMPLES / f"{name}.py", project.path / f"test_{name}.py")).name


def results_in(folder):
    """By the id without its file; a file's own result by its name."""
    return {
        result.id.partition("::")[2] or result.id: result for result in read_journal(folder).run().results
    }


class Finished(dict):
    """The results of a run that has ended, and has left no process."""

    def __init__(self, project, *args, code=0, env=None, **options):
        tag = uuid.uuid4().hex
        self.folder = project.path / f"run-{tag[:6]}"
        env = {TAG: tag, **(env or {})}
        process = project.disttest("run", "--out", self.folder, *args, code=code, env=env, **options)
        assert survivors(tag) == []
        self.stdout, self.stderr = process.stdout, process.stderr
        super().__init__(results_in(self.folder))

    def outcomes(self):
        return {name: result.outcome for name, result in self.items()}


def survivors(tag):
    found = []
    for process in psutil.process_iter():
        try:
            if process.environ().get(TAG) == tag and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
        except psutil.Error:
            continue
    return found


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


def line_of(sample, text):
    """`test_x.py:41` for the one line of a sample that holds `text`."""
    lines = (SAMPLES / f"{sample}.py").read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if text in line]
    return f"test_{sample}.py:{number}"


def as_under_nohup():
    """For `preexec_fn`: the signals that `nohup COMMAND &` leaves ignored in a script."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)
