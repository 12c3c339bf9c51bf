"""The fixtures and hooks that apply to a test, as its source and that of its conftests show them."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from disttest.skips.source.modules import Function, Module, Modules
from disttest.skips.source.reach import HARDWARE, Reach, is_about_machine
from disttest.skips.source.values import (
    Definition,
    Lineage,
    members,
)
from disttest.skips.source.wrappers import Gate, perhaps

_HOOKS = re.compile(
    "pytest_(runtest_(setup|call|protocol)|pyfunc_call|collection_modifyitems|generate_tests)"
)
_MARK_ASKED = re.compile(r"""(?:_markers?\((?:name=)?|(?=\S+ in \w+\.keywords))["'](\w+)["']""")
_FIXTURE_ASKED = re.compile(r"""getfixturevalue\(\s*["'](\w+)""")


class Fixtures:
    def __init__(
        self, modules: Modules, reach: Reach, gates_of: Callable[[Definition, Lineage], Iterable[Gate]]
    ) -> None:
        self._modules, self._reach, self._gates_of = modules, reach, gates_of
        self._plugins, self._fixtures_of = cache(self._read_plugins), cache(self._read_fixtures)

    def hook_gates(self, users: Sequence[Definition], path: Path) -> Iterator[Gate]:
        """Of the hooks that look at the machine. One that asks for marks concerns the tests that have one."""
        for module in self._plugins(path):
            for name in filter(_HOOKS.fullmatch, module.definitions):
                hook = Definition(module, module.definitions[name])
                gates = [*self._gates_of(hook, ()), *self._reach.doubts([hook], ())]
                text = module.lines_of(hook.node)
                if HARDWARE.search(text) or any(is_about_machine(each.term) for each in gates):
                    asked = set(_MARK_ASKED.findall(text))
                    if not asked or asked & self._marks(users, path):
                        yield from (perhaps(x._replace(label=f"the hook {name} may skip it")) for x in gates)

    def _marks(self, users: Sequence[Definition], path: Path) -> set[str]:
        """All words in a test's decorators and `pytestmark`, and in the values of the names among them."""
        modules, words = self._modules, set()
        scopes = [*users, *((each, each.tree) for each in [modules.get(path)] if each)]
        queue: list[tuple[Module, ast.AST]] = [
            (module, each)
            for module, node in scopes
            for each in (*getattr(node, "decorator_list", ()), members(node).get("pytestmark"))
            if each
        ]
        for module, node in queue:
            words |= set(re.findall(r"\w+", ast.unparse(node)))
            for home, name in filter(None, (modules.definition(module, each) for each in ast.walk(node))):
                queue += (
                    [(home, value)] if (value := home.value_of(name)) and (home, value) not in queue else []
                )
        return words

    def fixtures(self, users: Sequence[Definition], lineage: Lineage, path: Path) -> list[Definition]:
        """Those that the users ask for, those that apply by themselves, and those that they ask for."""
        own = self._modules.get(path)
        files = dict.fromkeys(filter(None, (own, *(each.module for each in users), *self._plugins(path))))
        known: dict[str, list[Definition]] = {}
        for module, scope in (*lineage, *((each, each.tree) for each in files)):
            for name, fixture in self._fixtures_of(module, scope).items():
                # It is hidden by a nearer one of its name, unless that one asks for it.
                if name not in known or name in _asked_by(known[name][-1]):
                    known.setdefault(name, []).append(fixture)
        marks = (
            [Definition(own, own.definitions["pytestmark"])]
            if own and "pytestmark" in own.definitions
            else []
        )
        names = [name for name, each in known.items() if _argument(each[0].node, "autouse")]
        names += (name for each in (*marks, *users) for name in _asked_by(each))
        for name in names:
            names += [x for each in known.get(name, ()) for x in _asked_by(each) if x not in names]
        return [each for name in dict.fromkeys(names) for each in known.get(name, ())]

    def _read_fixtures(self, module: Module, scope: ast.AST) -> dict[str, Definition]:
        """Those that a class or file defines or imports, by the names under which tests ask for them."""
        found = {name: Definition(module, node) for name, node in members(scope).items()}
        if scope is module.tree:
            sources = [module]
            for source in sources:
                sources += [x for x in self._imported(source, source.stars) if x not in sources]
            names = (name for each in sources for name in (*each.imports, *each.definitions))
            found = {x: each for x in names if (each := self._reach.helper(module, ast.Name(x)))} | found
        return {
            _argument(each.node, "name") or name: each
            for name, each in found.items()
            if any(map(_is_fixture, getattr(each.node, "decorator_list", ())))
        }

    def _read_plugins(self, path: Path) -> list[Module]:
        """The conftests of a test file, and the modules in their `pytest_plugins` and in its own."""
        files = (path, *(folder / "conftest.py" for folder in path.parents))
        found = list(filter(None, (self._modules.get(each) for each in files if each.is_file())))
        for module in found:
            nodes = ast.walk(module.definitions.get("pytest_plugins", ast.Pass()))
            names = (str(each.value) for each in nodes if isinstance(each, ast.Constant))
            found += [each for each in self._imported(module, names) if each not in found]
        return found

    def _imported(self, module: Module, names: Iterable[str]) -> Iterator[Module]:
        places = filter(None, (self._modules.locate(module.path.parent, name) for name in names))
        return filter(None, (self._modules.get(path) for path, _ in places))


def _is_fixture(decorator: ast.expr) -> bool:
    function = getattr(decorator, "func", decorator)
    return getattr(function, "attr", getattr(function, "id", "")) == "fixture"


def _argument(fixture: ast.stmt, name: str) -> Any:
    calls = filter(_is_fixture, getattr(fixture, "decorator_list", ()))
    values = (each.value for call in calls for each in getattr(call, "keywords", ()) if each.arg == name)
    return next((each.value for each in values if isinstance(each, ast.Constant)), None)


def _asked_by(user: Definition) -> Iterator[str]:
    """The fixtures that a function, a class or `pytestmark` names."""
    module, node = user
    if isinstance(node, Function):
        yield from (each.arg for each in (*node.args.args, *node.args.kwonlyargs))
        yield from _FIXTURE_ASKED.findall(module.lines_of(node))
    for mark in getattr(node, "decorator_list", [node]):
        for call in ast.walk(mark):
            if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "usefixtures":
                yield from (str(each.value) for each in call.args if isinstance(each, ast.Constant))
