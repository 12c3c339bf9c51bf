"""Where every worker starts: a request names its task, and templates hand requests on to their forks.

    keeper ── libraries ── preload ── slot ─┬─ module ── tests
                                            ├─ rank_template ── rank
                                            └─ store

Imports are late, so that the keeper stays small and a cold test imports only what it asks for.
"""

import contextlib
import importlib
import json
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from typing import Any, NoReturn

from disttest.system import processes
from disttest.worker import forking, imports, memory
from disttest.worker.agent import agent
from disttest.worker.exiting import disown_exit_handlers, leave
from disttest.worker.wire import Message


def main() -> None:
    with open(int(sys.argv.pop()), "rb") as file:
        request = json.load(file)
    for fd in request["fds"]:
        os.set_inheritable(fd, False)
    # A cold test ends as any interpreter does, native destructors included.
    _TASKS[request["task"]](request)


def _dispatch(request: Message) -> NoReturn:
    """In a new fork of a template."""
    try:
        imports.set_environment(request.get("env", {}))
        if request["task"] == "rank_template":
            from disttest.worker.spawning import replace_environment

            replace_environment(request["environment"])
        if request.get("fresh"):
            _start_interpreter(request)
        disown_exit_handlers()
        _TASKS[request["task"]](request)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        leave(1)
    leave(0)


def _start_interpreter(request: Message) -> NoReturn:
    with tempfile.TemporaryFile(dir=request["context"]["folder"]) as file:
        file.write(json.dumps(request).encode())
        file.seek(0)
        for fd in (file.fileno(), *request["fds"]):
            os.set_inheritable(fd, True)
        os.execv(sys.executable, forking.interpreter_command(file.fileno()))


def _serve(request: Message, **ready: Any) -> None:
    if fork := forking.serve(request["fds"][0], **ready):
        _dispatch(fork)


def _keeper(request: Message) -> NoReturn:
    """Outlives the runner, however that ends, to leave no process and no temporary file behind."""
    processes.adopt_orphans()
    processes.wake_when_orphaned()
    # A batch system signals the whole job at once. A handler, as an ignored signal would be inherited.
    handled = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
    previous = [signal.signal(number, lambda *_: None) for number in handled]
    fork = None
    with contextlib.suppress(OSError):
        agent.attach(request["context"], "keeper", role="template")
        fork = forking.serve(request["fds"][0])
    if fork:
        for number, handler in zip(handled, previous, strict=True):
            signal.signal(number, handler)
        _dispatch(fork)
    processes.end_descendants()
    remove_folder(request["scratch"])
    os._exit(0)


def remove_folder(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.lexists(folder):  # A test took away its own permissions.
        for parent, folders, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in folders):
                with contextlib.suppress(OSError):
                    if not os.path.islink(path):
                        os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)


def _libraries(request: Message) -> None:
    from disttest.worker import private

    agent.attach(request["context"], "libraries", role="template")
    with memory.importing_for_good(), imports.watched(imports.libraries):
        importlib.import_module("disttest.worker.sessions")
        importlib.import_module("disttest.worker.spawning")
        if request["torch"]:
            importlib.import_module("torch.distributed")
            private.import_compiler()
    if request["torch"]:
        imports.import_numpy_random()
    memory.gather_into_huge_pages()
    _serve(request)


def _preload(request: Message) -> None:
    from disttest.worker import private

    agent.attach(request["context"], "preload", role="template")
    sys.path.extend(request["paths"])
    own = imports.Imports()
    with memory.importing_for_good(), imports.watched(own):
        for module in request["modules"]:
            importlib.import_module(module)
        private.import_device_types()
    imports.libraries.add(own)
    for path in request["paths"]:
        sys.path.remove(path)
    if reason := imports.lost_in_a_fork():
        raise RuntimeError(reason)
    _serve(request, read=own.read)


def _slot(request: Message) -> None:
    """The root of all that one test at a time starts, so that whatever is left below it is that test's."""
    agent.attach(request["context"], "slot", role="template")
    processes.adopt_orphans()
    tracker = None
    if request["warm"]:
        from disttest.worker import children, spawning

        children.install()
        tracker = spawning.install()
    _serve(request)
    if tracker is not None:
        os.close(tracker)
    processes.end_descendants()


def _probe(request: Message) -> None:
    from disttest.worker.probe import probe

    agent.attach(request["context"], "detection", role="member")
    agent.tell("answer", facts=probe())
    os._exit(0)


def _store(request: Message) -> None:
    from disttest.worker.store import host_stores

    agent.attach(request["context"], "rendezvous", role="template")
    host_stores()


def _late(module: str, function: str) -> Callable[[Message], None]:
    return lambda request: getattr(importlib.import_module(f"disttest.worker.{module}"), function)(request)


_TASKS: dict[str, Callable[[Message], None]] = {
    "keeper": _keeper,
    "libraries": _libraries,
    "preload": _preload,
    "slot": _slot,
    "probe": _probe,
    "store": _store,
    "canary": _late("sessions", "run_canary"),
    "module": _late("sessions", "serve_module"),
    "tests": _late("sessions", "import_and_test"),
    "rank_template": _late("spawning", "serve_ranks"),
    "rank": _late("spawning", "run_rank"),
}
