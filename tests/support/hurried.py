"""`disttest`, with a clock that runs ahead for a test that has come to rest.

A deadline of a few seconds would pass too early on a busy machine. So a test that is to hang has the limit
`LIMIT`, and each second in which none of its processes does anything counts for more than half of that.
"""

import sys

from disttest.cli.main import main
from disttest.runner.attempt.driver import Driver
from disttest.runner.attempt.inputs import Tick
from disttest.runner.system import processes

LIMIT = 999
feed = Driver._feed


def hurry(driver, event):
    state, left = driver.state, driver._slot.leftovers() if isinstance(event, Tick) else ()
    at_rest = left and all(processes.is_asleep(pid) or processes.state(pid) in "TZ" for pid in left)
    if at_rest and state.limits.test == LIMIT:
        state.since -= 0.6 * state.limit
    feed(driver, event)


if __name__ == "__main__":
    Driver._feed = hurry
    sys.exit(main())
