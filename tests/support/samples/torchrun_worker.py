"""The worker of `own_torchrun.py`. Its first argument says what to do."""

import atexit
import os
import random
import signal
import sys
import threading
import time

HAD_TORCH = "torch" in sys.modules or "pytest" in sys.modules
if sys.argv[1] == "helper":
    import sets_a_variable  # noqa: F401
if sys.argv[1] == "forked":
    print("once", flush=True)
    if not os.fork():
        __import__("sets_a_variable"), __import__("torch"), os._exit(0)
    os.wait()

import torch  # noqa: E402

RANK = int(os.environ["RANK"])


def say(*words):
    sys.stdout.write(" ".join(map(str, words)) + "\n")


class Finalised:
    def __del__(self):
        os.write(1, b"finalised\n")


def describe():
    say("argv", sys.argv, sys.orig_argv[1:], "folder", os.getcwd(), "had torch", HAD_TORCH)
    say("main", __name__, __file__, __package__, __spec__ and __spec__.name, sorted(globals())[:20])
    say("path", [each for each in sys.path if not os.path.basename(each).startswith("tmp")])
    say("variables", [os.environ.get(name) for name in ("MINE", "OMP_NUM_THREADS", "TORCH_LOGS")])
    say("threads", torch.get_num_threads(), "session", os.getsid(0) == os.getpid(), "prefix", sys.prefix)
    say("streams", sys.stdout, sys.stdout.write_through, sys.stderr, sys.stdin)
    say("signals", signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM))
    print("on stderr", file=sys.stderr)


helper = forked = describe


def echo():
    say(sys.stdin.read().upper())


def late():
    globals()["kept"] = Finalised()
    atexit.register(say, "at exit")
    threading.Timer(0.2, say, ["in a thread"]).start()


def draw():
    say(random.random(), os.urandom(4).hex())


def sleep():
    say(os.getpid(), os.getppid())
    time.sleep(600)  # stuck


def end():
    exec(sys.argv[2])


def fail():
    if RANK == 1:
        raise ValueError("only here")
    time.sleep(600)


def spawned(queue):
    queue.put((__name__, os.environ["RANK"]))


def spawn():
    import multiprocessing

    context = multiprocessing.get_context("spawn")
    queue = context.Queue()
    context.Process(target=spawned, args=(queue,)).start()
    say(queue.get())


if __name__ == "__main__":
    with open(os.environ["STARTS"], "a") as starts, open(f"/proc/{os.getppid()}/cmdline") as parent:
        forked = (
            "disttest.runner.worker.main" in parent.read(),
            "disttest.runner.worker.main" in sys.modules,
        )
        starts.write("/".join("warm" if each else "cold" for each in forked) + "\n")
    globals()[sys.argv[1]]()
