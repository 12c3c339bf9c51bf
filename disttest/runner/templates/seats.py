"""The templates that have imported the project's modules, one for each seat.

The processes of a test take different seats, so no two of them come from the same import, and whatever an
import notes (the time, a port, a uuid) differs between them. The first process in a seat does the imports
itself, and leaves a template behind after each step of them.
"""

import asyncio
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace

from disttest.runner.protocol.requests import Step
from disttest.runner.protocol.wire import AnyChannel
from disttest.runner.templates.keeper import Keeper, Template
from disttest.runner.templates.libraries import MOST_VARIANTS, Libraries

SEATS = 16
"""The seats in each interpreter. Further processes of a test import for themselves."""
_MOST_TEMPLATES = 64


@dataclass(frozen=True)
class Imports:
    """What a process is to import before its work."""

    libraries: Template
    seat: Hashable | None
    """Its number, with all else that must be alike, such as `sys.path`. None: it has no seat."""
    steps: tuple[Step, ...]
    env: Mapping[str, str] = field(compare=False)
    ignored: Collection[str] = field(compare=False)
    gpu: str | None = field(compare=False)

    def up_to(self, count: int) -> "Imports":
        return replace(self, steps=self.steps[:count])


class Seats:
    def __init__(self, keeper: Keeper, libraries: Libraries) -> None:
        self._keeper = keeper
        self._libraries = libraries
        self._templates: dict[Imports, list[Template]] = {}
        self._coming: dict[Imports, asyncio.Task[None]] = {}
        self._unfit: dict[tuple[Step, ...], str] = {}
        self._receiving: dict[AnyChannel, asyncio.Task[None]] = {}

    async def source(self, imports: Imports, channel: AnyChannel) -> tuple[Template, list[Step], str]:
        """The deepest usable template, the steps that it lacks, and why no template is kept for those.

        The fork closes `channel` once it has left its templates.
        """
        done, template, differs = 0, imports.libraries, ""
        for count in range(1, len(imports.steps) + 1) if imports.seat is not None else ():
            found, differs = await self._find(imports.up_to(count))
            if found is None:
                break
            done, template = count, found
        # Check only the template that will be forked, and not those above it.
        check = self._libraries.why_forks_fail
        if done and (broken := await check(imports.steps[:done], template, imports.env, imports.gpu)):
            self._unfit[imports.steps[:done]] = f"leaves a process in which {broken}"
            return await self.source(imports, channel)
        steps, coming, reason = [], {}, ""
        for count, step in enumerate(imports.steps[done:], done + 1):
            part = imports.up_to(count)
            reason = reason or self._why_no_template(part, differs)
            if imports.seat is not None and not reason and part not in self._coming:
                coming[part] = self._keeper.new()
            steps.append(replace(step, template=coming[part].address) if part in coming else step)
        task = self._receiving[channel] = asyncio.ensure_future(self._receive(coming, channel))
        self._coming.update(dict.fromkeys(coming, task))
        return template, steps, reason

    def close_unless_taken(self, channel: AnyChannel) -> None:
        if channel not in self._receiving:
            channel.close()

    async def _find(self, imports: Imports) -> tuple[Template | None, str]:
        """A template with these imports, or else None and the reason why the last one does not fit."""
        while task := self._coming.get(imports):
            await asyncio.shield(task)
        # The most recently used come last.
        self._templates[imports] = variants = self._templates.pop(imports, [])
        differs = ""
        for template in list(variants):
            imported = template.ready.imported
            if not template.alive or imports.steps in self._unfit or imported.changed_file():
                variants.remove(template)
                self._keeper.discard(template)
            elif changed := imported.changed_variables(imports.env, imports.ignored):
                place = imported.places.get(changed[0])
                differs = f"reads {changed[0]}{f' at {place}' if place else ''}, which keeps changing"
            else:
                return template, ""
        return None, differs

    def _why_no_template(self, imports: Imports, differs: str) -> str:
        subject = f"the import of {', '.join(imports.steps[-1].modules)}"
        if unfit := self._unfit.get(imports.steps):
            return f"{subject} {unfit}; move that into a function or a fixture"
        if len(self._templates.get(imports, ())) >= MOST_VARIANTS:
            return f"{subject} {differs}; if it makes no difference, name it in `ignore_env`"
        return ""

    async def _receive(self, coming: Mapping[Imports, Template], channel: AnyChannel) -> None:
        loop, closed = asyncio.get_running_loop(), asyncio.Event()
        try:
            loop.add_reader(channel, closed.set)
            await closed.wait()
        finally:
            loop.remove_reader(channel)
            channel.close()
            del self._receiving[channel]
            for imports in coming:
                del self._coming[imports]
        for imports, template in coming.items():
            self._keeper.server.drain(template.inbox)
            if template.alive:
                self._templates.setdefault(imports, []).append(template)
                continue
            if template.ready.unfit:
                self._unfit[imports.steps] = template.ready.unfit
            self._keeper.discard(template)
        living = [each for variants in self._templates.values() for each in variants if each.alive]
        for template in living[:-_MOST_TEMPLATES]:
            self._keeper.discard(template)

    def keep_libraries(self) -> set[Template]:
        """Keep and return only the templates of `preload` that have read no file of the project."""
        self._unfit.clear()
        for imports, variants in self._templates.items():
            is_preload = imports.steps[-1].is_preload
            variants[:] = [x for x in variants if is_preload and x.alive and not x.ready.imported.files]
        return {each for variants in self._templates.values() for each in variants}
