"""The runner's side of the files in `protocol/delays.py`."""

import os
from pathlib import Path

from disttest.runner.protocol.delays import HOLDS_NAME, LOG_NAME, Hold, Meeting, Trial, whole_lines
from disttest.runner.protocol.names import trial_file


def write_trial(folder: str, trial: Trial | None) -> None:
    """Without a trial, the test runs as it is."""
    path = Path(trial_file(folder))
    for name in (LOG_NAME, HOLDS_NAME):
        Path(folder, name).write_bytes(b"")
    if trial is None:
        return path.unlink(missing_ok=True)
    (draft := path.with_suffix(".new")).write_bytes(trial.pack(os.urandom(8).hex()))
    draft.replace(path)


def read_meetings(folder: str) -> list[Meeting]:
    return list(map(Meeting.unpack, whole_lines(Path(folder, LOG_NAME).read_bytes())))


def read_holds(folder: str) -> list[Hold]:
    return list(map(Hold.unpack, whole_lines(Path(folder, HOLDS_NAME).read_bytes())))
