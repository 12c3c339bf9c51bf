"""Lets a Python program that a test starts give its stack, and lifts skips in it as in every worker.

This folder is on such a program's PYTHONPATH. It may be any Python 3, so this imports nothing of disttest.
It then steps aside for the user's own module.
"""

import faulthandler
import os
import signal
import sys

sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
if os.path.isdir(os.environ.get("DISTTEST_STACKS", "")):
    stacks = os.path.join(os.environ["DISTTEST_STACKS"], "stack-" + str(os.getpid()))
    faulthandler.register(signal.SIGRTMIN + 9, os.open(stacks, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))
if os.path.isdir(os.environ.get("DISTTEST_LIFTED", "")):
    with open(os.path.join(os.environ["DISTTEST_LIFTED"], "lifting.py"), "rb") as file:
        exec(compile(file.read(), file.name, "exec"), {"__name__": "disttest_lifting"})
if __name__ == "sitecustomize":
    del sys.modules[__name__]
    __import__(__name__)  # Where there is none, `site` expects this very error.
