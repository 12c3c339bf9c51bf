"""Starting a test's process from a template: the runner says which, and that template forks it."""

import ast
import contextlib
import functools
import os
import sys
import tokenize
from collections.abc import Iterable, Sequence

from disttest.runner.protocol.requests import (
    Fork,
    Forked,
    Refused,
    Reply,
    StartFrom,
    StartRequest,
    Step,
    Task,
)
from disttest.runner.protocol.wire import Channel
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat import hidden
from disttest.runner.worker.compat.torch import HARNESS_PACKAGE

_FIRST_USER = os.getuid(), os.geteuid(), os.getgid(), os.getegid()


class NoTemplate(Exception):
    """The process must start in a new interpreter. The text is empty where the runner knows why."""


def fork(request: StartRequest, task: Task, fds: Sequence[int]) -> tuple[Channel[Fork, Reply], int]:
    """Start the process. Returns the channel on which the template reports its end, and its pid."""
    if (os.getuid(), os.geteuid(), os.getgid(), os.getegid()) != _FIRST_USER:
        raise NoTemplate("the test changed its user or group")
    try:
        runner: Channel[StartRequest, StartFrom | Refused] = Channel.connect(agent.context.address.server)
        with contextlib.closing(runner):
            runner.send(request)
            if not isinstance(start_from := runner.receive(), StartFrom):
                raise NoTemplate
            template: Channel[Fork, Reply] = Channel.connect(start_from.socket)
            order = Fork(
                task, agent.context, request.environment, inherited=request.inherited, start_from=start_from
            )
            template.send(order, [*fds, runner.fileno()])
    except (FileNotFoundError, ConnectionError):
        raise NoTemplate("its template has ended") from None
    if isinstance(reply := template.receive(), Forked):
        return template, reply.pid
    template.close()
    raise NoTemplate(reply.reason if isinstance(reply, Refused) else "its template has ended")


def _package(module: str) -> str:
    return module.partition(".")[0]


def is_of_project(module: str) -> bool:
    """Whether the module is worth a template. Others are imported ahead, or are quick to import."""
    known = (*hidden.PACKAGES, "disttest", "__main__", "__mp_main__")
    return _package(module) not in known and _package(module) not in sys.stdlib_module_names


def steps_for(modules: Iterable[str]) -> tuple[Step, ...]:
    """The steps for importing the modules. Each leading package has its own, for other files to share."""
    if not (own := tuple(filter(is_of_project, modules))):
        return ()
    packages = filter(is_of_project, map(_package, (own[0], *_imports_of(own[0])[0])))
    return (*(Step((name,)) for name in dict.fromkeys(packages) if name != own[0]), Step(own))


def imports_harness(modules: Iterable[str]) -> bool:
    imports = (name for module in modules if is_of_project(module) for name in _imports_of(module)[1])
    return any(name.startswith(HARNESS_PACKAGE) for name in imports)


def _imports_of(module: str) -> tuple[list[str], list[str]]:
    return _imports_in(getattr(sys.modules.get(module), "__file__", None) or "")


@functools.cache
def _imports_in(path: str) -> tuple[list[str], list[str]]:
    """The modules that a file imports before any other statement, and all at its top level."""
    try:
        with tokenize.open(path) as file:
            tree = ast.parse(file.read())
    except Exception:  # It may be no source file, and the test may have mocked `open`.
        return [], []
    names: list[str] = []
    leading = None
    for statement in tree.body[ast.get_docstring(tree) is not None :]:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            names.append(statement.module)
        elif leading is None:
            leading = list(names)
    return names if leading is None else leading, names
