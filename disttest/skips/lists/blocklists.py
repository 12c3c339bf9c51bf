"""Taking names out of the blocklists in PyTorch's `run_test.py`, each with the line that it has to itself."""

import re
from collections.abc import Collection

NOT_ON_ITS_OWN_LINE = "run_test.py does not have this name on a line of its own, so remove it by hand"


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)


def has_own_line(text: str, line: int, pattern: str) -> bool:
    """`pattern` is what the suite has made of the name."""
    name = re.escape(pattern.removesuffix(".py").removesuffix("*"))
    return bool(re.fullmatch(rf"""\s*(["']){name}\1\s*,?\s*(#.*)?\s*""", _lines(text)[line - 1]))


def remove_lines(text: str, lines: Collection[int]) -> str:
    return "".join(line for number, line in enumerate(_lines(text), 1) if number not in lines)
