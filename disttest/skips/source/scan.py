"""Find the skips of one file: on functions, classes, the module and parameters, in bodies, and in OpInfos."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple

from disttest.skips.editing import Edit
from disttest.skips.source.conditions import local_names, names_a_platform, unknown
from disttest.skips.source.decorators import CallReader, Use, on_device
from disttest.skips.source.modules import Function, Module, Span, blocks_of, functions_in
from disttest.skips.source.skip import Cause, Level, SourceSkip, all_of, any_of

_SET_UP = ("setUp", "setUpClass", "setup_method", "setup_class", "setUpModule", "setup_module")
_CASES = re.compile("marks|decorators")
"""Text without these keywords has no parameter with a skip."""
_PROSE = re.compile(r"""#.*|(?s:"{3}.*?"{3}|'{3}.*?'{3})|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')""")
"""Comments and docstrings. Other strings are captured to be kept, since one may name a fixture."""
_ODD_LAYOUT = "it shares its lines with other code"
_NOT_A_TEST = "it does not stand on a test, so the tests that it reaches are not known"


class _Scope(NamedTuple):
    """Where in its file a statement stands."""

    prefix: str = ""
    """The qualified name of the class or function, with its dot."""
    function: Function | None = None
    guards: tuple[tuple[ast.stmt, Sequence[ast.stmt], bool], ...] = ()
    """The statements around this place, each with its block, and whether this is its first branch."""

    @property
    def only_if(self) -> ast.If | None:
        """The `if` whose first branch this is, where no other statement is around it."""
        match self.guards:
            case [(ast.If() as statement, _, True)]:
                return statement
        return None


def scan(module: Module, reader: CallReader) -> list[SourceSkip]:
    scanner = _Scanner(module, reader)
    found = [*scanner.block(module.tree.body, _Scope())]
    for at, skip in enumerate(found):
        # A pass may be that of the other definition.
        if skip.removal and any(scanner.definitions[target] > 1 for target in skip.targets):
            found[at] = _unliftable(skip, "what it stands on is defined more than once")
    if "DecorateInfo" in module.text:
        found += scanner.op_infos(module.tree)
    return sorted(found, key=lambda skip: skip.line)


class _Scanner:
    def __init__(self, module: Module, reader: CallReader) -> None:
        self.module, self.reader = module, reader
        self._locals = cache(lambda function: local_names(function) if function else {})
        self.definitions: Counter[str] = Counter()

    def block(self, body: Sequence[ast.stmt], scope: _Scope) -> Iterator[SourceSkip]:
        for statement in body:
            if isinstance(statement, Function | ast.ClassDef):
                yield from self._definition(statement, scope)
            elif isinstance(statement, ast.Expr | ast.Raise | ast.Return):
                yield from self._statement(statement, body, scope)
            elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
                yield from self._assignment(statement, body, scope) if not scope.function else ()
            else:
                for block in blocks_of(statement):
                    guards = (*scope.guards, (statement, body, block is getattr(statement, "body", None)))
                    yield from self.block(block, scope._replace(guards=guards))

    def _definition(self, node: Function | ast.ClassDef, scope: _Scope) -> Iterator[SourceSkip]:
        name, is_class = scope.prefix + node.name, isinstance(node, ast.ClassDef)
        self.definitions[name] += 1
        for decorator in node.decorator_list:
            if use := self.reader.read(self.module, decorator):
                targets, is_exact = self._reach(node, scope)
                removal = self.module.without_decorator(decorator)
                skip = self._skip(use, decorator, "class" if is_class else "function", targets, removal)
                yield skip if is_exact else _unliftable(skip, _NOT_A_TEST)
            elif chosen := self._by_predicate(decorator):
                skip = self._skip(chosen, decorator, "parameter", self._reach(node, scope)[0], None)
                yield _unliftable(skip, "a function chooses its parameters")
            elif _CASES.search(self.module.lines_of(decorator)):
                yield from self._cases(decorator, *self._reach(node, scope))
        inside = _Scope(f"{name}.") if isinstance(node, ast.ClassDef) else _Scope(f"{name}.<locals>.", node)
        yield from self.block(node.body, inside)

    def _reach(self, function: Function | ast.ClassDef, scope: _Scope) -> tuple[tuple[str, ...], bool]:
        """What a skip on or in a function covers, and whether that is certain."""
        if isinstance(function, ast.ClassDef) or (function.name.startswith("test") and not scope.function):
            return (scope.prefix + function.name,), True
        if function.name in _SET_UP:
            return (scope.prefix.removesuffix("."),), True
        return self._users(function.name), False

    def _by_predicate(self, node: ast.expr) -> Use | None:
        """PyTorch's `decorateIf(skip, predicate)`."""
        match node:
            case ast.Call(function, [inner, predicate]) if self._is(function, "decorateIf"):
                cause = Cause(self.module.written(predicate), unknown("predicate"))
                use = self.reader.read(self.module, inner)
                return use and use._replace(causes=(cause,))
        return None

    def _assignment(
        self, node: ast.Assign | ast.AnnAssign | ast.AugAssign, block: Sequence[ast.stmt], scope: _Scope
    ) -> Iterator[SourceSkip]:
        """The skips in `pytestmark`, and in a list of parameters that has a name."""
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        if not isinstance(target, ast.Name) or node.value is None:
            return
        if target.id != "pytestmark":
            if _CASES.search(self.module.lines_of(node)):
                yield from self._cases(node.value, self._users(target.id), True)
            return
        whole = self.module.without_statement(node, block)
        for mark, removal in self._items(node.value, whole):
            if use := self.reader.read(self.module, mark):
                if scope.guards:
                    use = use._replace(causes=(self._reached(scope, use.causes),), condition_span=None)
                level: Level = "class" if scope.prefix else "module"
                yield self._skip(use, mark, level, (scope.prefix.removesuffix("."),), removal)

    def _items(self, value: ast.expr, whole: Edit | None) -> list[tuple[ast.expr, Edit | None]]:
        """One mark or a list of them, each with the edit that removes it."""
        items = value.elts if isinstance(value, ast.List | ast.Tuple) else [value]
        return [(item, self.module.without_item(item) if items[1:] else whole) for item in items]

    def _cases(self, tree: ast.expr, users: tuple[str, ...], is_certain: bool) -> Iterator[SourceSkip]:
        """`pytest.param(..., marks=)` and PyTorch's `subtest(..., decorators=)`."""
        for call in ast.walk(tree):
            if not isinstance(call, ast.Call) or not self._is(call.func, "param", "subtest"):
                continue
            for keyword in (each for each in call.keywords if each.arg in ("marks", "decorators")):
                for mark, removal in self._items(keyword.value, self.module.without_item(keyword)):
                    if use := self.reader.read(self.module, mark):
                        part = _case_id(call) if keyword.arg == "marks" and not _has_ids(tree, call) else None
                        skip = self._skip(use, mark, "parameter", users, removal)
                        yield replace(skip, parameter=part, is_exact=is_certain and part is not None)

    def _statement(self, node: ast.stmt, block: Sequence[ast.stmt], scope: _Scope) -> Iterator[SourceSkip]:
        """A skip in a function's body, or one that ends the import of the file."""
        if not (found := self._skipping(node, scope)):
            return
        name, action, reason = found
        causes, span = self._when_reached(node, scope)
        if name == "pytest.importorskip":
            causes = (Cause(f"no module {reason}", ast.UnaryOp(ast.Not(), unknown(reason))),)
        targets: tuple[str, ...] = ("",)
        removal, obstacle, is_exact = None, "the file's tests are not known until it is gone", True
        if function := scope.function:
            outer = _Scope(scope.prefix.removesuffix(f"{function.name}.<locals>."))
            targets, is_exact = self._reach(function, outer)
            removal = self._removal_from(function, node, block, scope) if is_exact else None
            obstacle = "it is part of the test's own logic" if is_exact else _NOT_A_TEST
        yield SourceSkip(
            *(self.module, node.lineno, name, "body" if function else "module", causes, targets),
            action=action,
            reason=reason,
            comment=self._comment(scope.guards[-1][0] if scope.guards else node) or self._comment(node),
            is_exact=is_exact,
            span=self.module.span(node),
            removal=removal,
            condition_span=span if removal else None,
            obstacle="" if removal else obstacle,
        )

    def _when_reached(self, node: ast.stmt, scope: _Scope) -> tuple[tuple[Cause, ...], Span | None]:
        """The causes for which a statement runs, and where they stand if that is in one place."""
        if only := scope.only_if:
            causes = self.reader.causes(self.module, only.test, self._locals(scope.function))
            return causes, self.module.span(only.test)
        if scope.guards or not scope.function or _opens(node, scope.function):
            return (self._reached(scope, ()),), None
        return (Cause("...", unknown("...")),), None  # It depends on the statements before it.

    def _removal_from(
        self, function: Function, node: ast.stmt, block: Sequence[ast.stmt], scope: _Scope
    ) -> Edit | None:
        """A skip can be taken out if it opens the function, or has an `if` to itself.

        Code must follow it. Otherwise the test would pass without the skip, and have tested no more.
        """
        if _opens(node, function):
            return None if node is function.body[-1] else self.module.without_statement(node, block)
        only = scope.only_if
        if only and not only.orelse and _only_skips(block) and only is not function.body[-1]:
            return self.module.without_statement(only, scope.guards[0][1])
        return None

    def _skipping(self, node: ast.stmt, scope: _Scope) -> tuple[str, Any, str] | None:
        """The name, the action and the reason of a statement that ends a test early."""
        match node:
            case ast.Return(None | ast.Constant(None)) if scope.function and "test" in scope.function.name:
                tests = (guard.test for guard, _, _ in scope.guards if isinstance(guard, ast.If))
                terms = (self.reader.resolver.term(self.module, test) for test in tests)
                return ("return", "return", "") if any(map(names_a_platform, terms)) else None
            case ast.Raise(ast.Name() | ast.Attribute() as error) if self._is(error, "SkipTest"):
                return "raise SkipTest", "skip", ""
            case ast.Expr(call) | ast.Return(call) | ast.Raise(call) if isinstance(call, ast.Call):
                name = self.module.dotted(call.func) or ""
            case _:
                return None
        named = (each.value for each in call.keywords if each.arg in ("reason", "msg"))
        first = call.args[0] if call.args else next(named, None)
        if name == "sys.exit" and first:
            # PyTorch's files leave at import, and its ranks with a code that stands for a skip.
            is_guarded = scope.guards and "__main__" not in self.module.line(scope.guards[0][0].lineno)
            leaves_file = is_guarded and not scope.function and ast.unparse(first) == "0"
            return (name, "skip", "") if leaves_file or "TEST_SKIPS" in ast.unparse(first) else None
        if name.endswith((".skipTest", "SkipTest")):
            name = "raise SkipTest" if name.endswith("SkipTest") else "self.skipTest"
        elif name not in ("pytest.skip", "pytest.xfail", "pytest.importorskip"):
            return None
        return name, "xfail" if name == "pytest.xfail" else "skip", self.reader.text(self.module, first)

    def _reached(self, scope: _Scope, either: Sequence[Cause]) -> Cause:
        """The conditions of all the statements around a place, and one of `either`."""
        parts = []
        for statement, _, branch in scope.guards:
            if isinstance(statement, ast.If):
                parts.append(self.reader.branch(self.module, statement, branch, self._locals(scope.function)))
            elif not isinstance(statement, ast.With):
                # What a `try` guards is nearly always an import, and so a need.
                word = "except" if isinstance(statement, ast.Try) else "..."
                parts.append(Cause(word, unknown("no_import" if word == "except" else word)))
        return all_of([*parts, *([any_of(either)] if either else [])])

    def op_infos(self, node: ast.AST, operator: str = "") -> Iterator[SourceSkip]:
        """The skips in PyTorch's `OpInfo("operator", skips=(DecorateInfo(...), ...))`."""
        match node:
            case ast.Call(function, [_, *_]) if self._is(function, "DecorateInfo"):
                yield from self._op_info(node, operator)
                return
            case ast.Call(function, [ast.Constant(str(name)), *_]) if "Info" in ast.unparse(function):
                operator = name.replace(".", "_")
        for child in ast.iter_child_nodes(node):
            yield from self.op_infos(child, operator)

    def _op_info(self, call: ast.Call, operator: str) -> Iterator[SourceSkip]:
        given = dict(zip(("decorators", "cls_name", "test_name"), call.args, strict=False))
        given |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
        cls, test, device = (
            self.reader.text(self.module, given.get(key)) for key in ("cls_name", "test_name", "device_type")
        )
        suffix = device if device.isidentifier() else ""
        pattern = f"*::{cls}*::{'_'.join(filter(None, (test or '*', operator, suffix)))}*"
        for mark, _ in self._items(given["decorators"], None):
            if use := self.reader.read(self.module, mark):
                causes = self.reader.causes(self.module, given["active_if"]) if "active_if" in given else ()
                cause = all_of([any_of(each) for each in (causes, use.causes) if each])
                use = use._replace(causes=(on_device(cause, suffix) if suffix else cause,))
                skip = self._skip(use, call, "opinfo", (), None)
                skip = replace(skip, decorator="DecorateInfo", device=device or None, pattern=pattern)
                yield _unliftable(skip, "its tests are generated in other files")

    def _skip(
        self, use: Use, node: ast.expr, level: Level, targets: tuple[str, ...], removal: Edit | None
    ) -> SourceSkip:
        skip = SourceSkip(
            *(self.module, node.lineno, use.decorator.name, level, use.causes, targets),
            action=use.decorator.action,
            reason=use.reason,
            comment=self._comment(node),
            device=use.decorator.device,
            span=self.module.span(node),
            removal=removal,
            condition_span=use.condition_span,
            obstacle="" if removal else _ODD_LAYOUT,
        )
        return _unliftable(skip, use.decorator.unliftable) if use.decorator.unliftable else skip

    def _comment(self, node: ast.expr | ast.stmt) -> str:
        """The comment at the end of its line, else those right above it."""
        last = node.test if isinstance(node, ast.If) else node
        end = self.module.span(last)[1]
        rest = self.module.text[end : self.module.line_span(last)[1]]
        comments = re.findall(r"^[\s,:)\]]*#(.*)", rest)
        line = node.lineno - 1
        while not rest.count("#") and line and (above := self.module.line(line).strip()).startswith("#"):
            comments.insert(0, above)
            line -= 1
        return " ".join(filter(None, (comment.strip("# \r") for comment in comments)))

    def _is(self, node: ast.expr, *names: str) -> bool:
        return (self.module.dotted(node) or "").rpartition(".")[2] in names

    def _users(self, name: str) -> tuple[str, ...]:
        """The file's tests whose own code mentions a name."""
        word = re.compile(rf"\b{re.escape(name)}\b")
        near = ((test, text) for test, text in self._tests if name in text)
        return tuple(test for test, text in near if word.search(_PROSE.sub(r"\1", text)))

    @cached_property
    def _tests(self) -> list[tuple[str, str]]:
        """The qualified name and the text of each test, with its decorators."""
        tests = (each for each in functions_in(self.module.tree.body) if each[1].name.startswith("test"))
        return [
            (name, "".join(map(self.module.lines_of, (*node.decorator_list, node)))) for name, node in tests
        ]


def _unliftable(skip: SourceSkip, why: str) -> SourceSkip:
    return replace(skip, removal=None, condition_span=None, obstacle=why, is_exact=False)


def _opens(statement: ast.stmt, function: Function) -> bool:
    return statement is function.body[ast.get_docstring(function) is not None]


def _only_skips(block: Sequence[ast.stmt]) -> bool:
    """Nothing but a message comes before the skip."""
    return all(re.match(r"(print|log\w*\.\w+)\(", ast.unparse(statement)) for statement in block[:-1])


def _has_ids(tree: ast.expr, case: ast.Call) -> bool:
    """`parametrize(ids=...)` names the cases that have no `id` of their own."""
    renames = isinstance(tree, ast.Call) and any(keyword.arg == "ids" for keyword in tree.keywords)
    return renames and not any(keyword.arg == "id" for keyword in case.keywords)


def _case_id(case: ast.Call) -> str | None:
    """As pytest spells it, where all its values are plain."""
    named = [keyword.value for keyword in case.keywords if keyword.arg == "id"]
    try:
        values = [ast.literal_eval(value) for value in named or case.args]
    except (ValueError, TypeError):
        return None
    text = "-".join(map(str, values))
    is_plain = all(isinstance(value, str | int | float | None) for value in values)
    return text if text and is_plain and text.isascii() and text.isprintable() and "\\" not in text else None
