"""Read one use of a skipping decorator: which one it is, its condition and its reason."""

import ast
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from disttest.skips.source.conditions import Declared, Resolver, unknown
from disttest.skips.source.decorators import DEVICE_FLAGS, PYTORCH, STANDARD, Decorator
from disttest.skips.source.modules import Module, Modules, Span, check_limits
from disttest.skips.source.skip import ALWAYS, Cause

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
        function = node.func if isinstance(node, ast.Call) else node
        if decorator := self._known(module, function):
            return self._use(module, decorator, node if isinstance(node, ast.Call) else None)
        name = module.dotted(function)
        if not name or name.startswith(("torch.", "pytest.")) or depth == _MAX_ALIASES:
            return None
        # Such as `broken_on_amd = pytest.mark.skipif(IS_ROCM, reason="...")`, here or in a helper module.
        home, inner = self._modules.definition(module, function) or (None, "")
        if home is None or (value := home.value_of(inner)) is None:
            return None
        if not isinstance(value, ast.Call) and (decorator := self._known(home, value)):
            return self._use(module, decorator, node if isinstance(node, ast.Call) else None)
        use = self.read(home, value, depth + 1) if function is node else None
        return use and use._replace(decorator=replace(use.decorator, name=inner), condition_span=None)

    def causes(self, module: Module, node: ast.expr, local: Mapping[str, ast.expr] = {}) -> tuple[Cause, ...]:
        parts = node.values if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or) else [node]
        return tuple(Cause(_operand(module, part), self.resolver.term(module, part, local)) for part in parts)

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
        found = self._declared.get(name) or self._declared.get(last) or PYTORCH.get(last)
        return found or next(filter(None, (STANDARD.get(star + name) for star in ("", *module.stars))), None)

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
        terms = {
            name: self.resolver.term(module, given[name]) for name in decorator.parameters if name in given
        }
        term = self.resolver.term(_NO_MODULE, template, terms)
        written = Written().visit(template)
        if isinstance(written, ast.UnaryOp) and isinstance(written.operand, ast.Constant):
            return Cause(str(always := not written.operand.value), ast.Constant(always))
        return Cause(ast.unparse(written), term)


def on_device(cause: Cause, device: str) -> Cause:
    """The same cause, but holding only on a machine for which PyTorch generates this device's tests."""
    if device in ("cpu", "meta"):
        return cause
    present = ast.Name(DEVICE_FLAGS[device]) if device in DEVICE_FLAGS else unknown(f"{device} device")
    # A need stays a need, whichever device it is for.
    return cause if cause.is_need else Cause(cause.text, ast.BoolOp(ast.And(), [present, cause.term]))


def _operand(module: Module, node: ast.expr) -> str:
    """Its text, such that it can stand beside an `or`."""
    text = module.written(node)
    return f"({text})" if isinstance(node, ast.IfExp | ast.Lambda | ast.NamedExpr) else text


_NO_MODULE = Module(Path("/"), b"")
"""The decorators' own conditions mean PyTorch's flags, whatever a test file calls by those names."""
