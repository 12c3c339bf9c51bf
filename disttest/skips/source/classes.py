"""The tests that a file defines or inherits, as far as its syntax tree shows them."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from disttest.skips.source.modules import Function, Module, Modules, statements_in

_DEVICE = re.compile("|[A-Z]{3,4}|PRIVATEUSE1|Meta|Lazy")
"""What PyTorch appends to the name of a class when it generates it for a device, if anything."""
_HARNESSES = ("unittest.", "torch.testing._internal.common_")


class WrittenTest(NamedTuple):
    classes: tuple[str, ...]
    name: str
    origins: tuple[str, ...]
    """Where it and its classes are written, as in `CollectedTest`."""

    def node(self, file: str) -> str:
        return "::".join((file, *self.classes, self.name))


@dataclass(frozen=True)
class _Class:
    lineage: tuple[str, ...] = ()
    """The origins of the class and its bases."""
    methods: tuple[tuple[str, str], ...] = ()
    """The name and origin of each of its tests."""
    is_test_case: bool = False


def origin(module: Module, qualified_name: str) -> str:
    return f"{module.path}::{qualified_name}"


class WrittenTests:
    """Owns what has been worked out about each class and file, by pytest's default naming rules."""

    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._classes: dict[str, _Class] = {}
        self._files: dict[Module, list[WrittenTest]] = {}
        self._by_name: dict[Module, dict[tuple[tuple[str, ...], str], WrittenTest]] = {}

    def of(self, module: Module) -> list[WrittenTest]:
        if module not in self._files:
            self._files[module] = list(dict.fromkeys(self._in(module, module.tree.body, (), ())))
        return self._files[module]

    def find(self, module: Module, classes: Sequence[str], name: str) -> WrittenTest | None:
        """PyTorch generates `TestXCUDA.test_a_cuda_int8` from `TestX.test_a`: the longest start counts."""
        if module not in self._by_name:
            self._by_name[module] = {(test.classes, test.name): test for test in self.of(module)}
        words = name.partition("[")[0].split("_")
        last = classes[-1] if classes else ""
        generic = (last[:end] for end in range(len(last), 0, -1) if _DEVICE.fullmatch(last[end:]))
        for scope in [(*classes[:-1], each) for each in generic] or [()]:
            for length in range(len(words), 0, -1):
                if test := self._by_name[module].get((scope, "_".join(words[:length]))):
                    return test
        return None

    def _in(
        self, module: Module, body: Sequence[ast.stmt], outer: tuple[str, ...], lineage: tuple[str, ...]
    ) -> Iterator[WrittenTest]:
        for node in statements_in(body):
            if isinstance(node, Function) and not outer and node.name.startswith("test"):
                yield WrittenTest((), node.name, (origin(module, node.name),))
            elif isinstance(node, ast.ClassDef):
                names = (*outer, node.name)
                cls = self._class(module, ".".join(names), node)
                if cls.is_test_case or node.name.startswith("Test"):
                    around = (*cls.lineage, *lineage)
                    yield from (WrittenTest(names, name, (home, *around)) for name, home in cls.methods)
                    yield from self._in(module, node.body, names, around)

    def _class(self, module: Module, name: str, node: ast.ClassDef) -> _Class:
        """Bases are worked out first, and without recursion, since a line of classes may have any length."""
        todo, begun = [(module, name, node)], set()
        while todo:
            home, inner, definition = todo[-1]
            key, bases = origin(home, inner), [self._base(home, inner, each) for each in definition.bases]
            if key in self._classes:
                todo.pop()
            elif key in begun:
                known = (
                    self._classes.get(origin(*b[:2]), _Class()) if isinstance(b, tuple) else b for b in bases
                )
                self._classes[key] = _derived(key, definition.body, list(known))
            else:
                begun.add(key)
                # A base that is begun is left out, since a class may be named after its own base.
                todo += (each for each in bases if isinstance(each, tuple) and origin(*each[:2]) not in begun)
        return self._classes[origin(module, name)]

    def _base(self, module: Module, child: str, base: ast.expr) -> _Class | tuple[Module, str, ast.ClassDef]:
        """A base's definition, where that is found and is worth reading. Else what its name tells."""
        spelled = module.dotted(base) or ""
        if spelled.endswith("TestCase") and spelled.startswith(_HARNESSES):
            return _Class(is_test_case=True)
        sibling = f"{child.rpartition('.')[0]}.{spelled}"
        for home, name in filter(None, ((module, sibling), self._modules.definition(module, base))):
            if node := _class_named(home, name):
                return home, name, node
        return _Class(is_test_case="Test" in spelled)


def _derived(key: str, body: Sequence[ast.stmt], bases: Sequence[_Class]) -> _Class:
    functions = (each.name for each in statements_in(body) if isinstance(each, Function))
    methods = {each: f"{key}.{each}" for each in functions if each.startswith("test")}
    for base in bases:
        methods = {**dict(base.methods), **methods}
    # A base that several classes share comes after all of them, as when Python looks for a method.
    backwards = dict.fromkeys(each for base in reversed(bases) for each in reversed(base.lineage))
    return _Class((key, *reversed(backwards)), (*methods.items(),), any(base.is_test_case for base in bases))


def _class_named(module: Module, name: str) -> ast.ClassDef | None:
    first, *rest = name.split(".")
    node = module.definitions.get(first)
    for part in rest:
        inside = statements_in(node.body) if isinstance(node, ast.ClassDef) else ()
        node = next((each for each in inside if isinstance(each, ast.ClassDef) and each.name == part), None)
    return node if isinstance(node, ast.ClassDef) else None
