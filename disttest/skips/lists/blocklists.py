"""Taking names out of the blocklists in PyTorch's `run_test.py`, each with the line that it has to itself."""

import ast
import re
from collections.abc import Collection

from disttest.skips.source.modules import parse

NOT_ON_ITS_OWN_LINE = "this name is under a condition, or has no line of its own in a list; remove it by hand"


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)


def has_own_line(text: str, line: int, pattern: str) -> bool:
    """`pattern` is what the suite has made of the name."""
    # Without its line, `append("name")` would break. Under an `if`, it may be for untried hardware.
    plain = (each for each in parse(text).body if not hasattr(each, "body"))
    lists = (node for each in plain for node in ast.walk(each) if isinstance(node, ast.List))
    if not any(item.lineno == item.end_lineno == line for each in lists for item in each.elts):
        return False
    name = re.escape(pattern.removesuffix(".py").removesuffix("*"))
    return bool(re.fullmatch(rf"""\s*(["']){name}\1\s*,?\s*(#.*)?\s*""", _lines(text)[line - 1]))


def remove_lines(text: str, lines: Collection[int]) -> str:
    return "".join(line for number, line in enumerate(_lines(text), 1) if number not in lines)
