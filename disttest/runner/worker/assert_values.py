"""The values of a failed `assert` in a rank, where pytest has not rewritten it.

They are read from its frame, and no code of the project or a library runs for that: a call or a property
may be a collective, and so may a `repr`. The error itself stays as it is, since the test may look at it.
"""

import ast
import enum
import inspect
import linecache
import opcode
import sys
from itertools import islice
from types import FrameType, MemberDescriptorType, TracebackType
from typing import Any

_MOST_ITEMS = 8
_LONGEST = 120
_SCALARS = (type(None), bool, int, float, complex, range)
_OF_TENSORS = ("shape", "ndim", "dtype", "device")
_BRACKETS: dict[type, str] = {list: "[{}]", tuple: "({})", set: "{{{}}}", dict: "{{{}}}"}


class _Unknown(Exception):
    """Only running code could tell."""


def failed_assert(error: BaseException) -> str:
    """Such as `assert 3 == 4`. Empty unless an `assert` statement has raised the error."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    if type(error) is not AssertionError or trace is None or "@pytest_ar" in trace.tb_frame.f_globals:
        return ""
    try:
        return _explain(trace)
    except Exception:  # The source may be gone or edited, or the test may have mocked what reads it.
        return ""


def _explain(trace: TracebackType) -> str:
    frame, code = trace.tb_frame, trace.tb_frame.f_code
    if opcode.opname[code.co_code[trace.tb_lasti]] != "RAISE_VARARGS":
        return ""
    lines, line = linecache.getlines(code.co_filename, frame.f_globals), trace.tb_lineno
    # Parse only the function, since the peers may fail too and have this rank ended before it reports.
    if code.co_name != "<module>":
        lines, line = inspect.getblock(lines[code.co_firstlineno - 1 :]), line - code.co_firstlineno + 1
        if lines[0][0] in " \t":
            lines, line = ["if 1:\n", *lines], line + 1
    tree = ast.parse("".join(lines))
    around = [x for x in ast.walk(tree) if isinstance(x, ast.stmt) and x.lineno <= line <= x.end_lineno]  # type: ignore[operator]
    (test,) = (each.test for each in around if isinstance(each, ast.Assert))
    # What a `finally` or an `except` names may have changed since. A comprehension's variables are gone.
    later = [x for each in around if isinstance(each, ast.Try) for x in (*each.handlers, *each.finalbody)]
    unknown = {node.id for each in later for node in ast.walk(each) if isinstance(node, ast.Name)}
    for node in ast.walk(test):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            unknown.add(node.id)
        elif isinstance(node, ast.arg):
            unknown.add(node.arg)
    values = _Values(frame, unknown)
    text = f"assert {ast.unparse(values.visit(test))}"
    return f"{text}, where {', '.join(values.where)}" if values.where else text


class _Values(ast.NodeTransformer):
    """Puts values in the place of names. Those within a call, which may have changed them, are listed."""

    def __init__(self, frame: FrameType, unknown: set[str]) -> None:
        self.where: dict[str, None] = {}
        self._frame, self._unknown, self._depth = frame, unknown, 0

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            try:
                shown = _show(self._read(node))
            except _Unknown:
                return node if self._is_item_of_dict(node) else self._list_within(node)
            shown = shown if len(shown) <= _LONGEST else shown[: _LONGEST - 3] + "..."
            if not self._depth:
                return ast.Name(shown)
            self.where[f"{ast.unparse(node)} = {shown}"] = None
            return node
        return self._list_within(node) if isinstance(node, ast.Call) else self.generic_visit(node)

    def _is_item_of_dict(self, node: ast.AST) -> bool:
        """The other items may be secrets, and the `assert` does not name them."""
        try:
            return isinstance(node, ast.Subscript) and type(self._read(node.value)) is dict
        except _Unknown:
            return False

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
                code = self._frame.f_code
                is_local = name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
                if name in (space := self._frame.f_locals if is_local else self._frame.f_globals):
                    return space[name]
            case ast.Attribute(owner, name):
                return _attribute(self._read(owner), name)
            case ast.Subscript(owner, index):
                items, key = self._read(owner), self._read(index)
                if type(items) is dict and type(key) in (int, str) and key in items:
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


def _show(value: Any, depth: int = 0) -> str:
    kind = type(value)
    if kind in _SCALARS or kind in map(_of_torch, ("Size", "dtype", "device")):
        return repr(value)
    if kind in (str, bytes):
        return repr(value[:_LONGEST])
    if issubclass(kind, enum.Enum):
        return f"{kind.__name__}.{value.name}"
    if _is_tensor(value):
        # To read a GPU's memory is to wait for the GPU, which may hang.
        if value.is_cpu and value.numel() <= _MOST_ITEMS and value.layout is _of_torch("strided"):
            return f"tensor({value.tolist()})"
        return f"<tensor of shape {list(value.shape)} on {value.device}>"
    if kind.__module__ == "numpy" and "dtype" in dir(kind) and not value.dtype.hasobject:
        return " ".join(repr(value).split())
    if kind in _BRACKETS and depth < 3:
        entries = islice(value.items() if kind is dict else zip(value), _MOST_ITEMS)
        items = [": ".join(_show(each, depth + 1) for each in entry) for entry in entries]
        rest = ", ..." if len(value) > _MOST_ITEMS else "," if kind is tuple and len(value) == 1 else ""
        return _BRACKETS[kind].format(", ".join(items) + rest) if items else repr(value)
    if depth:
        return f"<{kind.__name__}>"
    raise _Unknown
