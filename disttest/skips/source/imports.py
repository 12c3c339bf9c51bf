"""The imports that a file no longer needs without some of its skips, and their removal."""

import ast
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from textwrap import dedent

from disttest.core.installed import is_installed
from disttest.skips.editing import Edit, applied
from disttest.skips.source.modules import Module, Modules, parse, statements_in

_Import = ast.Import | ast.ImportFrom


def unused_imports(before: ast.Module, after: ast.Module) -> list[tuple[_Import, ast.alias]]:
    """Those of `after` whose names only `before` uses."""
    unused = _names_in(before) - _names_in(after)
    imports = (each for each in statements_in(after.body) if isinstance(each, _Import))
    return [(each, alias) for each in imports for alias in each.names if _name_of(alias) in unused]


def _name_of(alias: ast.alias) -> str:
    return (alias.asname or alias.name).partition(".")[0]


def _names_in(tree: ast.AST) -> set[str]:
    """A string uses a name as code or as a target of `mock.patch`, and an argument as a fixture."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(name) | ast.arg(name):
                names.add(name)
            case ast.Constant(str(text)) if ">>>" in text or re.fullmatch(r"[\w.]+", text):
                names.update(re.findall(r"\w+", text))
            case ast.Constant(str(text)):
                with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
                    names.update(
                        each.id for each in ast.walk(parse(dedent(text))) if isinstance(each, ast.Name)
                    )
    return names


class ImportRemover:
    def __init__(self, modules: Modules, importers: Callable[[Path], Collection[Path]]) -> None:
        """`importers` gives the project's files that may import a module."""
        self._modules, self._importers = modules, importers

    def tidied(self, module: Module, text: str, *, keep_lines: bool) -> str:
        """`text` is the module's without some skips. Takes out the imports that only those needed."""
        # We do not know who takes names from a package, or from a file that is not the project's.
        if module.path.name == "__init__.py" or is_installed(str(module.path)):
            return text
        before = parse(module.text)
        # One name at a time, since two neighbours share a comma.
        while edit := next(self._removals(module.path, before, text, module.encoding), None):
            text = applied(text, [edit], keep_lines=keep_lines)
        return text

    def _removals(self, path: Path, before: ast.Module, text: str, encoding: str) -> Iterator[Edit]:
        tree = parse(text)
        for statement, alias in unused_imports(before, tree):
            module, name = Module(path, text.encode(encoding)), _name_of(alias)
            # Under `if` or `try` an import may be a probe. pytest collects an imported test.
            is_meant = (
                statement not in tree.body or alias.asname == alias.name or name.startswith(("Test", "test"))
            )
            is_odd = re.search(
                r"(?i)#.*\b(noqa|unused-import)|\\\r?$|^\s*,", module.lines_of(statement), re.MULTILINE
            )
            if (
                is_meant
                or is_odd
                or self._may_have_effect(module, statement, alias)
                or self._is_taken(path, name)
            ):
                continue
            if statement.names[1:]:
                yield _without_name(module, alias)
            elif edit := module.without_statement(statement, tree.body):
                yield edit

    def _may_have_effect(self, module: Module, statement: _Import, alias: ast.alias) -> bool:
        """Whether a module would no longer be imported that may do more than define names."""
        name = module.imports[alias.asname or alias.name]
        top = name.partition(".")[0]
        if top in sys.stdlib_module_names or top == "pytest":
            return False
        if isinstance(statement, ast.Import):
            return True
        home = name.rpartition(".")[0]
        others = (each for each in module.imports.values() if each != name)
        is_still_imported = any(f"{each}.".startswith(f"{home}.") for each in others)
        found = self._modules.locate(module.path.parent, name)
        if (found and found[1] and is_still_imported) or home.startswith("torch.testing._internal.common_"):
            return False
        if not (found and (source := self._modules.get(found[0]))):
            return not (is_still_imported and statement.names[1:])
        return any(map(_acts, statements_in(source.tree.body)))

    def _is_taken(self, path: Path, name: str) -> bool:
        """Whether another file may get the name from this one: by an import, a star, or as an attribute."""
        listed = rf"(\([^)]*|(\\\r?\n|.)*)\b{name}\b"
        takes = re.compile(rf"\b{re.escape(path.stem)}\s+import\b(\s*\*|\s*{listed})|[.'\"]{name}\b".encode())
        try:
            return any(
                takes.search(each.read_bytes()) for each in self._importers(path) if each.resolve() != path
            )
        except OSError:
            return True


def _acts(statement: ast.stmt) -> bool:
    """Whether it calls something for its effect, or sets more than a name."""
    match statement:
        case ast.Expr(value):
            return not isinstance(value, ast.Constant)
        case ast.Assign(targets):
            return not all(isinstance(each, ast.Name) for each in targets)
    return False


def _without_name(module: Module, alias: ast.alias) -> Edit:
    start, end, _ = module.without_item(alias)
    (first, last), text = module.line_span(alias), module.text
    if text[end:last].strip():
        return start, end, ""
    if not (before := text[first:start].rstrip()):
        return first, last, ""
    return first + len(before), end, ""
