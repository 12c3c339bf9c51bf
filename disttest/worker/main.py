"""Where every worker starts: a request names its task, and templates hand requests on to their forks.

    keeper ── libraries ── preload ── slot ─┬─ session ── tests
                                            ├─ rank template ── ranks
                                            ├─ torchrun, and its workers
                                            └─ store

Imports are late, so that the keeper stays small and a cold test imports only what it asks for.
"""

import os
import sys
import tempfile
from typing import TYPE_CHECKING, NoReturn

from disttest.protocol import requests
from disttest.protocol.events import CanaryResult, Probed
from disttest.protocol.identity import ProcessId
from disttest.protocol.launch import interpreter_command
from disttest.protocol.requests import Boot
from disttest.protocol.wire import decode, encode
from disttest.worker.agent import agent
from disttest.worker.compat import cpython
from disttest.worker.exiting import leave
from disttest.worker.templates import canary, environment, shared

if TYPE_CHECKING:
    from typing_extensions import assert_never


def main() -> None:
    with open(int(sys.argv.pop())) as file:
        boot: Boot = decode(file.read())
    for fd in boot.fds:
        os.set_inheritable(fd, False)
    if boot.fork.hash_seed:
        del os.environ["PYTHONHASHSEED"]
    environment.note_start(boot.fork.read_at_load)
    # A cold test ends as any interpreter does, native destructors included.
    if request := _work(boot):
        _work_in_fork(request)


def _work_in_fork(request: Boot) -> NoReturn:
    next_request: Boot | None = request
    try:
        while next_request:
            fork = next_request.fork
            environment.change(fork.env)
            if isinstance(fork.task, requests.RankTemplate):
                environment.replace(fork.task.environment)
            elif isinstance(fork.task, requests.ProgramTemplate):
                environment.replace({**fork.task.environment, "PYTHONPATH": os.environ["PYTHONPATH"]})
            if fork.new_interpreter:
                _start_interpreter(next_request)
            cpython.disown_exit_handlers()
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
        case requests.Keeper():
            return shared.keep(context, task, fds[0])
        case requests.Libraries():
            return shared.import_libraries(context, task, fds[0])
        case requests.Compiler():
            return shared.import_compiler(context, fds[0])
        case requests.Preload():
            return shared.preload(context, task, fds[0])
        case requests.HostSlot():
            return shared.host_slot(context, task, fds[0])
        case requests.Probe():
            from disttest.worker.probe import probe

            agent.attach(context, ProcessId.other("detection"))
            agent.tell(Probed(facts := probe()))
            if facts["count"]:
                # A driver that some process keeps open is quicker to start in all others.
                agent.listen()
            os._exit(0)
        case requests.Canary():
            agent.attach(context, ProcessId.other("canary"))
            agent.tell(CanaryResult(canary.why_forks_fail(agent.slot.gpu)))
            os._exit(0)
        case requests.HostStores():
            from disttest.worker.store import host_stores

            agent.attach(context, ProcessId.other("rendezvous"))
            host_stores()
        case requests.OpenSession():
            from disttest.worker.pytest.session import open_session

            open_session(context, task, forked=not request.fork.new_interpreter)
        case requests.RankTemplate():
            from disttest.worker.launchers.rank_template import serve_ranks

            serve_ranks(context, task, fds[0])
        case requests.Rank():
            from disttest.worker.launchers.spawn import run_rank

            run_rank(task, fds)
        case requests.Program():
            from disttest.worker.launchers.program import run_program

            run_program(task, fds)
        case requests.ProgramTemplate():
            from disttest.worker.launchers.program import serve_programs

            return serve_programs(context, task, fds[0])
        case requests.ForkTest():
            raise RuntimeError("only a session can fork a test")
        case _:
            if TYPE_CHECKING:
                assert_never(task)
    return None
