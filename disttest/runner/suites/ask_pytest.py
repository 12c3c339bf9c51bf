"""Asking pytest's own parser about a command line, before a run has any session.

That takes a start of pytest, so callers ask only where the words themselves do not tell.
"""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from disttest.core.pytest_options import ValueCounts
from disttest.core.suite import Settings
from disttest.runner.protocol.names import python_calling


@dataclass(frozen=True)
class Parsed:
    options: ValueCounts = field(default_factory=dict)
    """Empty where pytest did not get through its plugins and its first `conftest.py` files."""
    paths: Sequence[str] = ()
    """The paths and ids that pytest would collect. Empty where there is a problem."""
    configuration: str = ""
    """The file of pytest's settings, if there is one."""
    problem: str = "pytest ended without an answer"


def ask_pytest(arguments: Sequence[str], settings: Settings | None = None) -> Parsed:
    """`settings` are those of the suite whose paths are among the arguments."""
    settings = settings or Settings()
    env = {**os.environ, **{name: value for name, value in settings.env if "{" not in value}}
    with tempfile.NamedTemporaryFile("r", prefix="disttest-") as answer:
        command = [*python_calling("disttest.runner.worker.pytest.parsing"), answer.name]
        process = subprocess.Popen(
            [*command, *settings.pytest_args, *arguments],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        # A signal to our group does not reach the new session, so ours must not end us before we end it.
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            process.wait(settings.import_limit)
        except subprocess.TimeoutExpired:
            return Parsed(problem=f"pytest did not start within {settings.import_limit:g} s")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # With whatever a conftest.py has started.
            process.wait()
            signal.signal(signal.SIGTERM, before)
        return Parsed(**json.loads(answer.read() or "{}"))
