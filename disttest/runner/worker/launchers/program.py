"""A fork of a template that stands for a new interpreter: torchrun, or one of its workers.

Where the program's own folders would change what is imported, it says so and leaves. The caller then starts
the real program.
"""

import os
import signal
import sys
from collections.abc import Callable, Mapping
from typing import NoReturn

from disttest.runner.protocol.requests import Boot, Forked, Refused, RunProgram
from disttest.runner.protocol.wire import encode
from disttest.runner.system import processes
from disttest.runner.worker.compat import interpreter, patches
from disttest.runner.worker.compat import torch as private
from disttest.runner.worker.compat.patches import Patch
from disttest.runner.worker.exiting import flush_streams, leave
from disttest.runner.worker.launchers import children, store_clients, torchrun
from disttest.runner.worker.templates import steps

_OF_COVERAGE = ("COVERAGE_PROCESS_", "COV_CORE_")


def _python_path(env: Mapping[str, str]) -> list[str]:
    entries = env["PYTHONPATH"].split(os.pathsep) if env.get("PYTHONPATH") else []
    return list(dict.fromkeys(map(os.path.abspath, entries)))


_FIRST_PATHS = [path for path in _python_path(os.environ) if path in sys.path]
# The folders of our `sitecustomize` modules have taken themselves off `sys.path`.
_OURS = {*_python_path(os.environ)} - {*_FIRST_PATHS}


def run_program(request: Boot, task: RunProgram) -> NoReturn:
    *streams, answer, _ = request.fds
    try:
        os.chdir(task.folder)
        os.setsid() if task.process_group is None else os.setpgid(0, task.process_group)
        paths = [path for path in _python_path(os.environ) if path not in _OURS]
        first = interpreter.first_path(task.command)
        why = _why_a_fork_would_differ(first, paths)
    except OSError as error:
        why = f"its fork could not be set up: {error.strerror}"
    os.write(answer, encode(Refused(why) if why else Forked(os.getpid())).encode())
    if why:
        os._exit(0)
    for stream, fd in enumerate(streams):
        os.dup2(fd, stream)
    for fd in (*streams, answer):
        os.close(fd)
    sys.path[:] = [*first, *dict.fromkeys((*paths, *sys.path))]
    sys.path_importer_cache.clear()
    steps.import_steps(Boot(request.fork, request.fds[-1:]))
    _pose_as_child_of(task.parent)
    children.install()
    torchrun.install()
    torchrun.join(task.launching, task.process)
    interpreter.open_streams(task.command.unbuffered or bool(os.environ.get("PYTHONUNBUFFERED")))
    if task.command.is_module and not hasattr(sys.modules.get(task.command.target), "__path__"):
        sys.modules.pop(task.command.target, None)
    if task.process == torchrun.LAUNCHER:
        private.import_launcher()
        interpreter.note_files_of_modules(task.command)
    code = interpreter.run_main(task.command)
    leave(code, last=lambda: _end(code))


def _end(code: int) -> None:
    interpreter.drop_main()
    flush_streams()
    store_clients.wait_for_store_clients()
    if code < 0:
        signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)


def _why_a_fork_would_differ(first: list[str], paths: list[str]) -> str:
    if [path for path in paths if path in _FIRST_PATHS] != _FIRST_PATHS:
        return "the test took a folder off PYTHONPATH"
    if file := interpreter.shadowed_module([*first, *(path for path in paths if path not in _FIRST_PATHS)]):
        return f"{file} takes the place of a module that is imported already"
    measuring = (name for name in os.environ if name.startswith(_OF_COVERAGE))
    return next((f"{name} asks for coverage from the start" for name in measuring), "")


def _pose_as_child_of(parent: int) -> None:
    own = os.getpid()

    def getppid(real: Callable[[], int]) -> int:
        return parent if os.getpid() == own and processes.is_alive(parent) else real()

    patches.apply(Patch.OWN_PARENT, getppid)
