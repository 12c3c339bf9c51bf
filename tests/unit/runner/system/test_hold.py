"""Signals around a hold cost no result."""

import asyncio
import signal

import pytest

from disttest.runner.system.hold import Hold


@pytest.fixture
def hold():
    before = signal.signal(signal.SIGUSR1, lambda *_: pytest.fail("the signal would have ended the run"))
    yield Hold()
    signal.signal(signal.SIGUSR1, before)


def test_an_early_signal_does_nothing_and_every_ctrl_c_waits_for_the_result(hold):
    interrupts = []

    async def run():
        signal.raise_signal(signal.SIGUSR1)
        assert not hold.puts_off(pytest.fail)
        await asyncio.wait_for(hold.wait({}, lambda _: signal.raise_signal(signal.SIGUSR1)), 60)
        assert all(hold.puts_off(lambda: interrupts.append(1)) for _ in range(2)) and not interrupts
        hold.conclude()
        await asyncio.sleep(0)
        assert interrupts == [1] and not hold.puts_off(pytest.fail)

    asyncio.run(run())
