"""The steps of torch in which ranks meet, or after which work goes to some stream of a GPU."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from datetime import timedelta
from types import CodeType, FrameType
from typing import Any, NamedTuple

from disttest.runner.protocol.delays import Kind
from disttest.runner.worker.compat import calls, cpython, patches, streams
from disttest.runner.worker.compat.patches import Patch

_NAMES = {
    "_cuda_setStream": "set_stream",
    "_accelerator_setStream": "set_stream",
    "_cuda_setDevice": "set_device",
    "_cuda_synchronize": "synchronize",
    "_lazy_init": "cuda.init",
    "__new__": "Stream",
    "__enter__": "Stream.__enter__",
    "__exit__": "Stream.__exit__",
}
_thread = threading.local()


class Step(NamedTuple):
    kind: Kind
    name: str
    limit: float = 0.0
    """Its timeout in seconds, or 0."""
    device: Any = None
    """The GPU of an asynchronous collective."""


TakeStep = Callable[[Step, FrameType, Callable[[], Any]], Any]
"""It gets the step, the frame that takes it, and the function that carries it out."""


def watch(take: TakeStep, on_rpc: Callable[[CodeType], None]) -> None:
    """Wrap the steps now, and those of modules that are imported later, then."""

    def around(describe: Callable[..., Step | None], original: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if sys.modules["torch"].compiler.is_compiling() or hasattr(_thread, "is_ours"):
            return original(*args, **kwargs)
        if (step := describe(original.__name__, args, kwargs)) is None:
            return original(*args, **kwargs)
        return take(step, cpython.caller(2), functools.partial(original, *args, **kwargs))

    def serve(run: Callable[[Any], Any], request: Any) -> Any:
        function = getattr(request, "func", None)
        if hasattr(function, "__code__") and calls.is_own(str(getattr(function, "__module__", None))):
            on_rpc(function.__code__)  # type: ignore[union-attr]
        return run(request)

    def wrap() -> None:
        patches.apply(Patch.COLLECTIVES, functools.partial(around, _collective))
        patches.apply(Patch.MEETINGS, functools.partial(around, _meeting))
        patches.apply(Patch.BACKWARD, functools.partial(around, _backward))
        patches.apply(Patch.STREAMS, functools.partial(around, _stream))
        patches.apply(Patch.RPC_FUNCTION, serve)

    def load(original: Callable[..., Any], *args: Any) -> Any:
        if hasattr(_thread, "is_importing"):
            return original(*args)
        with _flag("is_importing"):
            module = original(*args)
            wrap()
        return module

    with _flag("is_importing"):
        wrap()
        patches.apply(Patch.LOAD_MODULE, load)


@contextlib.contextmanager
def _flag(name: str) -> Iterator[None]:
    setattr(_thread, name, True)
    try:
        yield
    finally:
        delattr(_thread, name)


def _meeting(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step:
    given = (kwargs.get("timeout"), *(each for each in args if isinstance(each, timedelta)))
    limit = min(filter(None, map(calls.seconds_of, given)), default=0.0)
    return Step("meeting", type(args[0]).__name__ if name == "__init__" else name, limit)


def _collective(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step:
    step, tensor = _meeting(name, args, kwargs), args[1:]
    while isinstance(tensor, list | tuple) and tensor:
        tensor = tensor[0]
    # Since torch 2.8, a collective that is not asynchronous runs on the caller's stream.
    is_async = all(getattr(each, "asyncOp", True) for each in (*args, *kwargs.values()))
    if is_async and getattr(tensor, "is_cuda", False) and not streams.is_capturing():
        return step._replace(kind="async", device=tensor.device)  # type: ignore[attr-defined]
    return step


def _backward(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step | None:
    """DDP's collectives start from native code, in the backward pass."""
    distributed = sys.modules["torch"].distributed
    return (
        Step("meeting", "backward") if distributed.is_available() and distributed.is_initialized() else None
    )


def _stream(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step | None:
    is_old = "stream_id" in kwargs if name == "__new__" else name == "_lazy_init" and streams.has_gpu()
    return None if is_old else Step("stream", _NAMES.get(name, name))


def unwatched() -> contextlib.AbstractContextManager[None]:
    """The steps that we take ourselves are not the test's."""
    return _flag("is_ours")
