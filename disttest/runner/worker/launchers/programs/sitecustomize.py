"""Lets a Python program that a test starts give its stack, and lifts skips in it as in every worker.

This folder is on such a program's PYTHONPATH. It may be any Python 3, so this imports nothing of disttest,
except with the test's own Python: in a torchrun or its worker, and under `hunt` and `--delay`. It then steps
aside for the user's own module.
"""

import faulthandler
import os
import signal
import sys

LAUNCHERS = {"torchrun", "torch.distributed.run", "torch.distributed.launch"}
LAUNCHERS |= {"accelerate", "accelerate-launch", "accelerate.commands.launch"}


def join_the_test(folder: str) -> None:
    # A worker is the child of a launcher, or was a fork of the slot until it became this interpreter.
    notes = ("launcher-" + str(os.getppid()), "parent-" + str(os.getpid()))
    is_worker = "LOCAL_RANK" in os.environ and any(os.path.lexists(folder + "/" + each) for each in notes)
    target = next((word for word in getattr(sys, "orig_argv", [])[1:] if word not in ("-u", "-m")), "")
    joins = is_worker or os.path.basename(target) in LAUNCHERS
    if (joins or os.path.exists(folder + "/trial")) and os.path.exists(folder + "/launching"):
        with open(folder + "/launching", "rb") as file:
            prefix, home, launching = os.fsdecode(file.read()).split("\0")
        if prefix == sys.prefix:
            sys.path.insert(0, home)
            __import__("disttest")
            del sys.path[0]
            if joins:
                from disttest.runner.worker.launchers import torchrun

                torchrun.join_from_new_interpreter(launching, is_worker)
            else:
                from disttest.runner.worker.delays import meetings

                meetings.begin(folder, None)


if os.environ.get("DISTTEST_MOVED"):
    import json

    __import__("disttest_redirect").install(*json.loads(os.environ["DISTTEST_MOVED"]))
sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
# A worker has its own file. With this one, a template would pass for a process of the test.
is_ours = "from disttest.runner.worker.main import" in " ".join(getattr(sys, "orig_argv", [])[:-1])
if os.path.isdir(os.environ.get("DISTTEST_STACKS", "")) and not is_ours:
    stacks = os.path.join(os.environ["DISTTEST_STACKS"], "stack-" + str(os.getpid()))
    faulthandler.register(signal.SIGRTMIN + 9, os.open(stacks, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))
if os.path.isfile(os.environ.get("DISTTEST_LIFTED", "")):
    lifting: dict = {"__name__": "disttest_lifting"}  # type: ignore[type-arg]
    with open(os.path.normpath(__file__ + "/../../../compat/lifting.py"), "rb") as file:
        exec(compile(file.read(), file.name, "exec"), lifting)
    lifting["install"](os.environ["DISTTEST_LIFTED"])
if os.path.isdir(os.environ.get("DISTTEST_STACKS", "")):
    join_the_test(os.environ["DISTTEST_STACKS"])
if __name__ == "sitecustomize":
    del sys.modules[__name__]
    __import__(__name__)  # If the user has none, `site` expects this ImportError.
