"""What the Python condition of a skip comes to on a machine: true, false, or not to be told.

`Resolver` turns a condition into a term: a small expression of constants, of the names that `flags_of` gives
values to, and of unknowns. Nothing is ever executed. A condition in YAML stays a `Condition` inside a term.
"""

import ast
import operator
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import count
from typing import Any

from disttest.core.config.conditions import Condition, release
from disttest.hardware.machine import Machine
from disttest.skips.source.modules import Function, Module, Modules

Flags = Mapping[str, Any]
"""A flag that is missing is unknown. `facts` has the machine's own facts."""

MODES = {
    **{name: f"PYTORCH_{name}" for name in ("TEST_WITH_ASAN", "TEST_WITH_DEV_DBG_ASAN", "TEST_WITH_TSAN")},
    **{name: f"PYTORCH_{name}" for name in ("TEST_WITH_UBSAN", "TEST_WITH_SLOW", "TEST_WITH_CROSSREF")},
    "TEST_WITH_TORCHDYNAMO": "PYTORCH_TEST_WITH_DYNAMO",
    "TEST_WITH_TORCHINDUCTOR": "PYTORCH_TEST_WITH_INDUCTOR",
    "IS_FBCODE": "PYTORCH_TEST_FBCODE",
    "IS_SANDCASTLE": "SANDCASTLE",
}
"""The flags that an environment variable switches on, each with that variable."""
_SYSTEMS = {"IS_LINUX": "linux", "IS_WINDOWS": "win32", "IS_MACOS": "darwin"}


class Undecided(Exception):
    """The facts do not give a condition's value."""


class _SomeVersion:
    """Stands for a version that is known only to exist: it is true and not None, and cannot be compared."""

    def __eq__(self, other: object) -> bool:
        if other is None:
            return False
        raise Undecided


@cache
def flags_on(machine: Machine, env: tuple[tuple[str, str], ...]) -> Flags:
    """Under a suite's `env`. This shell's variables say nothing about a machine that is only assumed."""
    return flags_of(machine.known_facts(), {**({} if machine.assumed else os.environ), **dict(env)})


@cache
def recorded_flags(machine: Machine | None) -> Flags:
    """On the machine of a report, which does not record variables."""
    return flags_of(machine.known_facts() if machine else {}, {})


def flags_of(facts: Mapping[str, Any], env: Mapping[str, str]) -> Flags:
    """From as many facts of a machine as are known."""
    flags: dict[str, Any] = {name: env.get(variable) == "1" for name, variable in MODES.items()}
    flags["TEST_WITH_TORCHDYNAMO"] |= flags["TEST_WITH_TORCHINDUCTOR"]
    flags["facts"] = facts
    if platform := facts.get("platform"):
        is_rocm, is_cuda = platform == "rocm", platform in ("cuda", "rocm")
        flags |= {"TEST_CUDA": is_cuda, "TEST_XPU": platform == "xpu", "TEST_HPU": platform == "hpu"}
        flags["TEST_WITH_ROCM"] = env.get("PYTORCH_TEST_WITH_ROCM", "1" if is_rocm else "") == "1"
        for name, build in (("hip", "rocm"), ("cuda", "cuda")):
            flags[f"torch.version.{name}"] = facts.get(build) or _SomeVersion() if platform == build else None
        if facts.get("gpus") is not None or not is_cuda:
            flags["torch.cuda.device_count()"] = gpus = facts["gpus"] if is_cuda else 0
            flags["TEST_MULTIGPU"] = gpus >= 2
        if facts.get("arch") or not is_rocm:
            flags["arch"] = facts["arch"] if is_rocm else ""
        if facts.get("rocm") or not is_rocm:
            flags["ROCM_VERSION"] = (release(facts["rocm"]) or ())[:2] if is_rocm else (0, 0)
        if facts.get("sm") or not is_cuda:
            flags["sm"] = facts["sm"] if is_cuda else 0
    if system := facts.get("os"):
        flags |= {name: system == value for name, value in _SYSTEMS.items()}
        flags["sys.platform"] = system
        flags["platform.system()"] = "Windows" if system == "win32" else system.title()
        flags |= {} if system == "darwin" else {"TEST_MPS": False}
    if version := release(facts.get("python") or ""):
        flags["sys.version_info"] = (*version, 0)[:3]
    return flags


_ARCH_TEST = "isRocmArchAnyOf"
_ARCHITECTURES = {"MI200_ARCH": ("gfx90a",), "MI300_ARCH": ("gfx942",), "MI350_ARCH": ("gfx950",)}
"""PyTorch's names for groups of ROCm architectures, in case the installed torch is too old to have them."""
_PYTORCH_FLAG = re.compile(
    rf"TEST_WITH_ROCM|TEST_(CUDA|XPU|HPU|MPS|MULTIGPU)|IS_(LINUX|WINDOWS|MACOS)|ROCM_VERSION|{'|'.join(MODES)}"
)
_SPELLINGS = {
    "torch.cuda.is_available()": "TEST_CUDA",
    "torch.xpu.is_available()": "TEST_XPU",
    **{name: name for name in ("torch.cuda.device_count()", "torch.version.hip", "torch.version.cuda")},
    **{name: name for name in ("sys.platform", "sys.version_info", "platform.system()")},
}
"""The expressions that have a flag, each with its name."""
_COMPARE: dict[type, Callable[[Any, Any], Any]] = {
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Is: operator.is_, ast.IsNot: operator.is_not},
    **{ast.In: lambda one, many: one in many, ast.NotIn: lambda one, many: one not in many},
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max, "int": int}
_LACKING = re.compile(r"(^\?|[._])(no|not|missing|lacks)_|unavailable", re.IGNORECASE)
_PLATFORM_WORDS = {"rocm": r"rocm|(?<![a-z])hip", "xpu": "xpu", "hpu": "hpu"}
_MAX_NESTING, _MAX_PARTS = 40, 2000
"""The limits of a term. Names that stand for other conditions can make it grow exponentially."""


class Declared(ast.expr):
    """The `when` of a decorator that a project has declared."""

    when: Condition


def unknown(text: str) -> ast.expr:
    """A term that no machine gives a value to."""
    return ast.Name(f"?{text}")


def local_names(function: Function) -> dict[str, ast.expr]:
    """The names that a function binds. They hide the module's, and their values are unknown."""
    nodes = list(ast.walk(function))
    names = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    return {
        name: unknown(name) for name in (*names, *(node.arg for node in nodes if isinstance(node, ast.arg)))
    }


class Resolver:
    """Makes terms, and follows names to their values for that."""

    def __init__(self, modules: Modules) -> None:
        self._modules = modules

    def term(self, module: Module, node: ast.expr, local: Mapping[str, ast.expr] = {}) -> ast.expr:
        """`local` has the terms of the names that are not the module's own."""
        try:
            return self._term(module, node, local, 0, count())
        except Undecided:
            return unknown(ast.unparse(node))

    def _term(
        self, module: Module, node: ast.expr, local: Mapping[str, ast.expr], depth: int, parts: Iterator[int]
    ) -> ast.expr:
        if depth > _MAX_NESTING or next(parts) > _MAX_PARTS:
            raise Undecided

        def inner(part: ast.expr) -> ast.expr:
            return self._term(module, part, local, depth + 1, parts)

        match node:
            case ast.Constant():
                return ast.Constant(node.value)
            case ast.BoolOp(kind, values):
                return ast.BoolOp(kind, [*map(inner, values)])
            case ast.UnaryOp(ast.Not(), operand):
                return ast.UnaryOp(ast.Not(), inner(operand))
            case ast.Compare(left, [comparison], [right]):
                return ast.Compare(inner(left), [comparison], [inner(right)])
            case ast.Tuple(items) | ast.List(items) | ast.Set(items):
                return ast.Tuple([*map(inner, items)])
            case ast.BinOp(left, ast.Add(), right):
                first, second = inner(left), inner(right)
                if isinstance(first, ast.Tuple) and isinstance(second, ast.Tuple):
                    return ast.Tuple(first.elts + second.elts)
            case ast.Call(ast.Name("LazyVal"), [ast.Lambda(_, value)]):
                return inner(value)
            case ast.Call(ast.Name("bool"), [value]):
                return ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), inner(value)))
            case ast.Call(function, [names]) if (module.dotted(function) or "").endswith(_ARCH_TEST):
                return ast.Call(ast.Name(_ARCH_TEST), [inner(names)], [])
            case ast.Call(function, [], []) if (name := f"{module.dotted(function)}()") in _SPELLINGS:
                return ast.Name(_SPELLINGS[name])
            case ast.Name(name) if name in local:
                return local[name]
            case ast.Name() | ast.Attribute() if term := self._named(module, node, depth, parts):
                return term
        return unknown(ast.unparse(node))

    def _named(self, module: Module, node: ast.expr, depth: int, parts: Iterator[int]) -> ast.expr | None:
        """The flag that a name stands for, or else the term that is assigned to it."""
        name = module.dotted(node) or ""
        last = name.rpartition(".")[2]
        if name in _SPELLINGS:
            return ast.Name(_SPELLINGS[name])
        found = None if name.startswith("torch.") else self._modules.definition(module, node)
        if not found or "torch/testing/" in found[0].path.as_posix():
            if _PYTORCH_FLAG.fullmatch(last):
                return ast.Name(last)
            if level := re.fullmatch(r"SM(\d{2,3})OrLater", last):
                return ast.Compare(ast.Name("sm"), [ast.GtE()], [ast.Constant(int(level[1]))])
            found = found or self._modules.definition(module, node)
        if found and (value := found[0].value_of(found[1])):
            return self._term(found[0], value, {}, depth + 1, parts)
        return ast.Tuple([*map(ast.Constant, _ARCHITECTURES[last])]) if last in _ARCHITECTURES else None


def holds(term: ast.expr, flags: Flags) -> bool | None:
    """None where that cannot be told."""
    match term:
        case ast.BoolOp(kind, values):
            decisive, outcomes = isinstance(kind, ast.Or), [holds(value, flags) for value in values]
            return decisive if decisive in outcomes else None if None in outcomes else not decisive
        case ast.IfExp(test, first, second):
            return (
                None
                if (is_first := holds(test, flags)) is None
                else holds(first if is_first else second, flags)
            )
    try:
        return bool(_value(term, flags))
    except Undecided:
        return None


def _value(term: ast.expr, flags: Flags) -> Any:
    match term:
        case ast.Constant(value):
            return value
        case ast.Name(name) if name in flags:
            return flags[name]
        case ast.Tuple(items):
            return tuple(_value(item, flags) for item in items)
        case ast.UnaryOp(_, operand) if (is_true := holds(operand, flags)) is not None:
            return not is_true
        case ast.BoolOp(kind, [*others, last]):
            decisive = (each for each in others if bool(_value(each, flags)) == isinstance(kind, ast.Or))
            return _value(next(decisive, last), flags)
        case ast.Compare(left, [comparison], [right]):
            try:
                return _COMPARE[type(comparison)](_value(left, flags), _value(right, flags))
            except TypeError:
                pass
        case ast.IfExp(test, first, second) if (is_first := holds(test, flags)) is not None:
            return _value(first if is_first else second, flags)
        case ast.Call(ast.Name(name), values) if name in _FUNCTIONS:
            with suppress(TypeError, ValueError):
                return _FUNCTIONS[name](*(_value(value, flags) for value in values))
        case ast.Call(_, [names]) if "arch" in flags:
            arch = flags["arch"]
            return bool(arch) and any(str(name) in arch for name in _value(names, flags) or ())
        case Declared() if term.when.keys() <= flags["facts"].keys():
            return term.when.holds(flags["facts"])
    raise Undecided


def lacks(term: ast.expr, negated: bool = False) -> set[bool]:
    """For each way in which the term can hold, whether that is only for want of something.

    `not TEST_CUDA` and `device_count() < 2` state needs; `TEST_WITH_ROCM and HIP_VERSION < 6` does not.
    """
    match term:
        case ast.UnaryOp(_, operand):
            return lacks(operand, not negated)
        case ast.BoolOp(kind, values):
            ways = [lacks(value, negated) for value in values]
            if isinstance(kind, ast.Or) != negated:
                return set().union(*ways)
            return {all(True in each for each in ways), not any(False in each for each in ways)}
        case ast.Compare(_, [ast.Eq() | ast.Is()], [ast.Constant(None | 0)]):
            return {not negated}
        case ast.Compare(_, [ast.NotEq()], [ast.Constant(None | 0)]):
            return {negated}
        case ast.Compare(ast.Constant(), [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE() as comparison]):
            return {isinstance(comparison, ast.Gt | ast.GtE) != negated}
        case ast.Compare(_, [comparison]):
            return {isinstance(comparison, ast.Lt | ast.LtE | ast.NotEq | ast.NotIn) != negated}
        case ast.Name(name) if _LACKING.search(name):
            return {not negated}
    return {negated}


def architectures_in(term: ast.expr) -> tuple[bool, list[str]] | None:
    """Whether a term holds among some ROCm architectures (True) or outside them, and their names."""
    match term:
        case ast.Call(_, [ast.Tuple(names)]) if all(isinstance(name, ast.Constant) for name in names):
            return True, [str(ast.literal_eval(name)) for name in names]
        case ast.UnaryOp(_, operand) if found := architectures_in(operand):
            return not found[0], found[1]
        case ast.BoolOp(ast.And(), values):
            return next(filter(None, map(architectures_in, values)), None)
    return None


def names_a_platform(term: ast.expr) -> bool:
    """Whether it or its opposite singles one out."""
    return bool(platforms_in(term) or platforms_in(term, negated=True))


def platforms_in(term: ast.expr, negated: bool = False) -> list[str]:
    """The platforms that the term singles out, as `TEST_WITH_ROCM` does and `not TEST_WITH_ROCM` does not."""
    match term:
        case ast.UnaryOp(_, operand):
            return platforms_in(operand, not negated)
        case ast.BoolOp(_, values):
            return list(dict.fromkeys(name for value in values for name in platforms_in(value, negated)))
        case Declared():
            return [name for name in _PLATFORM_WORDS if f"platform {name}" in str(term.when)]
    names = " ".join(node.id.lower() for node in ast.walk(term) if isinstance(node, ast.Name))
    is_named = lacks(term, negated) == {False}
    return [name for name, word in _PLATFORM_WORDS.items() if is_named and re.search(word, names)]
