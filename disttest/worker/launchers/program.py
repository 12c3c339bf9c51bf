"""A fork of the slot that stands for a new interpreter: torchrun, or one of its workers.

It knows what its imports depended on, so it decides whether it can. If not, it says why and leaves. The
caller then asks a template that has imported torch with the launch's variables, or starts the real program.
"""

import contextlib
import ctypes
import functools
import importlib
import os
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from disttest.protocol.identity import ProcessId
from disttest.protocol.requests import Boot, Context, Declined, Forked, Program, ProgramTemplate
from disttest.protocol.wire import encode
from disttest.system import processes
from disttest.worker.agent import agent
from disttest.worker.compat import interpreter
from disttest.worker.compat import torch as harness
from disttest.worker.exiting import flush_streams, leave
from disttest.worker.launchers import commands, lingering, torchrun
from disttest.worker.templates import environment, files, forking, memory, randomness, signals

_THREADS = "OMP_NUM_THREADS"
_OF_LOCALE = ("LANG", "LC_", "TZ")
_OF_COVERAGE = ("COVERAGE_PROCESS_", "COV_CORE_")
_TORCH_IMPORT = re.compile(r"^(?:import|from) torch\b", re.MULTILINE)
_SET_VARIABLE = re.compile(r"""(?:environ\[|environ\.setdefault\(|putenv\()["'](\w+)["'](?:\]\s*=[^=]|,)""")
_LONGEST_SCRIPT = 1 << 20


def serve_programs(context: Context, task: ProgramTemplate, listener: int) -> Boot | None:
    agent.attach(context, ProcessId.other("torchrun's template"), socket=task.socket)
    processes.adopt_orphans()
    with memory.importing_for_good(), environment.watched(environment.libraries):
        importlib.import_module("torch.distributed")
        harness.import_compiler()
    torchrun.install(warm=True)
    return forking.serve(listener)


def run_program(task: Program, fds: Sequence[int]) -> NoReturn:
    *streams, answer = fds
    ignored = task.launching.context.slot.ignore_env if task.launching.context.slot else ()
    inherited = _python_path(os.environ)
    # The folders of our `sitecustomize` modules take themselves off `sys.path`.
    ours = {*inherited} - {*sys.path}
    try:
        os.chdir(task.folder)
        os.setsid() if task.process_group is None else os.setpgid(0, task.process_group)
        paths = [path for path in _python_path(task.environment) if path not in ours]
        first = interpreter.first_path(task.command)
        why = _why_paths_differ(first, paths, [path for path in inherited if path not in ours])
        why = why or _why_no_template_serves(task, ignored)
        declined = Declined(why) if why else _why_this_template_is_unfit(task.environment, ignored)
    except OSError as error:
        declined = Declined(f"its fork could not be set up: {error.strerror}")
    os.write(answer, encode(declined or Forked(os.getpid())).encode())
    if declined:
        os._exit(0)
    for stream, fd in enumerate(streams):
        os.dup2(fd, stream)
    os.close(answer)
    environment.replace(task.environment)
    for name in _settable(task.environment):
        environment.accept_at_load(name)
    if task.environment.get(_THREADS) == "1":
        _use_one_thread()
    sys.path[:] = [*first, *dict.fromkeys((*paths, *sys.path))]
    sys.path_importer_cache.clear()
    randomness.reseed()
    _pose_as_child_of(task.parent)
    signals.ignore_only(task.ignored_signals)
    torchrun.join(task.launching, task.process)
    # The test may wait for the end of a pipe that the program has closed, so keep only our own.
    kept = {stream: fd for stream, fd in enumerate(streams) if not os.path.sameopenfile(stream, fd)}
    for fd in set(streams) - set(kept.values()):
        os.close(fd)
    interpreter.open_streams(task.command.unbuffered or bool(task.environment.get("PYTHONUNBUFFERED")))
    if task.command.is_module and not hasattr(sys.modules.get(task.command.target), "__path__"):
        sys.modules.pop(task.command.target, None)
    if task.process == torchrun.LAUNCHER:
        harness.import_launcher()
        interpreter.note_files_of_modules(task.command)
    else:
        interpreter.Unimported({"pytest"})
        check = functools.partial(_start_anew_if_stale, task, ignored, kept, os.getpid())
        interpreter.Unimported(_packages_with_torch(), check)
    code = interpreter.run_main(task.command)
    leave(code, last=lambda: _end(code))


def _end(code: int) -> None:
    interpreter.drop_main()
    flush_streams()
    lingering.wait_for_store_clients()
    if code < 0:
        signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)


def _python_path(env: Mapping[str, str]) -> list[str]:
    entries = env["PYTHONPATH"].split(os.pathsep) if env.get("PYTHONPATH") else []
    return list(dict.fromkeys(map(os.path.abspath, entries)))


def _why_this_template_is_unfit(env: Mapping[str, str], ignored: Sequence[str]) -> Declined | None:
    changed = environment.changed_for_libraries(env, (*ignored, *_settable(env)))
    of_locale = sorted(name for name in {*env, *os.environ} - {*ignored} if name.startswith(_OF_LOCALE))
    changed += [name for name in of_locale if env.get(name) != os.getenv(name)]
    if changed:
        return Declined(f"the launch changes {', '.join(changed)}", tuple(changed))
    # PyTorch's harness changes torch's settings as it is imported.
    if "torch" not in sys.modules or harness.is_harness_imported():
        return Declined("no template has imported torch alone", ())
    if randomness.preloaded.source or files.preloaded.changed():
        return Declined("a module under `preload` would import differently", ())
    return None


def _why_paths_differ(first: list[str], paths: list[str], inherited: list[str]) -> str:
    if [path for path in paths if path in inherited] != inherited:
        return "the test took a folder off PYTHONPATH"
    if file := interpreter.shadowed_module([*first, *(path for path in paths if path not in inherited)]):
        return f"{file} takes the place of a module that is imported already"
    return ""


def _settable(env: Mapping[str, str]) -> list[str]:
    """The variables that are read at start, and that we put into effect in the fork."""
    one_thread = env.get(_THREADS) == "1" and "MKL_NUM_THREADS" not in env
    return ["PYTHONPATH", "PYTHONUNBUFFERED", *([_THREADS] if one_thread else [])]


def _why_no_template_serves(task: Program, ignored: Sequence[str]) -> str:
    env = task.environment
    if measuring := [name for name in env if name.startswith(_OF_COVERAGE)]:
        return f"{measuring[0]} asks for coverage from the start"
    text = "" if task.command.is_module else commands.beginning(task.command.target, _LONGEST_SCRIPT)
    early = _SET_VARIABLE.findall(_TORCH_IMPORT.split(text)[0])
    # A new interpreter imports torch's compiler only when it is needed, which may be after any line.
    names = {*early, *(name for name in _SET_VARIABLE.findall(text) if name in environment.libraries.read)}
    changed = environment.changed_for_libraries({**env, **dict.fromkeys(names, "\0")}, ignored)
    return _set_by_script([name for name in changed if name in names])


def _set_by_script(names: Sequence[str]) -> str:
    return f"the script sets {', '.join(names)}, which torch reads as it is imported" if names else ""


def _start_anew_if_stale(task: Program, ignored: Sequence[str], streams: Mapping[int, int], pid: int) -> None:
    """At the worker's import of torch. One of its own modules may have set a variable for that import."""
    changed = environment.changed_for_libraries(os.environ, (*ignored, "PYTHONPATH", "PYTHONUNBUFFERED"))
    if changed and os.getpid() == pid:  # A fork of the worker would run the whole script once more.
        torchrun.tell_of_new_interpreter(task.process, _set_by_script(changed))
        flush_streams()
        for stream, fd in streams.items():
            os.dup2(fd, stream)
        os.chdir(task.folder)
        os.execve(task.command.python, [task.command.python, *task.command.words[1:]], task.environment)


def _packages_with_torch() -> set[str]:
    """torch, and those under `preload` that use it."""
    users = (name for name, each in interpreter.variables_of_modules().items() if "torch" in each)
    return {"torch", *(name.partition(".")[0] for name in users)} - {"disttest", "__main__"}


def _use_one_thread() -> None:
    sys.modules["torch"].set_num_threads(1)
    if "numpy" in sys.modules and "OPENBLAS_NUM_THREADS" not in os.environ:
        with open("/proc/self/maps") as file:
            libraries = {line.split(maxsplit=5)[-1].strip() for line in file if "openblas" in line}
        for library in libraries:
            # Its function for this would first start a thread for each core.
            with contextlib.suppress(OSError, ValueError):
                ctypes.c_int.in_dll(ctypes.CDLL(library), "blas_cpu_number").value = 1


def _pose_as_child_of(parent: int) -> None:
    own, real = os.getpid(), os.getppid

    @functools.wraps(real)
    def getppid() -> int:
        return parent if os.getpid() == own and processes.state(parent) not in ("", "Z") else real()

    getppid.__module__ = "os"
    os.getppid = getppid
