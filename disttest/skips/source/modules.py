"""Python files and the names in them, followed through imports without executing anything."""

import ast
import io
import os
import re
import sys
import tokenize
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path

from disttest.core.files import MAX_BYTES, shown
from disttest.skips.editing import Edit

Function = ast.FunctionDef | ast.AsyncFunctionDef
Span = tuple[int, int]
_Node = ast.expr | ast.stmt | ast.keyword | ast.alias
_MAX_HOPS = 8
"""Through how many modules a name is followed to its definition."""
_MAX_NESTING = 150
"""Our walkers and `ast.unparse` recurse, with several frames for each level."""
_COMMA = re.compile(r"(?:\s|#[^\r\n]*)*,[ \t]*")
_FUNCTION = re.compile(r"^( *)def .*\)(?: -> [^#\n]*)?:\r?\n((?:(?:\r?\n)*\1 .*\n)+)", re.MULTILINE)
_MAY_SKIP = re.compile(r"kip|SKIP|xfail|Failure|DecorateInfo|def test|return(?:[\r\n]| {1,2}#| None)")
"""A function's body without any of this has no skip."""


def _outline(text: str) -> ast.Module:
    """The tree, less the bodies that cannot skip. They are most of a file, and parsing is slow."""

    def shortened(found: re.Match[str]) -> str:
        indent, body = found[1], found[2]
        # A string whose lines start further left makes the body seem to end early.
        if _MAY_SKIP.search(body) or body.count('"""') % 2 or body.count("'''") % 2:
            return found[0]
        return found[0][: -len(body)] + "\n" * (body.count("\n") - 1) + f"{indent} pass\n"

    try:
        return parse(_FUNCTION.sub(shortened, text))
    except SyntaxError:
        return parse(text)


def check_limits(tree: ast.AST) -> None:
    """Raises ValueError for a tree that we could not walk or print."""
    level: list[ast.AST] = [tree]
    for _ in range(_MAX_NESTING):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        # Python refuses to write a number of some thousand digits.
        numbers = (node.value for node in level if isinstance(node, ast.Constant) and type(node.value) is int)
        if any(number.bit_length() > 10_000 for number in numbers):
            raise ValueError("a number in it is too long")
        if not level:
            return
    raise ValueError(f"it is nested more than {_MAX_NESTING} levels deep")


def parse(text: str | bytes) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Such as an invalid escape in a file that we only read.
        return ast.parse(text)


def blocks_of(statement: ast.AST) -> list[list[ast.stmt]]:
    blocks = [getattr(statement, name, None) for name in ("body", "orelse", "finalbody")]
    blocks += [part.body for name in ("handlers", "cases") for part in getattr(statement, name, ())]
    return [block for block in blocks if block]


def statements_in(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements of one scope, also those under `if`, `try` and the like."""
    for statement in body:
        yield statement
        if not isinstance(statement, Function | ast.ClassDef):
            for block in blocks_of(statement):
                yield from statements_in(block)


def functions_in(body: Sequence[ast.stmt], prefix: str = "") -> Iterator[tuple[str, Function]]:
    """Functions and methods, each with its qualified name."""
    for node in statements_in(body):
        if isinstance(node, Function):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from functions_in(node.body, f"{prefix}{node.name}.")


class Module:
    """One parsed file. `text` has the file's own line endings, and `encoding` gives its bytes back."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self.data = path, data
        self.encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        self.text = data.decode(self.encoding)
        self.tree = _outline(self.text)
        check_limits(self.tree)
        self.imports: dict[str, str] = {}
        """The dotted name that each imported name stands for. A relative one starts with its dots."""
        self.stars: list[str] = []
        """The modules of `from ... import *`, each with a dot at its end."""
        self.definitions: dict[str, ast.stmt] = {}
        self._assigned: Counter[str] = Counter()
        for statement in statements_in(self.tree.body):
            self._bind(statement)

    def _bind(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Import(aliases):
                self.imports.update((each.asname or each.name, each.name) for each in aliases)
            case ast.ImportFrom(name, aliases, level):
                package = "." * (level or 0) + (f"{name}." if name else "")
                self.stars += (package for each in aliases if each.name == "*")
                self.imports.update((each.asname or each.name, package + each.name) for each in aliases)
            case ast.ClassDef(name) | ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                self.definitions[name] = statement
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)) | ast.AugAssign(ast.Name(name)):
                self.definitions[name] = statement
                self._assigned[name] += 1

    def forget_bodies(self) -> None:
        """Functions' bodies are nearly all of a tree, and a large suite's trees would take gigabytes."""
        for _, function in functions_in(self.tree.body):
            function.body = []

    def value_of(self, name: str) -> ast.expr | None:
        """What a name is set to, if that happens once and on no condition."""
        statement = self.definitions.get(name)
        if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.col_offset:
            return None
        is_settled = self._assigned[name] == 1 and name not in self.imports and name not in self._globals
        return statement.value if is_settled else None

    def dotted(self, node: ast.AST) -> str | None:
        """`ut.skip` gives `unittest.skip` after `import unittest as ut`."""
        if isinstance(node, ast.Attribute):
            outer = self.dotted(node.value)
            return outer and f"{outer}.{node.attr}"
        return self.imports.get(node.id, node.id) if isinstance(node, ast.Name) else None

    def span(self, node: _Node) -> Span:
        end = self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0)
        return self._offset(node.lineno, node.col_offset), end

    def written(self, node: ast.expr) -> str:
        """Its text, on one line."""
        return self.text[slice(*self.span(node))] if node.lineno == node.end_lineno else ast.unparse(node)

    def line_span(self, node: _Node) -> Span:
        """Of the whole lines on which it stands. A function starts below its decorators."""
        return self._starts[node.lineno - 1], self._starts[node.end_lineno or node.lineno]

    def lines_of(self, node: ast.expr | ast.stmt) -> str:
        return self.text[slice(*self.line_span(node))]

    def line(self, number: int) -> str:
        return self.text[self._starts[number - 1] : self._starts[number]]

    def without_decorator(self, node: ast.expr) -> Edit | None:
        """None where the decorator shares its lines with other code. The same goes for a statement."""
        start, end = self.line_span(node)
        return (start, end, "") if self.text[start : self.span(node)[0]].strip() == "@" else None

    def without_statement(self, node: ast.stmt, block: Sequence[ast.stmt]) -> Edit | None:
        (first, last), (start, end) = self.span(node), self.line_span(node)
        if not self._is_alone(node, last):
            return None
        return (first, last, "pass") if len(block) == 1 else (start, end, "")

    def without_item(self, node: _Node) -> Edit:
        """For an item of a list or an argument of a call, with one of the commas around it."""
        start, end = self.span(node)
        if comma := _COMMA.match(self.text, end):
            return (
                (*self.line_span(node), "") if self._is_alone(node, comma.end()) else (start, comma.end(), "")
            )
        before = self.text[:start].rstrip(" \t")
        return len(before) - 1 if before.endswith(",") else start, end, ""

    def _is_alone(self, node: _Node, end: int) -> bool:
        """Whether its lines hold only it, what follows it up to `end`, and a comment."""
        first, last = self.line_span(node)
        before, after = self.text[first : self.span(node)[0]], self.text[end:last]
        return end <= last and not before.strip() and after.strip()[:1] in ("", "#")

    def _offset(self, line: int, column: int) -> int:
        # The tree counts columns in bytes of UTF-8.
        return self._starts[line - 1] + len(self.line(line).encode()[:column].decode())

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer(r"\r\n?|\n", self.text)), len(self.text)]

    @cached_property
    def _globals(self) -> set[str]:
        return set(re.findall(r"\w+", " ".join(re.findall(r"\bglobal (.*)", self.text))))


class Modules:
    """Owns the parsed files, each read once. One that cannot be read is None, and adds to `warnings`."""

    def __init__(self, roots: Iterable[Path]) -> None:
        """`roots` are the folders from which the project's own modules may be imported."""
        self._roots = list(dict.fromkeys(roots))
        self.parsed: dict[Path, Module | None] = {}
        """By their real paths, the files that have been read so far."""
        self.warnings: list[str] = []
        self.get, self.locate = cache(self._get), cache(self._search)

    def _get(self, path: Path) -> Module | None:
        if (real := Path(os.path.realpath(path))) not in self.parsed:
            self.parsed[real] = self._read(real)
        return self.parsed[real]

    def definition(self, module: Module, node: ast.AST) -> tuple[Module, str] | None:
        """The module that defines what a name or attribute stands for, and its dotted name in there."""
        name = module.dotted(node)
        for _ in range(_MAX_HOPS):
            if not name:
                return None
            first, dot, rest = name.partition(".")
            if first in module.definitions:
                return module, name
            places = (self.locate(module.path.parent, start + name) for start in ("", *module.stars))
            for path, inner in filter(None, places):
                other = self.get(path) if inner else None
                first, dot, rest = inner.partition(".")
                if other and (first in other.definitions or first in other.imports or other.stars):
                    module, name = other, other.imports.get(first, first) + dot + rest
                    break
            else:
                return None
        return None

    def imported_by(self, module: Module) -> list[Path]:
        found = (self.locate(module.path.parent, name) for name in (*module.imports.values(), *module.stars))
        return list(dict.fromkeys(path for path, _ in filter(None, found)))

    def _search(self, folder: Path, name: str) -> tuple[Path, str] | None:
        """For an import in `folder`: the file of the longest start of a dotted name, and the name's rest."""
        parts = name.strip(".").split(".")
        if level := len(name) - len(name.lstrip(".")):
            folders = [folder, *folder.parents][level - 1 : level]
        elif parts[0] in sys.stdlib_module_names and parts[0] != "test":
            return None
        else:
            above = next(up for up in (folder, *folder.parents) if not os.path.isfile(up / "__init__.py"))
            # Of libraries, only the parts that hold tests are read: torch.testing, but not torch.
            is_for_tests = "test" in name.lower() and parts[0] not in ("pytest", "_pytest", "expecttest")
            folders = [above, *self._roots, *(map(Path, sys.path) if is_for_tests else ())]
            folders = [each for each in folders if is_for_tests or each.name != "site-packages"]
        folders = [
            each for each in folders if any(os.path.exists(each / (parts[0] + end)) for end in ("", ".py"))
        ]
        for length in range(len(parts), 0, -1):
            for base in (each.joinpath(*parts[:length]) for each in folders):
                for path in (base.parent / f"{base.name}.py", base / "__init__.py"):
                    if os.path.isfile(path):
                        return path, ".".join(parts[length:])
        return None

    def _read(self, path: Path) -> Module | None:
        try:
            if path.stat().st_size > MAX_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_BYTES // 2**20} MB")
            return Module(path, path.read_bytes())
        except SyntaxError as error:
            line, cause = f":{error.lineno or 1}", error.msg
        except (RecursionError, MemoryError):
            line, cause = "", "it is nested too deeply for Python's parser"
        except (OSError, ValueError) as error:
            line, cause = "", getattr(error, "strerror", str(error))
        self.warnings.append(f"{shown(path)}{line}: its skips are not known: {cause}")
        return None
