"""A literal list or dict of names in a Python file, which is parsed and never executed.

BLOCKLIST = ["distributed/test_x", "test_y.py::TestY::test_z"]
SKIPS = {"TestY.test_z": "the reason", "test_x.py": ("test_a", "test_b"), "test_w.py": None}
FAMILIES = {"common": {"nn": ["test_a"]}, "gfx942": {"nn": ["test_b"]}}
"""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from disttest.core.errors import InputError
from disttest.core.spelling import suggest
from disttest.core.text import counted
from disttest.skips.lists.importers.found import TO_RUN, Findings, FoundTest, Meaning, Name, When
from disttest.skips.lists.importers.names import pattern_for, pattern_in, python_file

_SEQUENCES = (ast.List, ast.Tuple, ast.Set)
_UNNAMED = "(no name)"
_ADDING = ("append", "extend", "add", "update")


@dataclass(frozen=True)
class _Scope:
    """What the keys of the surrounding dicts say about the names inside."""

    file: str | None = None
    cls: str | None = None
    when: When | None = None
    group: str = ""
    """A key that is no file, class or tag, such as the `nn` that stands for test_nn.py."""


def holds_literal(module: ast.Module) -> bool:
    return bool(_variables(module))


def read_python(module: ast.Module, place: str, meaning: Meaning) -> Findings:
    variable = meaning.variable
    variables = _variables(module)
    names = ", ".join(variables)
    if not variables:
        raise InputError(f"{place}: no literal list or dict of names is assigned at the top level")
    if variable is None and len(variables) > 1:
        raise InputError(f"{place} holds several lists ({names}); choose one with --variable")
    if variable is None and TO_RUN.search(names):
        raise InputError(f"{place}: {names} may be the tests to run; if it is not, give --variable {names}")
    variable = variable or next(iter(variables))
    if variable not in variables:
        raise InputError(f"{place} has no list named {variable}{suggest(variable, variables)}")

    values = variables[variable]
    strings = [text for value in values for node in ast.walk(value) if (text := _string(node))]
    # PyTorch's run_test.py names files without `.py`, so there `test_nn` is a file.
    like_run_test = any(re.fullmatch(r"\w+(/\w+)+", text) for text in strings)
    bare = meaning.bare_names or ("files" if like_run_test and meaning.match in (None, "exact") else "tests")
    reader = _Reader(replace(meaning, bare_names=bare), _constants(module))
    for value in values:
        reader.read(value, _Scope())
    reader.ask()
    if reader.met_bare_name and not meaning.bare_names:
        if bare == "files" and any("::" in test.pattern for test in reader.findings.tests):
            raise InputError(f"{place}: {reader.met_bare_name} may be a file or a test; give --bare-names")
        reader.findings.notes.append(
            f"names such as {reader.met_bare_name} were read as {bare} (see --bare-names)"
        )

    carried = {id(value) for value in values}
    for node in ast.walk(module):
        change = _change(node)
        if change and change[0] == variable and id(change[1]) not in carried:
            line, statement = change[1].lineno, ast.unparse(node)
            if change[2].startswith("adds") or line < values[0].lineno:
                why = "only unconditional additions to the last assignment are read"
                reader.findings.leave_out(line, statement, why)
            else:
                why = f"may take tests out of {variable}; import a copy that has only its final value"
                reader.findings.refuse(line, statement, why)
    return reader.findings


def _change(node: ast.AST) -> tuple[str, ast.expr, str] | None:
    """The variable that a statement changes, the value, and whether it `sets`, `adds` or does `other`."""
    match node:
        case ast.Assign([ast.Name(name), *_], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            return name, value, "sets"
        case ast.AugAssign(ast.Name(name), operator, value):
            return name, value, "adds" if isinstance(operator, (ast.Add, ast.BitOr)) else "other"
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), method), [value])) if method in _ADDING:
            return name, value, "adds"
        case ast.Expr(ast.Call(ast.Attribute(part, method))):
            return _part_of(part, "adds to a part" if method in (*_ADDING, "insert", "sort") else "other")
        case ast.AugAssign(part, operator):
            return _part_of(part, "adds to a part" if isinstance(operator, (ast.Add, ast.BitOr)) else "other")
        case ast.Assign([ast.Subscript() as part, *_]) | ast.Delete([ast.Subscript() as part, *_]):
            return _part_of(part, "other")
        case ast.Expr(ast.List() | ast.Set() | ast.Dict() as value):
            return _UNNAMED, value, "sets"
    return None


def _part_of(part: ast.expr, how: str) -> tuple[str, ast.expr, str] | None:
    """The change of `a` that a change of `a["x"]["y"]` is."""
    whole = part
    while isinstance(whole, ast.Subscript):
        whole = whole.value
    return (whole.id, part, how) if isinstance(whole, ast.Name) else None


def _variables(module: ast.Module) -> dict[str, list[ast.expr]]:
    variables: dict[str, list[ast.expr]] = {}
    for name, value, how in filter(None, map(_change, module.body)):
        if how == "sets" and not name.startswith("__"):
            if any(isinstance(part, (*_SEQUENCES, ast.Dict)) for part in _parts(value)):
                variables[name] = [value]
        elif how == "adds" and name in variables:
            variables[name].append(value)
    return variables


def _parts(node: ast.expr) -> Iterator[ast.expr]:
    """The operands of `a + b`, seen through `set(...)` and its kin."""
    match node:
        case ast.BinOp(left, ast.Add() | ast.BitOr(), right):
            yield from _parts(left)
            yield from _parts(right)
        case ast.Call(ast.Name("set" | "frozenset" | "list" | "tuple" | "sorted"), [inner], []):
            yield from _parts(inner)
        case _:
            yield node


def _string(node: ast.AST | None) -> str | None:
    return node.value.strip() if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _constants(module: ast.Module) -> dict[str, str]:
    """The names that are given a text once, and so can be filled into an f-string."""
    changes = [change for change in map(_change, ast.walk(module)) if change]
    counts = Counter(name for name, _, _ in changes)
    return {name: text for name, value, _ in changes if counts[name] == 1 and (text := _string(value))}


class _Reader:
    """Owns the findings of one file, and the keys whose meaning only a flag could have told."""

    def __init__(self, meaning: Meaning, constants: Mapping[str, str]) -> None:
        self.meaning, self.constants = meaning, constants
        self.findings = Findings(names_may_be_partial=True)
        self.met_bare_name = ""
        self._with_none: list[tuple[int, str]] = []
        self._groups: list[tuple[int, str]] = []

    def ask(self) -> None:
        for line, name in self._with_none[:1]:
            self.findings.losses.append(
                (
                    line,
                    f"left out {counted(len(self._with_none), 'key')} with the value None, such as {name!r}: "
                    "say with --none run or --none skip whether all their tests run or none",
                )
            )
        for line, name in self._groups[:1]:
            self.findings.losses.append(
                (
                    line,
                    f"left out {counted(len(self._groups), 'key')} such as {name!r}, with all under them: "
                    "give --key-file 'test_{}.py' if they stand for files, or --key-file '*' if not",
                )
            )

    def read(self, value: ast.expr, scope: _Scope) -> None:
        for node in _parts(value):
            if isinstance(node, _SEQUENCES):
                for element in node.elts:
                    self._element(element, scope)
            elif isinstance(node, ast.Dict):
                last = {self._text(key): key for key in node.keys}
                for key, inner in zip(node.keys, node.values, strict=True):
                    if key and self._text(key) and last[self._text(key)] is not key:
                        self._leave_out(key, "the key is repeated, and only its last value counts")
                    else:
                        self._item(key, inner, scope)
            else:
                self._name(node, scope)

    def _element(self, node: ast.expr, scope: _Scope) -> None:
        match node:
            case ast.Tuple([name, ast.Constant(str(reason))]) if pattern_for(reason) is None:
                self._name(name, scope, reason)
            case _:
                self._name(node, scope)

    def _item(self, key: ast.expr | None, value: ast.expr, scope: _Scope) -> None:
        name = self._text(key)
        if key is None or name is None:
            return self._leave_out(key or value, "not a literal string")
        path_like = "::" not in name and re.search(r"/|\.py$|^test_", name)
        file = python_file(name) if path_like and scope.file is None else None
        is_class = scope.cls is None and re.fullmatch(r"[A-Z]\w*", name) and "Test" in name
        when = self.meaning.tag(name) if scope.when is None else None
        if isinstance(value, ast.Constant):
            holds_tests = is_class or (
                file and (re.search(r"/|\.py$", name) or self.meaning.bare_names == "files")
            )
            self._constant(key, name, value.value, scope, holds_tests=bool(holds_tests))
        elif when is not None:
            self.read(value, replace(scope, when=when))
        elif file:
            self.read(value, replace(scope, file=file))
        elif is_class:
            self.read(value, replace(scope, cls=name))
        elif self._is_group(name, value, scope):
            if not (template := self.meaning.key_file):
                return self._groups.append((key.lineno, name))
            file = template.replace("{}", name) if template != "*" else None
            self.read(value, replace(scope, file=file, group=name))
        else:
            self._leave_out(key, "this key, with all under it, is no file, class or known tag (see --tag)")

    def _is_group(self, name: str, value: ast.expr, scope: _Scope) -> bool:
        """Outside a tag, an unknown key may be a tag itself, and must not come to mean everywhere."""
        is_free = not (scope.file or scope.cls or scope.group) and re.fullmatch(r"[\w/]+", name)
        named_as_files = self.meaning.key_file and not isinstance(value, ast.Dict)
        return bool(is_free and (scope.when is not None or named_as_files))

    def _constant(self, key: ast.expr, name: str, value: object, scope: _Scope, *, holds_tests: bool) -> None:
        if not isinstance(value, str | None):
            self._leave_out(key, f"its value {value!r} is no reason, and does not tell if it is to be listed")
        elif (
            value
            and name.isidentifier()
            and not (holds_tests or re.search("test", name, re.IGNORECASE))
            and not self.meaning.match
        ):
            self.findings.refuse(
                key.lineno, name, "is no test, and may change what the list means; remove it"
            )
        elif value is None and holds_tests and self.meaning.none != "skip":
            self._with_none += [] if self.meaning.none else [(key.lineno, name)]
        elif holds_tests and value and pattern_for(value):
            # `("test_a")` is a tuple that lost its comma, and no reason to skip the whole file.
            self._leave_out(key, f"its value {value!r} may be a reason or its one test; put it in a list")
        else:
            self._name(key, scope, (value or "").strip())

    def _name(self, node: ast.expr, scope: _Scope, reason: str = "") -> None:
        text = self._text(node)
        if text is None:
            return self._leave_out(node, "not a literal string")
        pattern = self._pattern(text, scope)
        in_scope = scope.file or scope.cls or scope.group or self.meaning.bare_names == "tests"
        is_name = in_scope and not re.search(r"::|\s\(|^[\w.]*[A-Z]\w*\.test|/|\.py$", text.partition("[")[0])
        is_name = is_name and not (pattern or "").endswith(".py")
        loose = self.meaning.match in ("substring", "regex") or self.meaning.device
        if not pattern and not (is_name and loose):
            return self._leave_out(node, "not the name of a test or a file")
        name = (
            Name(text, scope.file, scope.cls) if is_name and (loose or not text.startswith("Test")) else None
        )
        when = [scope.when] if scope.when else []
        comment = "" if scope.file else scope.group
        self.findings.tests.append(
            FoundTest(pattern or "", node.lineno, reason, "", when, comment, name=name)
        )

    def _pattern(self, name: str, scope: _Scope) -> str | None:
        if scope.cls:
            return pattern_in(scope.file or "*", f"{scope.cls}::{name}")
        is_bare = re.fullmatch(r"test\w*(\[.*\])?", name)
        if scope.file:
            # The star stands for the class, if the test has one.
            return pattern_in(f"{scope.file}*" if is_bare else scope.file, name)
        if is_bare and not scope.group:
            self.met_bare_name = self.met_bare_name or name
            if self.meaning.bare_names == "files":
                return python_file(name)
        return pattern_for(name) or (python_file(name) if re.fullmatch(r"\w+(/\w+)+", name) else None)

    def _text(self, node: ast.AST | None) -> str | None:
        match node:
            case ast.Name(name) | ast.FormattedValue(ast.Name(name), -1, None):
                return self.constants.get(name)
            case ast.JoinedStr(parts):
                texts = [self._text(part) for part in parts]
                return None if None in texts else "".join(filter(None, texts))
        return _string(node)

    def _leave_out(self, node: ast.expr, why: str) -> None:
        self.findings.leave_out(node.lineno, _string(node) or ast.unparse(node), why)
