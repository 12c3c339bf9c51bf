"""Where the processes of one slot start: in a host, which is the slot's own fork of a shared template."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from disttest.core.errors import CannotRun
from disttest.runner.attempt.driver import ANSWER_TIMEOUT
from disttest.runner.attempt.state import TemplateLost
from disttest.runner.processes.server import StartRequested
from disttest.runner.protocol.requests import BeHost, ImportAhead, Refused, StartFrom, StartRequest, Step
from disttest.runner.protocol.wire import AnyChannel
from disttest.runner.sessions.keys import SessionKey
from disttest.runner.system import processes
from disttest.runner.templates.hints import HARNESS
from disttest.runner.templates.keeper import Keeper, Template
from disttest.runner.templates.libraries import Env, Layer, Libraries, TooManyValues, early_env
from disttest.runner.templates.seats import SEATS, Imports, Seats

_IDLE_HOSTS = 24
"""How many unused hosts a slot keeps. Each is a process, and a new one costs only a fork."""


@dataclass(frozen=True)
class Templates:
    """The templates that all slots share."""

    keeper: Keeper
    libraries: Libraries
    seats: Seats


@dataclass
class Started:
    """How the processes that one test has asked for were started."""

    refuses: bool = False
    """Whether they all must start cold."""
    warm: bool = False
    imported: list[bool] = field(default_factory=list)
    """For each warm process that needs modules of the project: whether its template had them."""
    slow: str = ""
    """Why a process did its own imports, if the next will have to as well."""
    cold: str = ""
    """Why a process started in a new interpreter."""


class Starts:
    """Answers a slot's requests for processes, and owns the hosts from which they are forked."""

    def __init__(self, templates: Templates, key: SessionKey, mask: Env, gpu: str | None) -> None:
        self.started = Started()
        self._keeper, self._libraries, self._seats = templates.keeper, templates.libraries, templates.seats
        self.key = key
        self._env = early_env(tuple({**dict(key.env), **dict(mask)}.items()))
        self.gpu = gpu
        self._hosts: dict[Template, tuple[Template, asyncio.Task[bool]]] = {}
        self._taken: dict[str, tuple[int, int]] = {}
        """The interpreter and the seat in it, by the token of each process of the test."""
        self._answering: set[asyncio.Task[None]] = set()

    @property
    def hosts(self) -> list[Template]:
        return [host for host, _ in self._hosts.values()]

    def layer(self, interpreter: int, *, compiler: bool, harness: bool, torch: bool = False) -> Layer:
        key = self.key
        preload = tuple(name for name in key.preload if name.partition(".")[0] == "torch")
        last = [ImportAhead(preload or HARNESS, is_preload=bool(preload))] if preload or harness else []
        torch = torch or key.files.hints.heavy or bool(key.preload or key.ranks)
        ahead = (ImportAhead(), *last) if torch and (compiler or last) else ()
        return Layer(self._env, self._keeper.inherited.cores, torch, interpreter, ahead)

    def prepare_for_ranks(self, env: Mapping[str, str]) -> None:
        """Begin the imports that ranks will need, side by side with the session's own."""
        for interpreter in (1, 0):
            layer = self.layer(interpreter, compiler=True, harness=bool(self.key.files.hints.harness))
            self._libraries.prepare(layer, env, self.key.ignore_env)

    def why_forks_fail(self, layer: Layer, template: Template, env: Mapping[str, str]) -> Awaitable[str]:
        return self._libraries.why_forks_fail(replace(layer, interpreter=0), template, env, self.gpu)

    async def host(self, template: Template) -> str:
        """The socket of this slot's host for the template, which is forked on first use."""
        if not (entry := self._hosts.pop(template, None)):
            host = self._keeper.fork(template, BeHost())
            entry = host, asyncio.ensure_future(host.becomes_ready(ANSWER_TIMEOUT))
        self._hosts[template] = host, is_ready = entry  # The most recently used come last.
        if not await asyncio.shield(is_ready):
            raise TemplateLost
        return host.socket

    async def start_from(
        self, base: Template, seat: object, steps: Sequence[Step], env: Mapping[str, str], channel: AnyChannel
    ) -> StartFrom:
        """Choose a template below `base` for `preload` and then `steps`. This takes over `channel`."""
        key, paths = self.key, (str(self.key.files.root), os.getcwd())
        own = (name for name in key.preload if name.partition(".")[0] != "torch")
        steps = (*(Step((name,), is_preload=True) for name in own), *steps)
        imports = Imports(base, seat and (seat, paths), steps, env, key.ignore_env, self.gpu)
        template, lacking, reason = await self._seats.source(imports, channel)
        self.started.slow = self.started.slow or reason
        return StartFrom(await self.host(template), tuple(lacking), paths)

    def begin_test(self, alive: Collection[str], *, refuses: bool) -> None:
        """Free the seats of earlier tests, but for the processes whose tokens are in `alive`."""
        self.started = Started(refuses)
        self._taken = {token: seat for token, seat in self._taken.items() if token in alive}
        for template, (host, is_ready) in list(self._hosts.items())[:-_IDLE_HOSTS]:
            if is_ready.done() and not processes.children(host.pid):
                del self._hosts[template]
                self._keeper.discard(host)

    def forget_dead_hosts(self) -> bool:
        """Let the next processes get new hosts in their place. True if there were any."""
        for host in self.hosts:
            self._keeper.server.drain(host.inbox)
        dead = [key for key, (host, _) in self._hosts.items() if host.connection and host.connection.closed]
        for template in dead:
            self._keeper.discard(self._hosts.pop(template)[0])
        return bool(dead)

    def answer(self, asked: StartRequested) -> None:
        self._answering.add(task := asyncio.ensure_future(self._answer(asked.request, asked.channel)))
        task.add_done_callback(self._answering.discard)

    async def _answer(self, request: StartRequest, channel: AnyChannel) -> None:
        started = self.started
        answer: StartFrom | Refused = Refused("")
        try:
            if not started.refuses:
                answer = await self._choose_template(request, channel)
        except TooManyValues as variable:
            who = request.places.get(str(variable), "the test")
            answer = Refused(
                f"{who} gives {variable} yet another value, and torch reads it as it is imported; "
                "if it makes no difference to the import, name it in `ignore_env`"
            )
        except (CannotRun, TemplateLost) as error:
            answer = Refused(str(error).partition("\n")[0] or "its template has ended")
        finally:
            with contextlib.suppress(OSError):
                channel.send(answer)
            if isinstance(answer, StartFrom):
                started.warm = True
                started.imported += [not answer.steps] if request.steps else []
            else:
                started.cold = started.cold or answer.reason
                self._seats.close_unless_taken(channel)

    async def _choose_template(self, request: StartRequest, channel: AnyChannel) -> StartFrom | Refused:
        env, ignored = request.environment, self.key.ignore_env
        free = (n for n in range(SEATS) if (request.interpreter, n) not in self._taken.values())
        number = next(free, None) if request.steps or self.key.preload else None
        if number is not None:
            self._taken[request.token] = request.interpreter, number
        layer = self.layer(request.interpreter, compiler=True, harness=request.harness, torch=request.torch)
        layer = replace(layer, cores=request.inherited.cores)
        # The next process will ask for the other interpreter.
        self._libraries.prepare(replace(layer, interpreter=1 - request.interpreter), env, ignored)
        libraries = await self._libraries.template(layer, env, ignored)
        if broken := await self.why_forks_fail(layer, libraries, env):
            return Refused(f"after importing the libraries, {broken}")
        seat = None if number is None else (number, request.sys_path, request.folder, request.inherited)
        return await self.start_from(libraries, seat, request.steps, env, channel)

    def close(self) -> None:
        for task in (*self._answering, *(is_ready for _, is_ready in self._hosts.values())):
            task.cancel()
        for host in self.hosts:
            self._keeper.discard(host)
        self._hosts.clear()
