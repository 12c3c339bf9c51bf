"""The clock that all our processes share."""

import functools
import time

monotonic = functools.partial(time.clock_gettime, time.CLOCK_MONOTONIC)
"""`time.monotonic`, in a form that neither a test's mock nor freezegun can replace."""
