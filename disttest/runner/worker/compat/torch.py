"""The private parts of torch. Where a verdict depends on one that is missing, `missing_hooks` says so."""

import contextlib
import ctypes
import importlib
import os
import re
import sys
import threading
import unittest
import weakref
from collections.abc import Callable
from typing import Any

from disttest.runner.worker.compat import hidden, patches
from disttest.runner.worker.compat.patches import Patch

HARNESS_PACKAGE = "torch.testing._internal."
HARNESS = "torch.testing._internal.common_distributed"
_COMMON_UTILS = "torch.testing._internal.common_utils"


def _version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", getattr(sys.modules.get("torch"), "__version__", ""))[:2]))


def store_thread_name() -> str | None:
    """How the thread of a `TCPStore` server is named. None where it has no name."""
    return None if (2, 0) <= _version() < (2, 5) else "pt_tcpstore"


def store_options() -> dict[str, bool]:
    """Options for a `TCPStore` on a bound socket, which its libuv server takes only since torch 2.8."""
    return {"use_libuv": False} if _version() < (2, 8) else {}


def end_gloo_without_the_gil(group: Any) -> None:
    """Before 2.8, a group's destructor holds the GIL and waits for gloo's threads, which may need it.

    The backend's own destructor lets go of the GIL, so we keep the backend until the group is gone.
    """
    if _version() < (2, 8):
        import torch

        with contextlib.suppress(RuntimeError):  # The group has no backend for the CPU.
            weakref.finalize(group, id, group._get_backend(torch.device("cpu")))


def import_compiler() -> None:
    """Import torch's compiler, which optimisers, DDP and the harness would import in every rank."""
    with contextlib.suppress(Exception):
        import torch._dynamo
        import torch.distributed.launcher  # noqa: F401


def renew_thread_pool() -> None:
    """Rebuild torch's thread pool in a fork whose parent has called `set_num_threads`.

    torch leaves this to the next new thread, and takes no lock. autograd starts a thread for each GPU at
    once, and they abort. So one thread goes first.
    """
    with contextlib.suppress(AttributeError, RuntimeError):
        first = threading.Thread(target=hidden.find("torch").get_num_threads, name="disttest")
        first.start()
        first.join()


def use_one_thread() -> None:
    """Do what `OMP_NUM_THREADS=1` would have done at the import of torch and numpy."""
    if torch := hidden.find("torch"):
        torch.set_num_threads(1)
        os.register_at_fork(after_in_child=renew_thread_pool)  # For the forks that a test makes.
    if hidden.find("numpy") and "OPENBLAS_NUM_THREADS" not in os.environ:
        with os.fdopen(os.open("/proc/self/maps", os.O_RDONLY)) as file:
            libraries = {line.split(maxsplit=5)[-1].strip() for line in file if "openblas" in line}
        for library in libraries:
            # Set the variable itself, since `openblas_set_num_threads` would first start a thread for each
            # core.
            with contextlib.suppress(OSError, ValueError):
                ctypes.c_int.in_dll(ctypes.CDLL(library), "blas_cpu_number").value = 1


def import_device_types() -> None:
    """Import `common_device_type`, on which the `setUp` of each of PyTorch's tests spends up to a second.

    Where the import would start the GPU's driver, which no fork survives, only what it imports in turn is
    imported here. Each test then starts the driver, as it does under pytest.
    """
    if (utils := sys.modules.get(_COMMON_UTILS)) is None:
        return
    with contextlib.suppress(Exception), contextlib.ExitStack() as patched:
        import torch._inductor.utils
        import torch.testing._internal.common_dtype

        numba = importlib.import_module("numba.cuda") if utils.TEST_NUMBA else None
        if utils.TEST_CUDA or torch.version.hip or getattr(torch.version, "xpu", None):
            return
        if torch.version.cuda:
            # Under pytest the harness's import has asked the driver, and torch keeps its answer for good.
            # Asking it in every fork would take turns at its lock, even with all GPUs hidden.
            patches.put(Patch.DEVICE_COUNT, lambda _: lambda: 0)
            if numba:
                patched.enter_context(patches.putting(Patch.NUMBA_CUDA, lambda _: lambda: False))
        import torch.testing._internal.common_device_type


def import_launcher() -> None:
    """Import what torchrun imports first. If that fails, torchrun will meet the error and report it."""
    with contextlib.suppress(Exception):
        import torch.distributed.launcher  # noqa: F401


def _harness(name: str) -> Any:
    return getattr(sys.modules.get(HARNESS), name, None)


def _continuous() -> Any:
    """The class `MultiProcContinuousTest`, which torch 2.8 misspells. None where it starts no ranks."""
    base = _harness("MultiProcContinuousTest") or _harness("MultiProcContinousTest")
    return base if hasattr(base, "setUpClass") and not hasattr(base, "run_rank") else None


def _derives(cls: object, base: Any) -> bool:
    return base is not None and isinstance(cls, type) and issubclass(cls, base)


def shares_ranks(cls: object) -> bool:
    return _derives(cls, _continuous())


def missing_hooks(cls: object) -> list[str]:
    """The methods that we watch in this test's harness, and that this torch lacks."""
    needed = (
        (_harness("MultiProcessTestCase"), ("_join_processes",)),
        (_continuous(), ("_worker_loop", "_run_test_given_id")),
    )
    return [
        f"{base.__name__}.{name}"
        for base, names in needed
        if _derives(cls, base)
        for name in names
        if name not in vars(base)
    ]


def serves_a_class(target: object) -> bool:
    """Whether a process with this target is a rank that runs all the tests of its class."""
    return (
        shares_ranks(getattr(target, "__self__", None)) and getattr(target, "__name__", "") == "_worker_loop"
    )


def spawned_rank(target: object, args: tuple[Any, ...]) -> int | None:
    """The rank of a process started by `torch.multiprocessing.spawn`."""
    is_spawn = getattr(target, "__module__", "") == "torch.multiprocessing.spawn"
    return args[1] if is_spawn and len(args) > 1 and isinstance(args[1], int) else None


def skip_message(exit_code: object) -> str | None:
    """The skip that PyTorch's harness means by a rank's exit code."""
    skips = (_harness("TEST_SKIPS") or {}).values()
    return next((skip.message for skip in skips if skip.exit_code == exit_code), None)


def watch_harness(on_join: Callable[[list[Any], bool], None], on_timeout: Callable[[], None]) -> None:
    """In the test's process: call `on_join` with the ranks, and with whether each must end cleanly."""
    case = _harness("MultiProcessTestCase")

    def join(original: Callable[..., Any], self: Any, fn: Any) -> Any:
        __tracebackhide__ = True
        excused = (
            *getattr(self, "skip_return_code_checks", ()),
            *getattr(self, "special_return_code_checks", ()),
        )
        own_check = getattr(type(self), "_check_return_codes", None) is not getattr(
            case, "_check_return_codes", None
        )
        on_join(list(getattr(self, "processes", ())), fn not in excused and not own_check)
        return original(self, fn)

    def timed_out(original: Callable[..., Any], self: Any) -> Any:
        on_timeout()
        return original(self)

    def retrieve(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if isinstance(result, RuntimeError) and str(result).startswith("Process timed out"):
            on_timeout()
        return result

    patches.apply(Patch.HARNESS_JOIN, join)
    patches.apply(Patch.HARNESS_TIME_OUT, timed_out)
    patches.apply(Patch.HARNESS_ANSWER, retrieve)
    if _continuous():
        patches.apply(Patch.HARNESS_CALL, _wait_for_every_rank)


class _Answers:
    """A rank's queue of answers, which knows whether the one for this test has been read."""

    def __init__(self, queue: Any) -> None:
        self.queue, self.read = queue, False

    def get(self, *args: Any, **kwargs: Any) -> Any:
        answer = self.queue.get(*args, **kwargs)
        self.read = True
        return answer

    def __getattr__(self, name: str) -> Any:
        return getattr(self.queue, name)


def _wait_for_every_rank(call: Callable[..., None], case: Any, method: Callable[[], None]) -> None:
    """Read every rank's answer. Up to torch 2.11 a skip leaves the others' answers to the next test."""
    __tracebackhide__ = True
    case.completion_queues = answers = [_Answers(queue) for queue in getattr(case, "completion_queues", ())]
    try:
        call(case, method)
    except (unittest.SkipTest, SystemExit) as error:
        reason = skip_message(error.code) if isinstance(error, SystemExit) else str(error)
        if reason is None or not any(each.read for each in answers):
            raise
        for each in answers:
            if not each.read:
                each.get()
        type(case).poison_pill = False  # torch 2.8 takes a skip for a failure.
        raise unittest.SkipTest(reason) from None
    finally:
        del case.completion_queues


def watch_class_rank(on_end: Callable[[BaseException | None], None]) -> None:
    """In a rank that serves a class: call `on_end` after each test, with what it raised."""

    def run(original: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        try:
            original(*args, **kwargs)
        except BaseException as error:
            on_end(error)
            if isinstance(error, unittest.SkipTest) and (
                generic := (_harness("TEST_SKIPS") or {}).get("generic")
            ):
                # The one form of skip that this harness does not count as an error.
                sys.exit(generic.exit_code)
            raise
        on_end(None)

    patches.apply(Patch.HARNESS_RUN, run)


def class_without_ranks(cls: Any) -> bool:
    return shares_ranks(cls) and getattr(cls, "processes", None) == []


def has_rpc() -> bool:
    is_set = getattr(sys.modules.get("torch.distributed.rpc"), "_is_current_rpc_agent_set", None)
    return bool(is_set and is_set())


def has_process_group() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


def devices_with_context() -> tuple[int, ...]:
    torch = sys.modules.get("torch")
    with contextlib.suppress(Exception):
        if torch and torch.cuda.is_initialized():
            return tuple(filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())))
    return ()


def sees_contexts() -> bool:
    """Whether `devices_with_context` would know of any that torch has opened."""
    torch = sys.modules.get("torch")
    return torch is None or any(
        getattr(getattr(torch, "version", None), name, None) for name in ("cuda", "hip")
    )
