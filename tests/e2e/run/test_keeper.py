"""The sweep for what a dead slot left, at a moment that no whole run can be made to hit."""

import asyncio
from dataclasses import replace

from disttest.runner.protocol.requests import BeHost, Context, Fork
from disttest.runner.protocol.wire import listen
from disttest.runner.system import processes
from disttest.runner.system.inheritance import Inherited
from disttest.runner.templates.keeper import Keeper
from support.runs import wait_until


def test_a_template_that_has_not_yet_said_its_pid_is_no_stray():
    loop = asyncio.new_event_loop()
    templates = Keeper(loop, Inherited.now())
    try:
        keeper = loop.run_until_complete(templates.template())
        new = templates.new()
        # No task reads the reply, and nobody hears its hello.
        with listen(f"{new.address.folder}/silent") as silent:
            new.fork_from(keeper, Fork(BeHost(), Context(replace(new.address, server=silent.getsockname()))))
            wait_until(lambda: processes.children(keeper.pid))
            assert templates.orphans() == []
            templates.all.remove(new)
            assert templates.orphans() == processes.children(keeper.pid)
    finally:
        templates.close()
        loop.close()
