"""What the source says of a test on a machine: it skips, its needs are met, or that cannot be told."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from disttest.core.gc_pause import gc_paused
from disttest.core.ids import split_id
from disttest.core.plan import CollectedFile, CollectedTest, PlannedTest
from disttest.core.text import counted
from disttest.hardware.machine import MAX_VIRTUAL_GPUS, Machine
from disttest.skips.source.conditions import Flags, holds, unknown
from disttest.skips.source.inventory import SourceSkips, _may_hold_tests
from disttest.skips.source.modules import Function, Module, Modules, statements_in
from disttest.skips.source.skip import SourceSkip, any_of
from disttest.skips.source.unseen import Unseen
from disttest.skips.source.values import (
    Definition,
    Lineage,
    Locals,
    Values,
    body_of,
    both,
    flags_seen,
    member,
    members,
    negated,
)
from disttest.skips.source.wrappers import Gate, Wrappers, is_harness, perhaps, place_of

_SET_UP = ("setUpClass", "setUp", "setup_class", "setup_method", "asyncSetUp")
_SET_UP_OF_FILE = ("setUpModule", "setup_module")
_HOOKS = re.compile(
    "pytest_(runtest_(setup|call|protocol)|pyfunc_call|collection_modifyitems|generate_tests)"
)
_MARK_ASKED = re.compile(r"""(?:_markers?\((?:name=)?|(?=\S+ in \w+\.keywords))["'](\w+)["']""")
_FIXTURE_ASKED = re.compile(r"""getfixturevalue\(\s*["'](\w+)""")
_HAS_SKIPS = re.compile(r"\bpytest\b|[sS]kipTest|\bunittest\.skip|TEST_SKIPS")
_LEAVES = re.compile(r"return( (lambda.*: )?None)?|(sys\.|os\._)?exit\(0?\)")
_MESSAGE = re.compile(r"""['"]|(print|log\w*\.\w+|warnings\.warn)\(""")
_HARDWARE = re.compile(r"cuda|[gxh]pu|ccl|rocm|(?<![a-z])hip|accelerator|devices|device_count", re.IGNORECASE)
"""In a condition that cannot be read, these words show that it is about the machine."""
_LAPTOP = Machine("cpu", backends=("gloo",), name="cpu")
_DEVICE_CLASS = re.compile(r"(CPU|CUDA|XPU|HPU)$")


class _Values(Values):
    """In `test = decorator(test)`, the argument's value is the call itself, which must not be read again."""

    def arguments(self, callee: Definition, call: ast.Call | None, caller: Module, outer: Locals) -> Locals:
        is_again = call in self._open
        self._open.append(call)
        try:
            return super().arguments(callee, None if is_again else call, caller, outer)
        finally:
            self._open.pop()


class Needs:
    def __init__(self, skips: SourceSkips) -> None:
        """`skips` must not have read a file yet."""
        skips.reader.resolver = values = _Values(skips.modules)
        self._skips, self._unseen = skips, Unseen(skips, values)
        self._wrappers = Wrappers(skips.modules, skips.reader, values)
        self._gates_of, self._written = cache(self._wrappers.of), cache(self._read_origins)
        self._reach = _Reach(skips, values, self._wrappers)
        self._plugins, self._fixtures_of = cache(self._read_plugins), cache(self._read_fixtures)

    def with_unseen(self, file: CollectedFile, machine: Machine, reported: Sequence[str]) -> CollectedFile:
        """The file with the tests that it has on the machine, and not on this one."""
        flags = flags_seen(machine, file.source.settings.env, machine.gpus)
        with gc_paused():
            return self._unseen.add(file, flags, reported)

    def predicted(
        self, tests: Sequence[PlannedTest], files: Sequence[CollectedFile], machine: Machine
    ) -> list[PlannedTest]:
        """The plan, in which a test that is certain to skip itself is a skip. It is only for showing."""
        collected = {(file.source, test.node): (file, test) for file in files for test in file.tests}
        with gc_paused():
            return [
                self._judged(test, machine, *collected.get((test.source, test.node), (None, None)))
                for test in tests
            ]

    def _judged(
        self, test: PlannedTest, machine: Machine, file: CollectedFile | None, found: CollectedTest | None
    ) -> PlannedTest:
        test = replace(test, known_from=found.known_from) if found else test
        if test.decision == "skip":
            return test
        device = _DEVICE_CLASS.search("".join(split_id(test.node).classes))

        def flags(gpus: int) -> Flags:
            seen = flags_seen(machine, test.settings.env, gpus)
            return {**seen, "device_type": device[1].lower()} if device else seen

        gpus = machine.gpus if test.settings.gpus is None else min(test.settings.gpus, machine.gpus)
        gates = list(self._gates(test, found.origins if found else (), file))
        verdicts = [holds(gate.term, flags(gpus)) for gate in gates]
        if True in verdicts:
            term, label, place, message = gates[verdicts.index(True)]
            reason = message or label
            counts = range(gpus + 1, MAX_VIRTUAL_GPUS + 1) if gpus else ()
            if enough := next((each for each in counts if holds(term, flags(each)) is False), None):
                reason = f"needs {counted(enough, 'GPU')}; found {gpus} ({reason})"
            return replace(test, decision="skip", reason=reason, skip_source="test", place=place)
        if None in verdicts:
            gate = gates[verdicts.index(None)]
            return replace(test, doubt=gate.label, place=gate.place or None)
        return replace(test, states_needs=bool(gates))

    def _gates(self, test: PlannedTest, origins: Sequence[str], file: CollectedFile | None) -> Iterator[Gate]:
        path, (_, classes, name, _) = test.source.path, split_id(test.node)
        covering = self._skips.covering(path, test.node, origins)
        is_imported = bool(file and not file.problem)
        for skip in covering:
            if skip.action == "skip" and (gate := _gate(skip, is_imported)):
                yield gate
        module = self._skips.modules.get(path)
        outer = (*classes, name.partition("[")[0])[0]
        absent = self._unseen.absences(module, outer, origins) if module else []
        in_main = self._unseen.main_gates(module) if module else []
        yield from (*absent, *in_main)
        if module is None and path.suffix == ".py":
            yield Gate(unknown("..."), "its source cannot be read", "")
        yield from self._written(tuple(origins), path)
        if test.known_from != "import" and file and (why := _unexplained(file, covering, absent, in_main)):
            yield Gate(unknown(why), why, "")

    def _read_origins(self, origins: tuple[str, ...], path: Path) -> list[Gate]:
        """The gates of a test's function, classes, set-up, fixtures and hooks, and of all that they name."""
        found = [each for origin in origins if (each := _definition(self._skips.modules, origin))]
        functions = [each for each in found if isinstance(each.node, Function)]
        lineage: Lineage = tuple(each for each in found if each not in functions)
        set_up = [each for name in _SET_UP if (each := member(lineage, name))]
        if module := self._skips.modules.get(path):
            names = (*_SET_UP_OF_FILE, *(() if lineage else ("setup_function",)))
            set_up += (Definition(module, module.definitions[x]) for x in names if x in module.definitions)
        around = [
            x for x in (*lineage, *set_up, *self._fixtures(found, lineage, path)) if not is_harness(x.module)
        ]
        own = [each for each in functions if not is_harness(each.module)]
        gates = [gate for each in (*around, *own) for gate in self._gates_of(each, lineage)]
        for assignment, guards in (x for each in origins for x in self._reach.assignments(each)):
            own.append(assignment)
            gates += (
                x._replace(term=both(*guards, x.term)) for x in self._reach.wrapped(assignment, lineage)
            )
        gates += (gate for each in functions for gate in self._reach.returns(each, lineage, True))
        gates += self._reach.doubts(own, lineage, with_returns=True)
        gates += self._reach.doubts([*around, *(_calls_at_import(module) if module else ())], lineage)
        gates += self._hooks(found, path)
        return [gate._replace(label=gate.label or "a skip in its body or set-up") for gate in gates]

    def _hooks(self, users: Sequence[Definition], path: Path) -> Iterator[Gate]:
        """Of the hooks that look at the machine. One that asks for marks concerns the tests that have one."""
        for module in self._plugins(path):
            for name in filter(_HOOKS.fullmatch, module.definitions):
                hook = Definition(module, module.definitions[name])
                gates = [*self._gates_of(hook, ()), *self._reach.doubts([hook], ())]
                text = module.lines_of(hook.node)
                if _HARDWARE.search(text) or any(_is_about_machine(each.term) for each in gates):
                    asked = set(_MARK_ASKED.findall(text))
                    if not asked or asked & self._marks(users, path):
                        yield from (perhaps(x._replace(label=f"the hook {name} may skip it")) for x in gates)

    def _marks(self, users: Sequence[Definition], path: Path) -> set[str]:
        """All words in a test's decorators and `pytestmark`, and in the values of the names among them."""
        modules, words = self._skips.modules, set()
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

    def _fixtures(self, users: Sequence[Definition], lineage: Lineage, path: Path) -> list[Definition]:
        """Those that the users ask for, those that apply by themselves, and those that they ask for."""
        own = self._skips.modules.get(path)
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
        found = list(filter(None, (self._skips.modules.get(each) for each in files if each.is_file())))
        for module in found:
            nodes = ast.walk(module.definitions.get("pytest_plugins", ast.Pass()))
            names = (str(each.value) for each in nodes if isinstance(each, ast.Constant))
            found += [each for each in self._imported(module, names) if each not in found]
        return found

    def _imported(self, module: Module, names: Iterable[str]) -> Iterator[Module]:
        places = filter(None, (self._skips.modules.locate(module.path.parent, name) for name in names))
        return filter(None, (self._skips.modules.get(path) for path, _ in places))


class _Reach:
    """Follows a test's code further than `Wrappers` does: into all helpers that it names, and to its returns.

    What is only named may not run, so its gates leave a test unknown where they hold.
    """

    def __init__(self, skips: SourceSkips, values: Values, wrappers: Wrappers) -> None:
        self._modules, self._reader, self._values, self._wrappers = (
            skips.modules,
            skips.reader,
            values,
            wrappers,
        )
        self._names, self._steps = cache(self._read_names), cache(self._read_step)
        self.returns, self.assignments = cache(self._read_returns), cache(self._read_assignments)

    def doubts(
        self, roots: Sequence[Definition], lineage: Lineage, *, with_returns: bool = False
    ) -> Iterator[Gate]:
        queue, seen = list(roots), set(roots)
        for each in queue:
            named, gates = self._steps(each, lineage)
            queue += (x for x in named if x not in seen)
            seen.update(named)
            yield from map(perhaps, gates)
            if with_returns and each not in roots:
                yield from map(perhaps, self.returns(each, lineage, False))

    def helper(self, module: Module, name: ast.expr) -> Definition | None:
        """What a name stands for, unless that is in the library under test or in PyTorch's harness."""
        dotted = module.dotted(name) or ""
        is_torch = dotted.startswith("torch.") and not dotted.startswith("torch.testing._internal.")
        home, inner = (not is_torch and self._modules.definition(module, name)) or (None, "")
        return (
            _definition(self._modules, f"{home.path}::{inner}")
            if home and _is_for_tests(home, module)
            else None
        )

    def _read_step(self, caller: Definition, lineage: Lineage) -> tuple[list[Definition], list[Gate]]:
        """The functions that some code names, and the gates of those that `Wrappers` does not go into."""
        named: list[Definition] = []
        gates: list[Gate] = []
        helpers, attributes = self._names(caller)
        for use, helper in helpers:
            if isinstance(helper.node, ast.ClassDef):
                inside = () if helper in lineage else members(helper.node).items()
                methods = [Definition(helper.module, x) for name, x in inside if not name.startswith("test")]
                named += (each for each in methods if isinstance(each.node, Function))
                gates += (gate for each in methods for gate in self._wrappers.of(each, ()))
                continue
            named.append(helper)
            if use and (helper.module is not caller.module or not isinstance(caller.node, Function)):
                is_call = isinstance(use, ast.Call) and not helper.node.col_offset
                found = (
                    self._applied(caller.module, use, lineage)
                    if is_call
                    else self._wrappers.of(helper, lineage)
                )
                name = getattr(helper.node, "name", "")
                gates += (
                    x._replace(label=x.label.lstrip("@") if is_call else f"{name} may skip it") for x in found
                )
        for name, is_super in attributes:
            homes = (member(lineage[at:], name) for at in range(len(lineage) if is_super else 1))
            named += (x for x in homes if x and isinstance(x.node, Function) and not is_harness(x.module))
        return list(dict.fromkeys(named)), gates

    def _read_names(
        self, code: Definition
    ) -> tuple[list[tuple[ast.expr | None, Definition]], list[tuple[str, bool]]]:
        """The helpers that it names, each with its use (None for a decorator), and its `self.` names."""
        module, node = code
        decorators = getattr(node, "decorator_list", [])
        is_class = isinstance(node, ast.ClassDef)
        queue: list[ast.AST] = (
            [*body_of(module, node)] if isinstance(node, Function) else [] if is_class else [node]
        )
        nodes = [each for statement in queue for each in ast.walk(statement)]
        local = {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
        local |= {x.arg for x in ast.walk(getattr(node, "args", ast.Pass())) if isinstance(x, ast.arg)}
        local -= {"self", "cls"} if isinstance(node, Function) else local
        # With an argument that is a local name, the function is read as if none were known.
        calls = {
            x.func: x
            for x in nodes
            if isinstance(x, ast.Call) and local.isdisjoint(getattr(y, "id", "") for y in ast.walk(x))
        }
        owners = {x.value for x in nodes if isinstance(x, ast.Attribute)}
        uses: list[tuple[ast.expr | None, ast.expr]] = [(None, getattr(x, "func", x)) for x in decorators]
        attributes = []
        for each in nodes:
            match each:
                case ast.Attribute(ast.Name("self" | "cls") | ast.Call(ast.Name("super")) as owner, name):
                    attributes.append((name, isinstance(owner, ast.Call)))
                case ast.Name(ctx=ast.Load()) | ast.Attribute() if each not in owners:
                    uses += [] if getattr(each, "id", "") in local else [(calls.get(each, each), each)]
                case ast.ImportFrom(source, aliases, level):
                    start = "." * (level or 0) + (f"{source}." if source else "")
                    uses += ((name, name) for name in (ast.Name(start + x.name) for x in aliases))
        found = {text: self.helper(module, ast.Name(text)) for text in {_text(x) for _, x in uses} if text}
        return [(use, x) for use, name in uses if (x := found.get(_text(name)))], attributes

    def _applied(self, module: Module, use: ast.expr, lineage: Lineage) -> list[Gate]:
        """The gates of a call, read with its arguments as a decorator is."""
        if (known := self._reader.read(module, use)) and known.decorator.action == "skip":
            label = f"{known.decorator.name}: skips if {any_of(known.causes).text}"
            return [Gate(any_of(known.causes).term, label, place_of(module, use))]
        bearer = ast.parse("class bearer: ...").body[0]
        bearer.decorator_list = [use]  # type: ignore[attr-defined]
        return self._wrappers.of(Definition(module, bearer), lineage)

    def _read_assignments(self, origin: str) -> list[tuple[Definition, Sequence[ast.expr]]]:
        """The statements like `test = decorator(test)` for a test or class, each with its guards."""
        file, _, name = origin.rpartition("::")
        outer, _, last = name.rpartition(".")
        module = self._modules.get(Path(file))
        if module is None or is_harness(module) or last not in _assigned_in(module):
            return []
        cls = _definition(self._modules, f"{file}::{outer}") if outer else None
        return [
            (Definition(module, statement), guards)
            for scope, target in ((module.tree, name), (cls and cls.node, last))
            for statement, guards, _ in self._values.steps(module, getattr(scope, "body", ()), Locals())
            if isinstance(statement, ast.Assign) and target in map(_text, statement.targets)
        ]

    def wrapped(self, assignment: Definition, lineage: Lineage) -> Iterator[Gate]:
        value = getattr(assignment.node, "value", None)
        while isinstance(value, ast.Call):
            decorator = value.func if isinstance(value.func, ast.Call) else value
            yield from self._applied(assignment.module, decorator, lineage)
            value = value.args[0] if value.args else None

    def _read_returns(self, function: Definition, lineage: Lineage, is_test: bool) -> list[Gate]:
        module, node = function
        if not isinstance(node, Function) or not re.search(r"\bif\b", module.lines_of(node)):
            return []
        local = self._values.arguments(function, None, module, Locals(lineage))
        return list(self._returns(module, body_of(module, node), local, is_test, is_inner=False))

    def _returns(
        self, module: Module, body: Sequence[ast.stmt], local: Locals, is_first: bool, *, is_inner: bool
    ) -> Iterator[Gate]:
        """Where a test returns before it has done anything, that is a need. Later, it is a doubt."""
        acts = [each for each in body if not _is_idle(each)]
        # A test or a wrapper that is all one `if` does nothing without it.
        only = acts[0] if len(acts) == 1 and (is_first or is_inner) else None
        if not any(_leaves(x) for each in body for x in ast.walk(each)) and not isinstance(only, ast.If):
            inner = (each for each in statements_in(body) if isinstance(each, Function))
            yield from (
                x for each in inner for x in self._returns(module, each.body, local, False, is_inner=True)
            )
            return
        for statement, guards, nearest in self._values.steps(module, body, local):
            if isinstance(statement, Function):
                yield from self._returns(module, statement.body, local, False, is_inner=True)
            term = None
            if nearest and _leaves(statement):
                is_body = statement.lineno <= (nearest.body[-1].end_lineno or 0)
                term, text = both(*guards), self._reader.branch(module, nearest, is_body, local).text
            elif (
                statement is only
                and isinstance(only, ast.If)
                and not only.orelse
                and not _leaves(only.body[-1])
            ):
                term = negated(self._values.term(module, only.test, local))
                text = self._reader.branch(module, only, False, local).text
            if term and (_is_about_machine(term) or (is_first and "rank" not in ast.unparse(term).lower())):
                gate = Gate(term, f"returns early if {text}", place_of(module, statement))
                yield gate if is_first else perhaps(gate)
            is_first = is_first and (
                _is_idle(statement) or isinstance(statement, ast.If) or _leaves(statement)
            )


def _leaves(node: ast.AST) -> bool:
    is_short = isinstance(node, ast.Return) or (
        isinstance(node, ast.Expr) and "exit" in _text(getattr(node.value, "func", node))
    )
    return is_short and bool(_LEAVES.fullmatch(ast.unparse(node)))


def _is_idle(statement: ast.stmt) -> bool:
    """Whether it tests nothing: it is a message, or binds a name and asks at most about the machine."""
    if isinstance(statement, ast.Expr):
        return bool(_MESSAGE.match(ast.unparse(statement)))
    calls = (_text(each.func) for each in ast.walk(statement) if isinstance(each, ast.Call))
    binds = isinstance(statement, ast.Assign | ast.AnnAssign | ast.Import | ast.ImportFrom)
    return binds and all(map(_HARDWARE.search, calls))


def _is_about_machine(term: ast.expr) -> bool:
    """What is compared with a rank only chooses among the ranks."""
    match term:
        case ast.Name(name):
            return bool(_HARDWARE.search(name)) if name.startswith("?") else True
        case ast.Compare(left, _, [right]) if any("rank" in _text(each).lower() for each in (left, right)):
            return False
    return any(_is_about_machine(each) for each in ast.iter_child_nodes(term) if isinstance(each, ast.expr))


def _text(node: ast.AST) -> str:
    """A dotted name as it is written. Empty for anything else."""
    if isinstance(node, ast.Attribute):
        return (owner := _text(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


@cache
def _is_for_tests(home: Module, user: Module) -> bool:
    return not is_harness(home) and (
        _may_hold_tests(home.path, user.path) or bool(_HAS_SKIPS.search(home.text))
    )


@cache
def _assigned_in(module: Module) -> set[str]:
    return set(re.findall(r"(\w+) = ", module.text))


@cache
def _calls_at_import(module: Module) -> list[Definition]:
    body = [each for each in module.tree.body if "__main__" not in module.line(each.lineno)]
    return [Definition(module, each) for each in statements_in(body) if isinstance(each, ast.Expr)]


def _definition(modules: Modules, origin: str) -> Definition | None:
    file, _, name = origin.rpartition("::")
    module = modules.get(Path(file))
    node: Any = module.tree if module else None
    for part in name.split("."):
        node = _defined_in(node).get(part) if node and not isinstance(node, Function) else None
    return Definition(module, node) if module and node else None


@cache
def _defined_in(scope: ast.Module | ast.ClassDef) -> dict[str, ast.stmt]:
    """Also the functions and classes whose names are assigned to afterwards."""
    return {
        each.name: each for each in statements_in(scope.body) if isinstance(each, Function | ast.ClassDef)
    }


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


def _gate(skip: SourceSkip, is_imported: bool) -> Gate | None:
    term = any_of(skip.causes).term
    label = f"{skip.label}: skips if {skip.condition}" if skip.condition else skip.label
    gate = Gate(term, label, skip.place, skip.reason and f"{skip.label}: {skip.reason}")
    if skip.level == "body" or (skip.level == "function" and not skip.is_exact):
        # `Wrappers` reads these with the test's class, and knows which of its helpers a test calls.
        return gate if skip.is_exact and not skip.condition else None
    if skip.level == "module" and is_imported and skip.condition.startswith(("no module ", "except")):
        return None  # The machines are taken to have the packages that this one has.
    return gate if skip.is_exact else perhaps(gate)


def _unexplained(
    file: CollectedFile, covering: Sequence[SourceSkip], absent: Sequence[Gate], in_main: Sequence[Gate]
) -> str:
    """Why a test is missing here, unless the source gives a cause that can be judged for other machines."""
    if not file.problem:
        return "" if absent else "its file does not define it here"
    flags = flags_seen(_LAPTOP, file.source.settings.env, 0)
    leaves = (skip for skip in covering if skip.level == "module" and skip.applies(flags) is not False)
    is_explained = file.problem.outcome == "skipped" and (
        any(leaves) or any(holds(x.term, flags) for x in in_main)
    )
    return "" if is_explained else f"its file does not load here: {file.problem.message}"
