"""The values of a failed `assert` in a rank, where pytest has not rewritten it.

They are read from its frame, and no code of the project or a library runs for that: a call or a property
may be a collective, and so may a `repr`. The error itself stays as it is, since the test may look at it.
By now other code may have run, so a value that it could have changed is not shown.
"""

import ast
import contextlib
import enum
import functools
import inspect
import linecache
import operator
import os
import struct
import sys
from collections.abc import Sequence
from itertools import islice
from types import FrameType, MemberDescriptorType, TracebackType
from typing import Any

from disttest.core.secrets import HIDDEN, secrets_in
from disttest.runner.worker.compat import cpython

_MOST_ITEMS = 8
_LONGEST = 120
_MOST_SEARCHED = 10_000
"""In how many items we look for the difference between two values that begin alike."""
_SCALARS = (type(None), bool, int, float, complex, range)
_OF_TENSORS = ("shape", "ndim", "dtype", "device")
_BRACKETS: dict[type, str] = {list: "[{}]", tuple: "({})", set: "{{{}}}", dict: "{{{}}}"}
_LAUNCHERS = ("torch", "multiprocessing", "runpy", "disttest")
"""Their clean-up leaves a test's values alone."""
_COMPARISONS: dict[type, Any] = {ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt}
_COMPARISONS |= {ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_COMPARISONS |= {ast.In: lambda a, b: a in b, ast.NotIn: lambda a, b: a not in b}


class _Unknown(Exception):
    """Only running code could tell."""


def failed_assert(error: BaseException) -> str:
    """Such as `assert 3 == 4`. Empty unless an `assert` statement has raised the error."""
    traces, trace = list[TracebackType](), error.__traceback__
    while trace:
        traces, trace = [*traces, trace], trace.tb_next
    if type(error) is not AssertionError or not traces or "@pytest_ar" in traces[-1].tb_frame.f_globals:
        return ""
    try:
        return _explain(traces[-1], traces[:-1])
    except Exception:  # The source may be gone or edited, or the test may have mocked what reads it.
        return ""


def _explain(trace: TracebackType, callers: list[TracebackType]) -> str:
    frame, code = trace.tb_frame, trace.tb_frame.f_code
    if not cpython.is_at_raise(trace):
        return ""
    lines, line = linecache.getlines(code.co_filename, frame.f_globals), trace.tb_lineno
    # Parse only the function, since the peers may fail too and have this rank ended before it reports.
    if code.co_name != "<module>":
        lines, line = inspect.getblock(lines[code.co_firstlineno - 1 :]), line - code.co_firstlineno + 1
        if lines[0][0] in " \t":
            lines, line = ["if 1:\n", *lines], line + 1
    tree = ast.parse("".join(lines))
    around = [x for x in ast.walk(tree) if isinstance(x, ast.stmt) and x.lineno <= line <= x.end_lineno]  # type: ignore[operator]
    (statement,) = (each for each in around if isinstance(each, ast.Assert))
    test, guards = statement.test, [x for x in around if hasattr(x, "items") or hasattr(x, "handlers")]
    later = [x for each in guards for name in ("handlers", "finalbody") for x in getattr(each, name, ())]
    # Any other line has run only if the error was caught, and raised again after the function went on.
    on_way_out = {n for x in (statement, *later) for n in range(x.lineno, (x.end_lineno or 0) + 1)}
    on_way_out |= {n for x in guards for n in range(x.lineno, x.body[0].lineno)}  # type: ignore[attr-defined]
    reached = frame.f_lineno, *(each.tb_lineno for each in callers if each.tb_frame is frame)
    if not on_way_out.issuperset(each + line - trace.tb_lineno for each in reached):
        return ""
    # What a `finally` or an `except` names may have changed since. A comprehension's variables are gone.
    unknown = {node.id for each in later for node in ast.walk(each) if isinstance(node, ast.Name)}
    for node in ast.walk(test):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            unknown.add(node.id)
        elif isinstance(node, ast.arg):
            unknown.add(node.arg)
    # The message is made after the test has failed.
    has_run_on = statement.msg and any(isinstance(node, ast.Call) for node in ast.walk(statement.msg))
    shared = {name for node in ast.walk(tree) if isinstance(node, ast.Nonlocal) for name in node.names}
    cleaned_up = bool(guards or has_run_on) or any(map(_cleans_up, callers))
    values = _Values(frame, test, unknown, shared, cleaned_up=cleaned_up)
    text = ast.unparse(values.visit(test))
    if _is_evidently_true(text):
        return ""
    return f"assert {text}, where {', '.join(values.where)}" if values.where else f"assert {text}"


def _cleans_up(caller: TracebackType) -> bool:
    """Whether the error may have passed a `with`, `except` or `finally` of that caller."""
    package = caller.tb_frame.f_globals.get("__name__", "").partition(".")[0]
    return package not in _LAUNCHERS and cpython.may_have_run_on(caller)


def _is_evidently_true(text: str) -> bool:
    """Then a value has changed after all, as by another thread."""
    with contextlib.suppress(SyntaxError, ValueError, TypeError, KeyError):
        match ast.parse(text, mode="eval").body:
            case ast.Compare(left, [kind], [right]):
                return bool(_COMPARISONS[type(kind)](ast.literal_eval(left), ast.literal_eval(right)))
    return False


class _Values(ast.NodeTransformer):
    """Puts values in the place of names. Those within a call, which may have changed them, are listed."""

    def __init__(
        self, frame: FrameType, test: ast.expr, unknown: set[str], shared: set[str], *, cleaned_up: bool
    ) -> None:
        """`shared` has the variables that an inner function may assign."""
        self.where: dict[str, None] = {}
        self._frame, self._unknown, self._cleaned_up, self._depth = frame, unknown, cleaned_up, 0
        self._locals = {*frame.f_code.co_varnames, *frame.f_code.co_cellvars, *frame.f_code.co_freevars}
        self._own = self._locals - shared - {*frame.f_code.co_freevars}
        calls = ((x.lineno, x.col_offset) for x in ast.walk(test) if isinstance(x, ast.Call))
        self._last_call = max(calls, default=(0, 0))
        self._compared: set[ast.AST] = set()
        self._secrets = secrets_in()

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Name() | ast.Attribute() | ast.Subscript():
                try:
                    value = self._unchanged(node)
                    shown = _shortened(value, self._secrets, is_compared=node in self._compared)
                except _Unknown:
                    return self._list_within(node)
                if self._depth:
                    self.where[f"{ast.unparse(node)} = {shown}"] = None
                    return node
                is_negative = type(value) in (int, float) and shown[0] == "-"  # It may need brackets.
                return ast.UnaryOp(ast.USub(), ast.Name(shown[1:])) if is_negative else ast.Name(shown)
            case ast.Call():
                return self._list_within(node)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as kind], [right]):
                self._compared |= {left, right}
                with contextlib.suppress(_Unknown):
                    if isinstance(kind, ast.Eq) and not self._depth:
                        first, second = _difference(self._secrets, *map(self._unchanged, (left, right)))
                        return ast.Compare(ast.Name(first), [kind], [ast.Name(second)])
        return self.generic_visit(node)

    def _unchanged(self, node: ast.expr) -> Any:
        """Its value, unless a clean-up or a later call in the `assert` may have put another there."""
        value = self._read(node)
        if isinstance(node, ast.Constant):
            return value
        is_local = isinstance(node, ast.Name) and node.id in self._own
        if self._cleaned_up and not (is_local and _is_immutable(value)):
            raise _Unknown
        if not is_local and (node.lineno, node.col_offset) < self._last_call:
            raise _Unknown
        return value

    def _list_within(self, node: ast.AST) -> ast.AST:
        self._depth += 1
        self.generic_visit(node)
        self._depth -= 1
        return node

    def _read(self, node: ast.AST) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
                return -number
            case ast.Name(name) if name not in self._unknown:
                if name in (space := self._frame.f_locals if name in self._locals else self._frame.f_globals):
                    return space[name]
            case ast.Attribute(owner, name):
                return _attribute(self._read(owner), name)
            case ast.Subscript(owner, index):
                items, key = self._read(owner), self._read(index)
                if (
                    type(items) is dict
                    and type(key) in (int, str)
                    and key in items
                    and not _is_environment(items)
                ):
                    return items[key]
                is_sequence = type(items) in (list, tuple, _of_torch("Size"))
                if is_sequence and type(key) is int and -len(items) <= key < len(items):
                    return items[key]
        raise _Unknown


def _of_torch(name: str) -> Any:
    return getattr(sys.modules.get("torch"), name, None)


def _is_tensor(value: object) -> bool:
    """Not for a subclass such as DTensor, which has its own code for everything."""
    return type(value) in (_of_torch("Tensor"), getattr(_of_torch("nn"), "Parameter", None))


def _attribute(owner: Any, name: str) -> Any:
    if _is_tensor(owner) and name in _OF_TENSORS:
        return getattr(owner, name)
    found = inspect.getattr_static(owner, name, _Unknown)
    if type(found) is MemberDescriptorType and not issubclass(type(owner), type):
        return found.__get__(owner)
    is_computed = inspect.isfunction(type(owner).__getattribute__) or hasattr(type(found), "__get__")
    if found is _Unknown or is_computed:
        raise _Unknown
    return found


def _is_immutable(value: Any) -> bool:
    if (kind := type(value)) is tuple:
        return all(map(_is_immutable, value))
    return _is_scalar(value) or kind in (str, bytes) or issubclass(kind, enum.Enum)


def _is_scalar(value: object) -> bool:
    return type(value) in (*_SCALARS, *map(_of_torch, ("Size", "dtype", "device")))


def _is_environment(items: dict[Any, Any]) -> bool:
    """Whether it holds a variable of the environment, and so may hold its secrets."""
    return any(type(x) is str and type(y) is str and os.environ.get(x) == y for x, y in items.items())


def _shortened(value: Any, secrets: list[str], *, is_compared: bool) -> str:
    shown = _show(value, secrets, _MOST_ITEMS, is_compared)
    return shown if len(shown) <= _LONGEST or _is_tensor(value) else shown[: _LONGEST - 3] + "..."


def _difference(secrets: list[str], *pair: Any) -> list[str]:
    """Two values that look alike when shortened, around the place where they first differ."""
    if len({_shortened(each, secrets, is_compared=True) for each in pair}) > 1:
        raise _Unknown
    first, second = (_show(each, secrets, _MOST_SEARCHED, True) for each in pair)
    if first == second:
        raise _Unknown
    same, context = len(os.path.commonprefix([first, second])), _LONGEST // 6  # noqa: RUF071
    start, end = max(0, same - context), same + context
    return ["..." * bool(start) + text[start:end] + "..." * (len(text) > end) for text in (first, second)]


def _as_float32(value: Any) -> Any:
    """Each number with the fewest digits that still tell it from other float32s."""
    if type(value) is list:
        return list(map(_as_float32, value))
    for digits in range(1, 10):
        with contextlib.suppress(OverflowError):
            if struct.pack("f", short := float(f"{value:.{digits}g}")) == struct.pack("f", value):
                return short
    return value


def _has_its_storage(tensor: Any) -> bool:
    """FSDP frees a storage under its tensors, and to read one of them then is to crash."""
    size, storage = tensor.element_size(), tensor.untyped_storage()
    strides = [each * size for each in tensor.stride()]
    end = _last(tensor.storage_offset() * size, tensor.shape, strides) + size
    return not tensor.numel() or (
        end <= storage.nbytes() and _can_read(tensor.data_ptr(), tensor.shape, strides)
    )


def _last(first: int, shape: Sequence[int], strides: Sequence[int]) -> int:
    return first + sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))


def _can_read(address: int, shape: Sequence[int], strides: Sequence[int]) -> bool:
    """An array may outlive the shared memory or the mapped file that it lies in."""
    with contextlib.suppress(OSError), open("/proc/self/mem", "rb", buffering=0) as memory:
        return all(os.pread(memory.fileno(), 1, each) for each in (address, _last(address, shape, strides)))
    return False


def _show(value: Any, secrets: list[str], most: int, is_compared: bool, depth: int = 0) -> str:
    """A dict's values may be secrets, so they show only if the `assert` compares them."""
    kind = type(value)
    if _is_scalar(value):
        return repr(value)
    if kind in (str, bytes):
        for secret in secrets:
            value = value.replace(*((secret, HIDDEN) if kind is str else map(os.fsencode, (secret, HIDDEN))))
        return repr(value[: most * _LONGEST])
    if issubclass(kind, enum.Enum):
        return f"{kind.__name__}.{value.name}" if value.name else f"{kind.__name__}({value.value})"
    if _is_tensor(value):
        # To read a GPU's memory is to wait for the GPU, which may hang.
        is_small = value.is_cpu and value.numel() <= _MOST_ITEMS and value.layout is _of_torch("strided")
        if is_small and _has_its_storage(value):
            is_short = value.is_floating_point() and value.element_size() <= 4
            return f"tensor({_as_float32(value.tolist()) if is_short else value.tolist()})"
        return f"<tensor of shape {list(value.shape)} on {value.device}>"
    if kind.__module__ == "numpy" and "dtype" in dir(kind) and not value.dtype.hasobject:
        if value.size and value.ndim and not _can_read(value.ctypes.data, value.shape, value.strides):
            return f"<array of shape {list(value.shape)}>"
        return " ".join(repr(value).split())
    if kind in _BRACKETS and depth < 3:
        show = functools.partial(_show, secrets=secrets, most=most, is_compared=is_compared, depth=depth + 1)
        items = list(map(show, islice(value, most)))
        if kind is dict:
            is_shown = is_compared and not _is_environment(value)
            items = [
                f"{x}: {show(y) if is_shown else '...'}" for x, y in zip(items, value.values(), strict=False)
            ]
        rest = ", ..." if len(value) > most else "," if kind is tuple and len(value) == 1 else ""
        return _BRACKETS[kind].format(", ".join(items) + rest) if items else repr(value)
    if depth:
        return f"<{kind.__name__}>"
    raise _Unknown
