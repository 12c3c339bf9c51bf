"""The templates of the libraries, in two interpreters that differ in their hash seed and their addresses.

    keeper ─> torch and pytest ─> torch's compiler ─> PyTorch's test harness, or the torch.* of `preload`

A fork sees none of these modules until it imports them, but for those of `preload`.
"""

import asyncio
import contextlib
import signal
from collections.abc import Awaitable, Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from disttest.core.accelerators import read_at_load
from disttest.core.errors import CannotRun
from disttest.runner.attempt.driver import ANSWER_TIMEOUT
from disttest.runner.attempt.observations import ending
from disttest.runner.attempt.state import TemplateLost
from disttest.runner.protocol.events import CanaryResult, Ready
from disttest.runner.protocol.requests import Canary, ImportAhead, ImportLibraries, Task
from disttest.runner.system import processes
from disttest.runner.templates.keeper import Keeper, Template

LIBRARY_TIMEOUT = 600.0  # torch from a cold network file system takes minutes.
MOST_VARIANTS = 4
"""How many copies of a template are made for different values of the variables that its import reads."""
_TRIES = 20
"""How often a template is started before giving up, so that one which keeps dying ends the run."""
_DEATHS = 5
_IDLE_TEMPLATES = 16
# No library reads these as it loads, so suites that differ only in them share one import of torch.
_LATE = ("BACKEND", "WORLD_SIZE", "TEMP_DIR")

Env = tuple[tuple[str, str | None], ...]


class TooManyValues(Exception):
    """A variable would call for more than `MOST_VARIANTS` imports. The error's text is its name."""


def early_env(env: Env) -> Env:
    return tuple(sorted((name, value) for name, value in env if name not in _LATE))


@dataclass(frozen=True)
class Layer:
    env: Env
    """The variables that the suite and the device mask set."""
    cores: tuple[int, ...]
    """The usable cores, from which thread pools take their size as they load."""
    torch: bool = True
    interpreter: int = 0
    ahead: tuple[ImportAhead, ...] = ()
    """The imports on top of torch and pytest, in order."""


class Libraries:
    """Starts each layer once, and again for an environment in which its imports would go otherwise."""

    def __init__(self, keeper: Keeper, hash_seed: str) -> None:
        self._keeper = keeper
        self._hash_seed = hash_seed
        self._variants: dict[Layer, list[asyncio.Task[Template]]] = {}
        self._canaries: dict[Hashable, asyncio.Future[str]] = {}
        self._ahead: set[asyncio.Task[None]] = set()
        self._failed: set[ImportAhead] = set()

    def hash_seed(self, interpreter: int, env: Mapping[str, str]) -> str | None:
        """The seed for an interpreter. All that list tests share one, so that sets give the same ids."""
        return None if interpreter or "PYTHONHASHSEED" in env else self._hash_seed

    async def template(self, layer: Layer, env: Mapping[str, str], ignored: Collection[str] = ()) -> Template:
        self._variants[layer] = variants = self._variants.pop(layer, [])  # The most recently used come last.
        unfit: dict[asyncio.Task[Template], str] = {}
        while task := next((each for each in variants if each not in unfit), None):
            if not (template := await asyncio.shield(task)).alive:
                variants[:] = [each for each in variants if each is not task]
            elif changed := template.ready.imported.changed_variables(env, ignored):
                unfit[task] = changed[0]
            else:
                return template
        if len(unfit) >= MOST_VARIANTS:
            raise TooManyValues(unfit.popitem()[1])
        variants.append(task := asyncio.ensure_future(self._start(layer, env, ignored)))
        return await asyncio.shield(task)

    def prepare(self, layer: Layer, env: Mapping[str, str], ignored: Collection[str] = ()) -> None:
        """Begin the layer's import now. An error is raised to whoever comes to need the layer."""

        async def start() -> None:
            with contextlib.suppress(CannotRun, TooManyValues):
                await self.template(layer, env, ignored)

        self._ahead.add(task := asyncio.ensure_future(start()))
        task.add_done_callback(self._ahead.discard)

    def is_ready(self, layer: Layer) -> bool:
        return any(map(_is_alive, self._variants.get(layer, ())))

    @property
    def is_importing(self) -> bool:
        return not all(task.done() for tasks in self._variants.values() for task in tasks)

    async def _start(self, layer: Layer, env: Mapping[str, str], ignored: Collection[str]) -> Template:
        if not layer.ahead:
            return await self._fork(
                self._keeper.template,
                ImportLibraries(layer.torch, read_at_load()),
                environment=env,
                inherited=replace(self._keeper.inherited, cores=layer.cores),
                new_interpreter=True,
                hash_seed=self.hash_seed(layer.interpreter, env),
            )
        parent = partial(self.template, replace(layer, ahead=layer.ahead[:-1]), env, ignored)
        await parent()
        if (ahead := layer.ahead[-1]) not in self._failed:
            try:
                return await self._fork(parent, ahead, environment=env)
            except CannotRun as error:  # This only costs time, since whoever needs the modules imports them.
                self._failed.add(ahead)
                if ahead.is_preload:
                    cause = str(error).splitlines()[-1]
                    self._keeper.observer.warn_once(f"going on without `preload`: {cause}")
        return await parent()

    async def _fork(self, parent: Callable[[], Awaitable[Template]], task: Task, **how: Any) -> Template:
        deaths = 0
        for _ in range(_TRIES):
            template = self._keeper.fork(await parent(), task, **how)
            if await template.becomes_ready(LIBRARY_TIMEOUT):
                return template
            failure, output = await template.explain(LIBRARY_TIMEOUT), template.output()
            deaths += template.exit_code is not None
            if not template.ended or template.exit_code not in (None, -signal.SIGKILL) or deaths == _DEATHS:
                break
            self._keeper.discard(template)
            await asyncio.sleep(0.05)  # Its parent may have died too. Give that message time to arrive.
        cause = f"the process {ending(template.exit_code)}" if template.ended else failure.message
        details = failure.details if "\n" in failure.details else ""
        doing = "importing ahead" if isinstance(task, ImportAhead) else "importing torch and pytest"
        raise CannotRun(f"{doing} failed: {cause}\n{details}\n{output[-3000:]}".strip())

    def why_forks_fail(
        self, imports: Hashable, template: Template, env: Mapping[str, str], gpu: str | None
    ) -> Awaitable[str]:
        """Why forks of the template are broken, or an empty string. Equal `imports` share one canary."""

        async def send() -> str:
            canary = self._keeper.fork(template, Canary(gpu), environment=env)
            try:
                result = await canary.wait_for(CanaryResult, ANSWER_TIMEOUT)
                if result is None and canary.ended and canary.exit_code in (None, -signal.SIGKILL):
                    raise TemplateLost
                # Wait for its exit, since its context must be gone before a test has the GPU.
                if result and gpu:
                    await canary.wait_for(Ready, 5)
                return result.broken if result else "a fork crashed" if canary.ended else "a fork hung"
            finally:
                self._keeper.discard(canary)

        task = self._canaries.get((imports, gpu))
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            task = self._canaries[imports, gpu] = _may_go_unread(asyncio.ensure_future(send()))
        return _may_go_unread(asyncio.shield(task))

    def keep_alive(self) -> set[Template]:
        """Forget the templates that have ended, failed or been cut short, and return the others."""
        for variants in self._variants.values():
            variants[:] = filter(_is_alive, variants)
        self._failed.clear()
        return set(self._living())

    def _living(self) -> list[Template]:
        return [task.result() for variants in self._variants.values() for task in variants if _is_alive(task)]

    def retire_idle(self) -> None:
        """End all but the latest idle templates, since each device mask costs the memory of a torch."""
        for template in [x for x in self._living() if not processes.children(x.pid)][:-_IDLE_TEMPLATES]:
            self._keeper.discard(template)


def _is_alive(task: asyncio.Task[Template]) -> bool:
    return task.done() and not task.cancelled() and not task.exception() and task.result().alive


def _may_go_unread(future: asyncio.Future[str]) -> asyncio.Future[str]:
    """Keep asyncio from complaining of an error in it, since nobody may await it."""
    future.add_done_callback(lambda done: done.cancelled() or done.exception())
    return future
