"""`disttest`, with a clock that runs ahead for a test that has come to rest.

A deadline of a few seconds would pass too early on a busy machine. So a test that is to hang has the limit
`LIMIT`, and each second in which none of its processes does anything counts for more than half of that.
"""

import sys

from disttest.cli.main import main
from disttest.runner.attempt.driver import Driver
from disttest.runner.system import processes

LIMIT = 999
tick = Driver._tick


def hurry(driver):
    state, left = driver.state, driver._slot.leftovers()
    at_rest = left and all(processes.is_asleep(pid) or processes.state(pid) in "TZ" for pid in left)
    if at_rest and state.limits.test == LIMIT:
        state.since -= 0.6 * state.limit
    tick(driver)


if __name__ == "__main__":
    Driver._tick = hurry
    sys.exit(main())
