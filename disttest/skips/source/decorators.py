"""The decorators that keep a test off, and how one use of them is read: its condition and its reason.

Those that only state a need, such as `skip_if_lt_x_gpu` and `requires_nccl`, are for `wrappers.py`.
"""

import ast
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from disttest.core.config.conditions import Condition, parse_condition
from disttest.core.config.nodes import Node
from disttest.hardware.machine import FACTS
from disttest.skips.source.conditions import Declared, Resolver, unknown
from disttest.skips.source.modules import Module, Modules, Span, check_limits
from disttest.skips.source.skip import ALWAYS, Cause


@dataclass(frozen=True)
class Decorator:
    name: str
    parameters: tuple[str, ...] = ()
    """The names of its parameters, in order. One called `reason` or `msg` is the reason."""
    condition: str = "True"
    """When it skips, in Python, from its parameters and PyTorch's flags."""
    reason: str = ""
    """The message where a use gives none. `{arch}` stands for that argument."""
    action: Literal["skip", "xfail"] = "skip"
    device: str | None = None
    """It concerns only the tests that PyTorch generates for this type of device."""
    when: Condition | None = None
    """Takes the place of `condition` in a decorator that a project declares."""
    unliftable: str = ""
    """Why no use of it can be lifted."""


_IF = ("condition", "reason")
_ROCM_STACK = "test doesn't currently work on the ROCm stack"
_ON_ARCH = "TEST_WITH_ROCM and isRocmArchAnyOf(arch)"
_OLD_ROCM = "TEST_WITH_ROCM and ROCM_VERSION < version"

_STANDARD = {
    each.name: each
    for each in (
        Decorator("unittest.skip", ("reason",)),
        Decorator("unittest.skipIf", _IF, "condition"),
        Decorator("unittest.skipUnless", _IF, "not condition"),
        Decorator("unittest.expectedFailure", action="xfail"),
        Decorator("pytest.mark.skip", ("reason",)),
        Decorator("pytest.mark.skipif", ("condition",), "condition"),
        Decorator("pytest.mark.xfail", ("condition",), "condition", action="xfail"),
    )
}
"""Those of unittest and pytest, by their full names."""

_DEVICES = ("CPU", "CUDA", "XPU", "MPS", "HPU", "XLA", "Meta", "Lazy")
_FLAGS = {"Xpu": "TEST_XPU", "Hpu": "TEST_HPU", "MPS": "TEST_MPS", "Windows": "IS_WINDOWS"}
_FLAGS |= {"TorchDynamo": "TEST_WITH_TORCHDYNAMO", "TorchInductor": "TEST_WITH_TORCHINDUCTOR"}
_FLAGS |= {"CrossRef": "TEST_WITH_CROSSREF"}

_PYTORCH = {
    each.name: each
    for each in (
        Decorator("skip_but_pass_in_sandcastle", ("reason",)),
        Decorator("sandcastle_skip", ("reason",)),
        Decorator("skip_but_pass_in_sandcastle_if", _IF, "condition"),
        Decorator("sandcastle_skip_if", _IF, "condition"),
        Decorator("skipIfRocm", ("msg",), "TEST_WITH_ROCM", _ROCM_STACK),
        Decorator("skip_if_rocm", (), "TEST_WITH_ROCM", "Test skipped for ROCm"),
        Decorator("skip_if_rocm_multiprocess", (), "TEST_WITH_ROCM", "Test skipped for ROCm"),
        Decorator("skipIfRocmArch", ("arch",), _ON_ARCH, "test skipped on {arch}"),
        Decorator("skip_if_rocm_arch_multiprocess", ("arch",), _ON_ARCH, "test skipped on {arch}"),
        Decorator("runOnRocmArch", ("arch",), _ON_ARCH.replace("and", "and not"), "test only runs on {arch}"),
        Decorator("skipIfRocmVersionLessThan", ("version",), _OLD_ROCM),
        Decorator("skip_if_rocm_ver_lessthan_multiprocess", ("version",), _OLD_ROCM),
        Decorator("skipRocmIfTorchInductor", ("msg",), "TEST_WITH_ROCM and TEST_WITH_TORCHINDUCTOR"),
        Decorator("skipCUDAIfRocm", ("msg",), "TEST_WITH_ROCM", _ROCM_STACK, device="cuda"),
        Decorator("skipCUDAIfMiopen", (), "torch.version.hip", "Marked as skipped for MIOpen", device="cuda"),
        Decorator("skipIfWindowsXPU", ("msg",), "IS_WINDOWS and TEST_XPU"),
        Decorator("skip_if_win32", (), "IS_WINDOWS"),
        Decorator("skip_if_pytest"),
        Decorator("xfailIf", ("condition",), "condition", action="xfail"),
        Decorator("xfailIfROCm", (), "torch.version.hip", action="xfail"),
        Decorator("xfailIfLinux", (), "IS_LINUX and not TEST_WITH_ROCM and not IS_FBCODE", action="xfail"),
        Decorator("xfailIfWindows", (), "IS_WINDOWS", action="xfail"),
        Decorator("xfailIfTorchDynamo", (), "TEST_WITH_TORCHDYNAMO", action="xfail"),
        Decorator("xfailIfPy312Plus", (), "sys.version_info >= (3, 12)", action="xfail"),
        Decorator("skipOps", (), "op", unliftable="its tests are chosen while the file is imported"),
        *(Decorator(f"skipIf{name}", ("msg",), flag) for name, flag in _FLAGS.items()),
        *(Decorator(f"skip{name}", device=name.lower()) for name in _DEVICES),
        *(Decorator(f"skip{name}If", ("dep", "reason"), "dep", device=name.lower()) for name in _DEVICES),
        *(Decorator(f"expectedFailure{name}", action="xfail", device=name.lower()) for name in _DEVICES),
    )
}
"""Those of PyTorch, by their last names, so that a port's own copy of one is known too."""

_DEVICE_FLAGS = {"cuda": "TEST_CUDA", "xpu": "TEST_XPU", "mps": "TEST_MPS", "hpu": "TEST_HPU"}
"""Tests for these devices are generated only where the flag is set."""


def read_declared(node: Node | None) -> list[Decorator]:
    """A project's own decorators, from `skip_decorators` in its defaults file."""
    return [_declared(item) for item in node.items()] if node else []


def _declared(node: Node) -> Decorator:
    keys = ("name", "when", "arguments", "action")
    given = {"name": node} if isinstance(node.value, str) else node.fields(keys, required=["name"])
    name = given["name"].text().removeprefix("@")
    if not re.fullmatch(r"\w+(\.\w+)*", name):
        raise given["name"].expected("a decorator's name, such as skip_on_amd or helpers.skip_on_amd")
    arguments = given["arguments"].texts() if "arguments" in given else ("reason",)
    when = parse_condition(given["when"]) if "when" in given else None
    if when and "condition" in arguments:
        raise given["when"].error("a decorator that takes a `condition` has no `when`")
    if when and (others := when.keys() - set(FACTS)):
        raise given["when"].error(f"{min(others)} is no fact of a machine")
    condition = "condition" if "condition" in arguments else "True"
    is_xfail = "action" in given and given["action"].choice(("skip", "xfail")) == "xfail"
    return Decorator(name, arguments, condition, action="xfail" if is_xfail else "skip", when=when)


_MAX_ALIASES = 4
_SYNONYMS = {
    "unittest.case.": "unittest.",
    "torch.testing._internal.common_device_type.skipIf": "unittest.skipIf",
}


class Use(NamedTuple):
    """A decorator with the arguments that it has in one place."""

    decorator: Decorator
    causes: tuple[Cause, ...]
    reason: str
    condition_span: Span | None = None


class CallReader:
    def __init__(self, modules: Modules, declared: Iterable[Decorator]) -> None:
        self._modules = modules
        self._declared = {each.name: each for each in declared}
        self.resolver = Resolver(modules)

    def read(self, module: Module, node: ast.expr, depth: int = 0) -> Use | None:
        """None where `node` is no skip that we know."""
        function, call = (node.func, node) if isinstance(node, ast.Call) else (node, None)
        if decorator := self._known(module, function):
            return self._use(module, decorator, call)
        name = module.dotted(function)
        if not name or name.startswith(("torch.", "pytest.")) or depth == _MAX_ALIASES:
            return None
        # Such as `broken_on_amd = pytest.mark.skipif(IS_ROCM, reason="...")`, here or in a helper module.
        home, inner = self._modules.definition(module, function) or (None, "")
        if home is None or (value := home.value_of(inner)) is None:
            return None
        if not isinstance(value, ast.Call) and (decorator := self._known(home, value)):
            return self._use(module, decorator, call)
        use = self.read(home, value, depth + 1) if function is node else None
        return use and use._replace(decorator=replace(use.decorator, name=inner), condition_span=None)

    def causes(self, module: Module, node: ast.expr, local: Mapping[str, ast.expr] = {}) -> tuple[Cause, ...]:
        parts = node.values if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or) else [node]
        return tuple(Cause(_operand(module, part), self.resolver.term(module, part, local)) for part in parts)

    def branch(self, module: Module, node: ast.If, is_first: bool, local: Mapping[str, ast.expr]) -> Cause:
        """What leads into the first branch of an `if`, or into its `else`."""
        match node.test:
            case ast.UnaryOp(ast.Not(), operand) if not is_first:
                test = operand
            case _:
                test = node.test if is_first else ast.UnaryOp(ast.Not(), node.test)
        return Cause(ast.unparse(test), self.resolver.term(module, test, local))

    def text(self, module: Module, node: ast.expr | None) -> str:
        """A reason. One that is put together at run time is given as it is written."""
        if node is None:
            return ""
        term = self.resolver.term(module, node)
        return str(term.value or "").strip() if isinstance(term, ast.Constant) else module.written(node)

    def _known(self, module: Module, function: ast.expr) -> Decorator | None:
        name = module.dotted(function) or ""
        for spelling, usual in _SYNONYMS.items():
            name = name.replace(spelling, usual)
        last = name.rpartition(".")[2]
        found = self._declared.get(name) or self._declared.get(last) or _PYTORCH.get(last)
        return found or next(filter(None, (_STANDARD.get(star + name) for star in ("", *module.stars))), None)

    def _use(self, module: Module, decorator: Decorator, call: ast.Call | None) -> Use:
        given = dict(zip(decorator.parameters, call.args if call else (), strict=False))
        given |= {keyword.arg: keyword.value for keyword in (call.keywords if call else ()) if keyword.arg}
        span = None
        if decorator.when:
            term = Declared()
            term.when = decorator.when
            causes: tuple[Cause, ...] = (Cause(str(decorator.when), term),)
        elif decorator.condition in decorator.parameters:
            causes, span = self._given_condition(module, decorator, call, given.get(decorator.condition))
        else:
            causes = (self._filled_in(module, decorator, given),)
        if decorator.device:
            causes = tuple(on_device(cause, decorator.device) for cause in causes)
        reason = self.text(module, given.get("reason") or given.get("msg"))
        if not reason and "arch" in given:
            term_of_arch = self.resolver.term(module, given["arch"])
            reason = decorator.reason.replace("{arch}", ast.unparse(term_of_arch).removeprefix("?"))
        return Use(decorator, causes, reason or decorator.reason, span)

    def _given_condition(
        self, module: Module, decorator: Decorator, call: ast.Call | None, node: ast.expr | None
    ) -> tuple[tuple[Cause, ...], Span | None]:
        if node is None:
            return (ALWAYS,), None
        if not decorator.name.startswith("pytest."):
            return self.causes(module, node), module.span(node)
        # pytest takes several conditions, and also Python in a string.
        causes: list[Cause] = []
        for each in call.args if call and call.args else [node]:
            if isinstance(each, ast.Constant) and isinstance(each.value, str):
                term = unknown(each.value)
                with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
                    check_limits(tree := ast.parse(each.value.strip(), mode="eval"))
                    term = self.resolver.term(module, tree.body)
                causes.append(Cause(each.value, term))
            else:
                causes += self.causes(module, each)
        is_plain = not isinstance(node, ast.Constant) and not (call and len(call.args) > 1)
        return tuple(causes), module.span(node) if is_plain else None

    def _filled_in(self, module: Module, decorator: Decorator, given: dict[str, ast.expr]) -> Cause:
        """The decorator's own condition, with its arguments in the places of its parameters."""

        class Written(ast.NodeTransformer):
            def visit_Name(self, node: ast.Name) -> ast.expr:
                return given.get(node.id, node) if node.id in decorator.parameters else node

        template = ast.parse(decorator.condition, mode="eval").body
        terms = {key: self.resolver.term(module, given[key]) for key in given.keys() & decorator.parameters}
        term = self.resolver.term(NO_MODULE, template, terms)
        written = Written().visit(template)
        if isinstance(written, ast.UnaryOp) and isinstance(written.operand, ast.Constant):
            return Cause(str(always := not written.operand.value), ast.Constant(always))
        return Cause(ast.unparse(written), term)


def on_device(cause: Cause, device: str) -> Cause:
    """The same cause, but holding only on a machine for which PyTorch generates this device's tests."""
    if device in ("cpu", "meta"):
        return cause
    present = ast.Name(_DEVICE_FLAGS[device]) if device in _DEVICE_FLAGS else unknown(f"{device} device")
    # A need stays a need, whichever device it is for.
    return cause if cause.is_need else Cause(cause.text, ast.BoolOp(ast.And(), [present, cause.term]))


def _operand(module: Module, node: ast.expr) -> str:
    """Its text, such that it can stand beside an `or`."""
    text = module.written(node)
    return f"({text})" if isinstance(node, ast.IfExp | ast.Lambda | ast.NamedExpr) else text


NO_MODULE = Module(Path("/"), b"")
"""The decorators' own conditions mean PyTorch's flags, whatever a test file calls by those names."""
