"""Take skips out of a file's text, and leave every other byte."""

import ast
import re
from collections.abc import Iterable, Sequence

from disttest.core.errors import InputError
from disttest.core.files import shown
from disttest.skips.source.modules import Module, parse, statements_in
from disttest.skips.source.skip import Edit

_BREAK = re.compile(r"\r\n?|\n")
_GAP = r"(?:\s|#[^\r\n]*)*"


def without_decorator(module: Module, node: ast.expr) -> Edit | None:
    """None where the decorator shares its lines with other code. The same goes for a statement."""
    start, end = module.line_span(node)
    return Edit(start, end) if module.text[start : module.span(node)[0]].strip() == "@" else None


def without_statement(module: Module, node: ast.stmt, block: Sequence[ast.stmt]) -> Edit | None:
    first, last = module.span(node)
    start, end = module.line_span(node)
    if module.text[start:first].strip() or module.text[last:end].strip()[:1] not in ("", "#"):
        return None
    return Edit(first, last, "pass") if len(block) == 1 else Edit(start, end)


def without_item(module: Module, node: ast.expr | ast.keyword) -> Edit:
    """For an item of a list or an argument of a call, with one of the commas around it."""
    text, (start, end) = module.text, module.span(node)
    if comma := re.compile(rf"{_GAP},[ \t]*").match(text, end):
        first, last = module.line_span(node)
        is_alone = not text[first:start].strip() and text[comma.end() : last].strip()[:1] in ("", "#")
        return Edit(first, last) if is_alone and comma.end() <= last else Edit(start, comma.end())
    before = text[:start].rstrip(" \t")
    return Edit(len(before) - 1 if before.endswith(",") else start, end)


def edit(module: Module, edits: Iterable[Edit]) -> tuple[str, list[tuple[int, str]]]:
    """The new text, and the line and name of each import that only the removed skips used."""
    text = applied(module.text, edits)
    tree = _parsed(module, text)
    unused = _names_in(parse(module.text)) - _names_in(tree)
    imports = (each for each in statements_in(tree.body) if isinstance(each, ast.Import | ast.ImportFrom))
    names = ((alias.lineno, alias.asname or alias.name) for each in imports for alias in each.names)
    return text, [(line, name) for line, name in names if name.partition(".")[0] in unused]


def lifted(module: Module, edits: Iterable[Edit]) -> str:
    """The program that `edit` gives, with every line where it was, so that tracebacks fit the real file."""
    text = applied(module.text, edits, keep_lines=True)
    _parsed(module, text)
    return text


def applied(text: str, edits: Iterable[Edit], *, keep_lines: bool = False) -> str:
    pieces, at = [], 0
    for start, end, new in sorted(set(edits)):
        gone = text[max(at, start) : end]
        pieces += [text[at:start], new, *(_BREAK.findall(gone) if keep_lines else ())]
        at = max(at, end)
    return "".join(pieces) + text[at:]


def _parsed(module: Module, text: str) -> ast.Module:
    try:
        return parse(text)
    except (SyntaxError, RecursionError, MemoryError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else "it is nested too deeply"
        raise InputError(
            f"{shown(module.path)} would not parse without its skips ({cause}), so it was left as it is"
        ) from None


def _names_in(tree: ast.Module) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
