"""The sweep for what a dead slot left, at a moment that no whole run can be made to hit."""

import asyncio
from dataclasses import replace

from disttest.protocol.requests import Context, Fork, HostSlot
from disttest.protocol.wire import listen
from disttest.runner.observer import Observer
from disttest.runner.templates.cache import Templates
from disttest.system import processes
from support.runs import wait_until


def test_a_template_that_has_not_yet_said_its_pid_is_no_stray():
    loop = asyncio.new_event_loop()
    templates = Templates(loop, Observer(), [], "1", 1024)
    try:
        keeper = loop.run_until_complete(templates.keeper())
        new = templates.new()
        # No task reads the reply, and nobody hears its hello.
        with listen(f"{new.address.folder}/silent") as silent:
            new.fork_from(
                keeper, Fork(HostSlot(False), Context(replace(new.address, hub=silent.getsockname())))
            )
            wait_until(lambda: processes.children(keeper.pid))
            assert templates.strays() == []
            templates.all.remove(new)
            assert templates.strays() == processes.children(keeper.pid)
    finally:
        templates.close()
        loop.close()
