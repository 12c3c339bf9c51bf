"""pytest's hold on the runner's process, which serves it and all its xdist workers.

Until a test starts a rank or hangs, that process only watches the clock. Until a test starts any process,
pytest imports none of the worker's code.
"""

import contextlib
import faulthandler
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import pytest

from disttest.plugin.unmocked import Unmocked
from disttest.runner.protocol import names
from disttest.runner.protocol.current_test import CurrentTestFile, folder_of
from disttest.runner.system.folders import make_scratch
from disttest.runner.worker.compat import patches
from disttest.runner.worker.compat import plugin as private
from disttest.runner.worker.compat.patches import Patch

if TYPE_CHECKING:
    from disttest.plugin.connection import Connection

WORKER_INPUT = "disttest_folder"
HANG = "hang-"
"""With a worker's name, the file in which a worker that is stuck leaves its failure."""
_HARMLESS_FLAGS = ("-u", "-B")
_watching: "list[Runner]" = []


def _before_a_process() -> None:
    for runner in _watching:
        runner.connect().note_start()


os.register_at_fork(before=_before_a_process, after_in_child=_watching.clear)


def is_debugged() -> bool:
    """Whether an editor's debugger is attached. Those of VS Code and PyCharm both use this module."""
    return "pydevd" in sys.modules


def _why_cold() -> str:
    flags = takewhile(lambda word: word.startswith("-") and word[:2] not in ("-m", "-c"), sys.orig_argv[1:])
    if flag := next((each for each in flags if each not in _HARMLESS_FLAGS), None):
        return f"ranks start cold, since they must get Python's option {flag}"
    return "ranks start cold, so that the debugger can follow them" if is_debugged() else ""


class Runner:
    def __init__(self, config: pytest.Config, timeout: float | None) -> None:
        self.timeout = timeout
        self.connection: Connection | None = None
        self.scratch: str = getattr(config, "workerinput", {}).get(WORKER_INPUT, "")
        self.sys_path = tuple(map(str, sys.path))
        self._config = config
        self._lifeline: socket.socket | None = None
        self._starter: subprocess.Popen[bytes] | None = None
        self._connecting = threading.RLock()
        self._undo = contextlib.ExitStack()
        self._pid = os.getpid()
        self._is_cold, self._checks = False, True

    def start(self) -> None:
        if self.scratch and os.path.exists(names.server_socket(self.scratch)):  # The controller has done so.
            return
        self.scratch, option = make_scratch(), self._config.option
        self._lifeline, theirs = socket.socketpair()
        with theirs, socket.socket(socket.AF_UNIX) as listener, private.real_streams(self._config):
            listener.bind(names.server_socket(self.scratch))
            listener.listen(1024)
            fds = listener.fileno(), theirs.fileno()
            wishes = getattr(option, "usepdb", False), getattr(option, "capture", "no") == "no"
            options = json.dumps([self._pid, *fds, self.timeout, *wishes])
            command = [*names.python_calling("disttest.runner.for_pytest.start"), options]
            self._starter = subprocess.Popen(command, pass_fds=fds, cwd=self._config.invocation_params.dir)

    def begin_session(self, *, watches: bool) -> None:
        """Make this pytest known. With `watches`, so are all processes that it starts from now on."""
        self.folder, self._watches = folder_of(self.scratch, self._pid), watches
        self.current_test = CurrentTestFile(self.folder)
        if watches:
            self._watch_processes()
        self._unmocked = Unmocked()

    def _watch_processes(self) -> None:
        stacks = self._undo.enter_context(open(names.stack_file(self.folder, self._pid), "ab", buffering=0))  # noqa: SIM115
        faulthandler.register(names.STACK_SIGNAL, stacks)
        self._undo.callback(faulthandler.unregister, names.STACK_SIGNAL)
        variables = self._undo.enter_context(pytest.MonkeyPatch.context())
        variables.setenv(names.STACKS_VARIABLE, self.folder)
        path = filter(None, (names.SITECUSTOMIZE_FOLDER, os.environ.get("PYTHONPATH")))
        variables.setenv("PYTHONPATH", os.pathsep.join(path))
        for patch in (Patch.PROCESS_START, Patch.POPEN_START, Patch.SYSTEM):
            patches.reserve(patch, _before_a_process)
        patches.reserve(Patch.KILL)
        _watching.append(self)
        self._undo.callback(_watching.clear)

    def begin_test(self, *, is_cold: bool, checks: bool) -> None:
        self._is_cold, self._checks = is_cold, checks
        self._reap()
        if self.connection:
            self.connect().begin_test(is_cold=is_cold, checks=checks)

    def _reap(self) -> None:
        """Our child only forks the runner's process. Tests must not find it."""
        if self._starter:
            self._starter.wait()
            self._starter = None

    def connect(self) -> "Connection":
        with self._connecting:
            if self.connection is None:
                with self._unmocked.importing():
                    self.connection = self._import_connection()
            self._unmocked.keep_imported()
            return self.connection

    def _import_connection(self) -> "Connection":
        # An interrupt must not leave the imports half done, and a process that they start is not the test's.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [names.INTERRUPT_SIGNAL])
        watching, _watching[:] = _watching[:], []
        try:
            from disttest.plugin.connection import Connection

            connection = Connection(self.scratch, self._pid, self._watches, self._config.option, _why_cold())
            connection.begin_test(is_cold=self._is_cold, checks=self._checks)
            return connection
        finally:
            _watching[:] = watching
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    def die_as_worker(self, stuck: pytest.Item) -> NoReturn:
        """Leave the test's failure for the controller, which would only know that a worker has crashed."""
        for judged in self.connect().judge(stuck, "failed", "", "").judgements:
            file = Path(self.scratch, HANG + vars(self._config)["workerinput"]["workerid"])
            file.write_text(f"{judged.message}\n{judged.details}", "utf-8")
        os._exit(1)

    def expect_ranks(self, path: Path) -> None:
        self.connect().expect_ranks(path)

    def close(self) -> None:
        """Unless processes are left for the exit handlers to end, nothing of ours is left after this."""
        if os.getpid() != self._pid:
            return
        self._undo.close()
        self._reap()
        stays = self.connection is not None and self.connection.close()
        if self._lifeline and stays:
            self._lifeline.detach()
        elif self._lifeline:
            with self._lifeline as lifeline, contextlib.suppress(OSError):
                lifeline.settimeout(None)
                lifeline.shutdown(socket.SHUT_WR)
                lifeline.recv(1)
