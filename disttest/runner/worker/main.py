"""Where every worker starts: a request names its task, and templates hand requests on to their forks.

Imports are late, so that the keeper stays small and a cold session imports only what it asks for.
"""

import os
import sys
import tempfile
from typing import NoReturn

from disttest.runner.protocol import requests
from disttest.runner.protocol.events import CanaryResult, Probed
from disttest.runner.protocol.identity import ProcessId
from disttest.runner.protocol.launch import interpreter_command
from disttest.runner.protocol.requests import Boot
from disttest.runner.protocol.wire import decode, encode
from disttest.runner.worker.agent import agent
from disttest.runner.worker.exiting import leave
from disttest.runner.worker.templates import canary, forking, tasks


def main() -> None:
    with open(int(sys.argv.pop())) as file:
        boot: Boot = decode(file.read())
    for fd in boot.fds:
        os.set_inheritable(fd, False)
    if boot.fork.hash_seed:
        del os.environ["PYTHONHASHSEED"]
    # A cold session ends as any interpreter does.
    if request := _work(boot):
        work_in_fork(request)


def work_in_fork(request: Boot) -> NoReturn:
    next_request: Boot | None = request
    try:
        while next_request:
            forking.take_on(next_request.fork)
            if next_request.fork.new_interpreter:
                _start_interpreter(next_request)
            next_request = _work(next_request)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        leave(1)
    leave(0)


def _start_interpreter(boot: Boot) -> NoReturn:
    if boot.fork.hash_seed:
        os.environ["PYTHONHASHSEED"] = boot.fork.hash_seed
    with tempfile.TemporaryFile("w+", dir=boot.fork.context.address.folder) as file:
        file.write(encode(boot))
        file.seek(0)
        for fd in (file.fileno(), *boot.fds):
            os.set_inheritable(fd, True)
        os.execv(sys.executable, interpreter_command(file.fileno()))


def _work(request: Boot) -> Boot | None:
    """Do the task. A template returns in each of its forks, with the request for that fork."""
    context, task, fds = request.fork.context, request.fork.task, request.fds
    match task:
        case requests.BeKeeper():
            return tasks.keep(context, task, fds[0])
        case requests.ImportLibraries():
            return tasks.import_libraries(context, task, fds[0])
        case requests.ImportAhead():
            return tasks.import_ahead(context, task, fds[0])
        case requests.BeHost():
            return tasks.host(context, fds[0])
        case requests.Probe():
            from disttest.runner.system.probe import probe

            agent.attach(context, ProcessId.other("detection"))
            agent.tell(Probed(facts := probe()))
            if facts["count"]:
                # A driver that some process keeps open is quicker to start in all others.
                agent.listen()
            os._exit(0)
        case requests.Canary():
            agent.attach(context, ProcessId.other("canary"))
            agent.tell(CanaryResult(canary.why_forks_fail(task.gpu)))
            os._exit(0)
        case requests.HostStores():
            from disttest.runner.worker.store import host_stores

            agent.attach(context, ProcessId.other("rendezvous"))
            host_stores()
        case requests.OpenSession():
            from disttest.runner.worker.pytest.session import open_session

            open_session(request, task)
        case requests.RunRank():
            from disttest.runner.worker.launchers.spawn import run_rank

            run_rank(request, task)
        case requests.RunProgram():
            from disttest.runner.worker.launchers.program import run_program

            run_program(request, task)
        case requests.ForkTest():
            raise RuntimeError("only a session can fork a test")
    return None
