"""What one attempt at the tests says of each, and when two failures are the same error."""

import linecache
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from disttest.core.ids import is_session_end, split_id
from disttest.core.installed import is_installed
from disttest.core.result import Attempt
from disttest.core.text import frames_in

HANG = "hang"
"""All hangs are one error."""
_VARYING = re.compile(r"(?<=\bassert) .*|\S*/\S*|0x[0-9a-fA-F]+|-?\d[\d.]*(?:e[+-]?\d+)?")
"""The values of an assertion, paths, addresses and numbers."""
_NEXT_PROCESS = re.compile(r"\n\n(?=\S.* failed:\n|When the test was ended)")


@dataclass(frozen=True)
class Outcome:
    """Without a message it is a pass. With a message and no error, the test did not run."""

    message: str = ""
    error: str = ""
    """Equal for all occurrences of one error, at any commit."""
    statement: str = ""
    """The source of the line at which it failed."""
    details: str = ""

    @classmethod
    def of_failure(cls, failure: Attempt, file: Path | None) -> "Outcome":
        message = failure.message or "it failed"
        if failure.kind == "timeout":
            return cls(message, HANG, details=failure.details)
        frames = frames_in(_NEXT_PROCESS.split(failure.details)[0])
        places = [(str(file), line) for name, line in frames if file and os.path.basename(name) == file.name][
            -1:
        ]
        if failure.kind == "assertion":  # Without its values, only the source tells one from another.
            places += [(name, line) for name, line in frames if not is_installed(name)][-1:]
        statements = [linecache.getline(name, int(line)).strip() for name, line in places] or [""]
        error = "\n".join([_VARYING.sub("#", message), *("".join(each.split()) for each in statements)])
        return cls(message, error, statements[-1], failure.details)


@dataclass(frozen=True)
class Outcomes:
    """Those of one attempt, by the tests' ids."""

    tests: dict[str, Outcome] = field(default_factory=dict)
    problem: str = ""
    """Why there are none."""
    seconds: float = 0.0
    environment: dict[str, str] = field(default_factory=dict)

    def of(self, test_id: str) -> Outcome:
        if test_id in self.tests:
            return self.tests[test_id]
        parts = split_id(test_id)
        in_file = {each: split_id(each).name for each in self.tests if split_id(each).file == parts.file}
        # A file's import and a session's end have a result only where they go wrong.
        if self.tests if is_session_end(test_id) else in_file and not parts.name:
            return Outcome()
        whole = next((self.tests[each].message for each, name in in_file.items() if not name), "")
        return Outcome(whole or self.problem or f"there is no {test_id}")
