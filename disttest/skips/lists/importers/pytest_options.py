"""A line of pytest's own options, as in a script or under `addopts`."""

import re
import shlex

from disttest.core.patterns import literal
from disttest.skips.lists.importers.found import FoundList, FoundTest
from disttest.skips.lists.importers.names import as_prefix

_START = re.compile(r"(?:addopts\s*=\s*)?(?=--?[a-zA-Z](?!\w*[.:/]))|addopts\s*=\s*")
_WORD = r"[\w+./\[\]-]+"
_KEYWORDS = "the words of -k were taken as parts of ids; pytest also matches marks, and ignores case"


def read_options(line: str, number: int, comment: str, found: FoundList) -> bool:
    """False where the line is something else."""
    if not (start := _START.match(line)):
        return False
    text = line[start.end() :].removesuffix("\\").strip()
    try:
        # People who keep one id a line do not quote the spaces in its parameters.
        alone = re.fullmatch(r"(--deselect)[=\s]+([^\s'\"]+\[(?:(?! -).)*\])", text)
        words = list(alone.groups()) if alone else shlex.split(text)
    except ValueError as error:
        found.leave_out(number, line, str(error).lower())
        return True
    while words:
        option, equals, value = words.pop(0).partition("=")
        if not equals and words and not words[0].startswith("-"):
            value = words.pop(0)
        patterns = _patterns(option, value.removeprefix("./")) if value else []
        found.tests += (FoundTest(pattern, number, comment=comment) for pattern in patterns)
        if patterns and option == "-k":
            found.warn(number, _KEYWORDS)
        if not patterns:
            found.leave_out(number, f"{option} {value}".strip(), "a skiplist cannot say this")
    return True


def _patterns(option: str, value: str) -> list[str]:
    if option == "--deselect":
        return [as_prefix(literal(value))]  # pytest drops every id that starts with it.
    if option == "--ignore":
        return [value if value.endswith((".py", "/")) else value + "/"]
    if option == "--ignore-glob" and not re.search(r"[?\[]", value):
        # It is matched against paths, where a pattern would also match the names of tests.
        return [value if value.endswith(".py") else value + (".py" if value.endswith("*") else "/*.py")]
    if option == "-k" and re.fullmatch(rf"\s*not {_WORD}(\s+and\s+not {_WORD})*\s*", value):
        return [f"*{word}*" for word in re.findall(rf"\bnot ({_WORD})", value)]
    return []
