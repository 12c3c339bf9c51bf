"""The table of every name of another package that a worker replaces, and the one way to replace it.

Only `lifting.py` patches by itself, since it runs in interpreters that cannot import disttest.
"""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any

Around = Callable[..., Any]
"""It is called with the original function, and then with that function's arguments."""

_PROCESS = "multiprocessing.process:BaseProcess"
_POOL = "multiprocessing.pool:Pool"
_HARNESS = "torch.testing._internal.common_distributed:"
_C10D = "torch.distributed.distributed_c10d:"
_RPC = "torch.distributed.rpc.api:"


def _each(owners: str, attributes: str) -> str:
    return " ".join(owner + attribute for owner in owners.split() for attribute in attributes.split()) + " "


class Patch(Enum):
    """Each value lists its names, as `module:attribute`, with spaces between them."""

    # To know the ranks of a test, and how each ended.
    PROCESS_START = f"{_PROCESS}.start"
    PROCESS_BOOTSTRAP = f"{_PROCESS}._bootstrap"
    PROCESS_EXIT_CODE = f"{_PROCESS}.exitcode"
    PROCESS_JOIN = f"{_PROCESS}.join {_PROCESS}.is_alive"
    SPAWN_PREPARATION = "multiprocessing.spawn:get_preparation_data"
    KILL = "os:kill"
    POPEN_START = "subprocess:Popen._execute_child"
    POPEN_EXIT = "subprocess:Popen._handle_exitstatus"
    SYSTEM = "os:system"
    KILL_GROUP = "os:killpg"
    EXCEPT_HOOK = "sys:excepthook"
    BREAKPOINT = "sys:breakpointhook"
    FORK = "os:fork os:forkpty"
    # To end a wait that nobody is left to end.
    WAIT_FOR_PIPES = "multiprocessing.connection:wait"
    RECEIVE = "multiprocessing.connection:Connection._recv_bytes"
    LOCK_METHODS = "multiprocessing.synchronize:SemLock.__getattribute__"
    WAIT_FOR_CONDITION = "multiprocessing.synchronize:Condition.wait_for"
    # To have PyTorch's harness tell of every rank.
    HARNESS_JOIN = f"{_HARNESS}MultiProcessTestCase._join_processes"
    HARNESS_TIME_OUT = f"{_HARNESS}MultiProcessTestCase._get_timedout_process_traceback"
    HARNESS_ANSWER = f"{_HARNESS}retrieve_result_from_completion_queue"
    # torch 2.8 misspells the class.
    HARNESS_CALL = " ".join(f"{_HARNESS}MultiProcContin{u}ousTest._callTestMethod" for u in ("u", ""))
    HARNESS_RUN = " ".join(f"{_HARNESS}MultiProcContin{u}ousTest._run_test_given_id" for u in ("u", ""))
    # To start ranks from templates.
    PROCESS_LAUNCH = (
        "multiprocessing.context:SpawnProcess._Popen multiprocessing.context:ForkServerProcess._Popen"
    )
    POOL_TASK = f"{_POOL}.apply_async {_POOL}._map_async {_POOL}.imap {_POOL}.imap_unordered"
    POOL_END = f"{_POOL}.close {_POOL}.terminate"
    EXECUTOR_TASK = "concurrent.futures.process:ProcessPoolExecutor.submit"
    SET_VARIABLE = "os:putenv os:unsetenv"
    # To have a fork of a template pass for its caller's child.
    PARENTS = "psutil:_ppid_map"
    PARENT = "psutil:Process.ppid"
    OWN_PARENT = "os:getppid"
    POPEN_POLL = "subprocess:Popen._internal_poll"
    WAIT_PID = "os:waitpid"
    WAIT_ID = "os:waitid"
    SIGNAL_ENDED_CHILD = "os:kill os:killpg os:getpgid os:pidfd_open"
    # While a template imports, to learn what the import depends on.
    ENVIRONMENT = "os:environ.__class__"
    STAT = "os:stat"
    THREAD_START = "threading:Thread.start"
    TEMPORARY_FOLDER = "tempfile:mkdtemp"
    IMPORT = "builtins:__import__"
    LOAD_MODULE = "importlib._bootstrap:_find_and_load"
    # To let several sessions of pytest end at the same moment.
    DEAD_LINKS = "_pytest.pathlib:cleanup_dead_symlinks"
    # To spare each rank a question to the driver, whose answer is known.
    DEVICE_COUNT = "torch._C:_cuda_getDeviceCount"
    NUMBA_CUDA = "numba.cuda:is_available"
    # Under `hunt` and `--delay`, to see where ranks meet.
    COLLECTIVES = _each(
        f"{_C10D}ProcessGroup. torch._C._distributed_c10d:Backend.",
        """allreduce allreduce_coalesced broadcast reduce gather scatter barrier monitored_barrier
        allgather _allgather_base all_gather_single allgather_coalesced all_gather_single_coalesced
        allgather_into_tensor_coalesced reduce_scatter _reduce_scatter_base reduce_scatter_single
        reduce_scatter_single_coalesced reduce_scatter_tensor_coalesced alltoall alltoall_base
        all_to_all_single send recv recv_anysource""",
    )
    MEETINGS = (
        _each(_C10D, "Work.wait Work.is_completed ProcessGroup.shutdown _unregister_process_group")
        + _each(_C10D, "ProcessGroupGloo.__init__ ProcessGroupNCCL.__init__ _update_default_pg")
        # Not the base class, where a store that is written in Python would take the wrapper for its own.
        + _each(
            _each("torch.distributed:", "TCPStore. FileStore. HashStore. PrefixStore."),
            "set get add wait check compare_set delete_key append multi_get multi_set queue_push queue_pop",
        )
        + _each(
            "torch.distributed:", "TCPStore.__init__ _broadcast_coalesced _verify_params_across_processes"
        )
        + _each("torch.distributed._functional_collectives:", "_maybe_wrap_tensor")
        + _each("torch.distributed._functional_collectives:AsyncCollectiveTensor.", "wait trigger_wait")
        + _each(f"{_RPC}_invoke_rpc_ {_RPC}_invoke_remote_", "builtin python_udf torchscript")
        + _each(_RPC, "_set_and_start_rpc_agent PyRRef.to_here")
        + _each("torch._C._distributed_rpc:TensorPipeAgent.", "__init__ join shutdown")
        + "torch._C:Future.wait torch.distributed.autograd:backward"
    )
    BACKWARD = "torch.autograd:_engine_run_backward"
    RPC_FUNCTION = "torch.distributed.rpc.internal:_run_function"
    STREAMS = _each(
        "torch._C:", "_cuda_setDevice _cuda_setStream _accelerator_setStream _cuda_synchronize"
    ) + _each("torch.cuda:", "_lazy_init Stream.__new__ Stream.__enter__ Stream.__exit__ Stream.wait_event")
    # There too, to tell a race from a test that measures time.
    CLOCKS = _each("time:time time:monotonic time:perf_counter time:clock_gettime", "_ns") + _each(
        "time:", "time monotonic perf_counter clock_gettime"
    )
    TIMER = "signal:setitimer"
    ALARM = "signal:alarm"
    TIMED_WAITS = "threading:Condition.wait threading:Thread.join multiprocessing.synchronize:Condition.wait"


_applied: set[tuple[Patch, str]] = set()
_reserved: dict[Patch, Around | None] = {}


def targets(patch: Patch) -> Iterator[tuple[str, Any, str]]:
    """Each name with its owner and attribute. Names in torch and numba count only once imported."""
    for name in patch.value.split():
        module, _, path = name.partition(":")
        is_optional = module.startswith(("torch", "numba"))
        owner: Any = sys.modules.get(module) if is_optional else importlib.import_module(module)
        *parents, attribute = path.split(".")
        for parent in parents:
            owner = getattr(owner, parent, None)
        if owner is not None and hasattr(owner, attribute):
            yield name, owner, attribute


def apply(patch: Patch, around: Around) -> None:
    """Wrap the functions for good. A second call does nothing, and forks inherit the patch."""
    if patch in _reserved:
        _reserved[patch] = _reserved[patch] or around
        return
    for name, owner, attribute in targets(patch):
        if (patch, name) not in _applied:
            _applied.add((patch, name))
            setattr(owner, attribute, _wrapped(owner, attribute, around))


def reserve(patch: Patch, before: Callable[[], None] = lambda: None) -> None:
    """Wrap the functions now, for an `apply` that comes later. Each call first calls `before`.

    Otherwise a test that has replaced one of them by then would undo our patch along with its own.
    """

    def waiting(original: Any) -> Any:
        @functools.wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            before()
            around = _reserved[patch]
            return around(original, *args, **kwargs) if around else original(*args, **kwargs)

        return replacement

    if patch not in _reserved and all(patch is not each for each, _ in _applied):
        _reserved[patch] = None
        for _, owner, attribute in targets(patch):
            setattr(owner, attribute, _named(waiting(getattr(owner, attribute)), owner))


def put(patch: Patch, replace: Callable[[Any], Any]) -> None:
    """Replace the values for good, where they are no plain functions. `replace` gets the original."""
    for _, owner, attribute in targets(patch):
        setattr(owner, attribute, replace(getattr(owner, attribute)))


@contextlib.contextmanager
def putting(patch: Patch, replace: Callable[[Any], Any]) -> Iterator[None]:
    originals = [(owner, attribute, getattr(owner, attribute)) for _, owner, attribute in targets(patch)]
    replacements = [replace(original) for _, _, original in originals]
    for (owner, attribute, _), replacement in zip(originals, replacements, strict=True):
        setattr(owner, attribute, replacement)
    try:
        yield
    finally:
        for (owner, attribute, original), replacement in zip(originals, replacements, strict=True):
            # If somebody has patched it since, their patch stays.
            if getattr(owner, attribute) is replacement:
                setattr(owner, attribute, original)


@contextlib.contextmanager
def during(patch: Patch, around: Around) -> Iterator[None]:
    """Wrap the functions inside the `with`. A wrapper that is still held afterwards only passes calls on."""
    active = True

    def while_active(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs) if active else original(*args, **kwargs)

    with putting(patch, lambda original: _function(original, while_active)):
        try:
            yield
        finally:
            active = False


def _wrapped(owner: Any, attribute: str, around: Around) -> Any:
    found = vars(owner).get(attribute) or getattr(owner, attribute)
    if isinstance(found, classmethod | staticmethod):
        return type(found)(_function(found.__func__, around))
    if isinstance(found, property):
        return found.getter(_function(found.fget, around))
    return _named(_function(found, around), owner)


def _named(replacement: Any, owner: Any) -> Any:
    if not isinstance(owner, type):  # Pickle finds a function by its module and name.
        replacement.__module__ = owner.__name__
    return replacement


def _function(original: Any, around: Around) -> Any:
    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return around(original, *args, **kwargs)

    return replacement
