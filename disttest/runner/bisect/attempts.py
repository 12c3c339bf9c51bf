"""Starting the process of `child.py`, and asking it for attempts."""

import json
import socket
import subprocess
import sys
from collections.abc import Generator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from disttest.core.git import without_repository
from disttest.core.installed import is_installed
from disttest.report.journal import from_json
from disttest.runner.bisect.outcomes import Outcomes
from disttest.runner.protocol.names import python_calling
from disttest.runner.spec import RunSpec


@dataclass(frozen=True)
class Place:
    """Where, and with what, one step's tests run."""

    spec: RunSpec
    folder: Path
    python: str = sys.executable
    variables: Mapping[str, str] = field(default_factory=dict)
    checkout: str | None = None
    """The user's checkout, where the tests are to come from another folder."""

    def attempts(self, scratch: Path) -> Generator[Outcomes, None, None]:
        """One run: attempts that share new interpreters, for as long as the caller takes them."""
        # pytest's record of failures stays as the user's last run has left it.
        options = (*self.spec.pytest_args, "-o", f"cache_dir={scratch / 'cache'}")
        libraries = [each for each in sys.path if is_installed(f"{each}/") and each.endswith("-packages")]
        spec = replace(self.spec, pytest_args=options).to_json()
        request = json.dumps({"spec": spec, "checkout": self.checkout, "libraries": libraries})
        ours, theirs = socket.socketpair()
        with ours, (log := scratch / "run.log").open("wb") as output:
            try:
                with theirs:
                    child = subprocess.Popen(
                        [
                            self.python,
                            *python_calling("disttest.runner.bisect.child")[1:],
                            str(theirs.fileno()),
                        ],
                        cwd=self.folder,
                        env={**without_repository(), **self.variables, "PWD": str(self.folder)},
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=output,
                        pass_fds=[theirs.fileno()],
                        start_new_session=True,  # It hears of Ctrl-C once, from us.
                    )
            except OSError as error:
                yield Outcomes(problem=f"{error.filename}: {error.strerror}")
                return
            try:
                with suppress(ConnectionError), ours.makefile("rb") as answers:
                    ours.sendall(f"{request}\n".encode())
                    for answer in answers:
                        yield from_json(json.loads(answer), Outcomes)
                        ours.sendall(b"\n")
                code = child.wait()
                why = last_lines(log, 1) or f"it exited with {code}"
                yield Outcomes(problem=f"disttest cannot run with {self.python}: {why}")
            except KeyboardInterrupt:
                child.terminate()
                raise
            finally:
                ours.close()
                child.wait()


def last_lines(log: Path, count: int) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 20_000))
        return "\n".join(file.read().decode(errors="replace").strip().splitlines()[-count:])
