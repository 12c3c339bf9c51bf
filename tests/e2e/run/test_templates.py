"""The sweep for what a dead slot left, at a moment that no whole run can be made to hit."""

import asyncio

from disttest.runner.observer import Observer
from disttest.runner.templates import Templates
from disttest.system import processes
from disttest.worker.wire import listen
from support.runs import wait_until


def test_a_template_that_has_not_yet_said_its_pid_is_no_stray():
    loop = asyncio.new_event_loop()
    templates = Templates(loop, Observer())
    try:
        keeper = loop.run_until_complete(templates.keeper())
        new = templates.new()
        # No task reads the reply, and nobody hears its hello.
        new.context = lambda: {"hub": silent.getsockname(), "owner": 0, "folder": new.folder}
        with listen(f"{new.folder}/silent") as silent:
            new.fork_from(keeper, {"task": "slot", "warm": False})
            wait_until(lambda: processes.children(keeper.pid))
            assert templates.strays() == []
            templates.all.remove(new)
            assert templates.strays() == processes.children(keeper.pid)
    finally:
        templates.close()
        loop.close()
