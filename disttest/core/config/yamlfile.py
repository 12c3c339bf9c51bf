"""Find YAML files, and read their text into nodes.

Nodes are built from the parser's events, as libyaml's own composer recurses without a limit, lets a
duplicate key win, and leaves aliases uncounted.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from disttest.core.config.nodes import Node
from disttest.core.errors import InputError
from disttest.core.files import read_text, shown

MAX_DEPTH = 32
"""Far beyond any of our formats, and far below Python's limit of recursion."""
MAX_ALIASED_VALUES = 1_000_000
"""Aliases of aliases let a few lines stand for billions of values, which a reader would walk for ever."""

_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_CORE_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|seq|map|timestamp)")
_NO_BREAK_SPACE = re.compile(r"^ *(-|(- )?\w+:)?\xa0", re.MULTILINE)
# What a line with a syntax error may look like, and how to mend it.
_HINTS = (
    (r"^ *\t", "indent with spaces, not tabs"),
    (r"^(<{7}|={7}|>{7})", "the file has an unresolved merge conflict"),
    (r":\s+[>!]=?\s*\w", 'put a comparison in quotes, as in ">=2"'),
    (r"(^|[\s\[,])\*", "put a pattern that starts with * in quotes"),
    (r"[\[{].*\w\[", "inside [...], put an id that has brackets in quotes"),
    (r"^\s*(- )?\w+: [^\"'{\[]*: ", "put text that has ': ' in quotes"),
    (r"^```", "remove the Markdown fence"),
)


def load_yaml(path: Path) -> Node:
    return parse_yaml(read_text(path), shown(path))


def parse_yaml(text: str, origin: str) -> Node:
    import yaml

    # Text pasted from a web page has these. YAML would take them for part of a word.
    if "\xa0" in text and (found := _NO_BREAK_SPACE.search(text)):
        line = text.count("\n", 0, found.start()) + 1
        raise InputError(f"{origin}:{line}: a no-break space stands where YAML needs a plain one")
    try:
        return _Composer(yaml_loader()(text).get_event, origin).stream()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, origin) from None
    except yaml.reader.ReaderError as error:
        character = int(error.character)
        line = text.count("\n", 0, max(text.find(chr(max(character, 0))), 0)) + 1
        raise InputError(f"{origin}:{line}: YAML does not allow the character U+{character:04X}") from None


def yaml_loader() -> Any:
    """libyaml's where PyYAML has it. PyYAML is slow to import, and many commands read no YAML."""
    import yaml

    return getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def _syntax_error(error: Any, text: str, origin: str) -> InputError:
    lines = text.split("\n")
    number = min(error.problem_mark.line + 1, len(lines))
    cause = error.problem
    if error.context_mark and error.context_mark.line + 1 != number:
        cause += f" {error.context} that starts on line {error.context_mark.line + 1}"
    line = lines[number - 1][:1000]
    hint = next((f"; {hint}" for pattern, hint in _HINTS if re.search(pattern, line)), "")
    return InputError(f"{origin}:{number}: not valid YAML: {cause}{hint}")


class _Composer:
    """Builds nodes from the parser's events, which it knows by the names of their classes."""

    def __init__(self, next_event: Callable[[], Any], origin: str) -> None:
        self._next_event, self._origin = next_event, origin
        self._anchors: dict[str, tuple[Node, int]] = {}
        """Each anchor's node, and how many values it stands for."""
        self._values = self._aliased = 0

    def stream(self) -> Node:
        """The one document that is not empty."""
        root = Node(None, self._origin, 1)
        while event := self._next_event():
            if type(event).__name__ == "DocumentStartEvent":
                node = self._node(self._next_event(), 0)
                if root.value is None:
                    root = node
                elif node.value is not None:
                    raise node.error("a second YAML document starts here; a file holds one")
        return root

    def _node(self, event: Any, depth: int) -> Node:
        kind, node = type(event).__name__, Node(None, self._origin, event.start_mark.line + 1)
        if kind == "AliasEvent":
            return self._alias(event.anchor, node)
        if event.tag and not _CORE_TAG.fullmatch(event.tag):
            raise node.error(f"YAML reads {event.tag!r} as a tag; put text that starts with ! in quotes")
        values_before = self._values
        self._values += 1
        if kind == "ScalarEvent":
            node.value = event.value if event.style or event.tag or event.value not in _NULLS else None
        elif depth == MAX_DEPTH:
            raise node.error(f"nested deeper than the limit of {MAX_DEPTH} levels")
        else:
            items = []
            while not type(inner := self._next_event()).__name__.endswith("EndEvent"):
                items.append(self._node(inner, depth + 1))
            node.value = items if kind == "SequenceStartEvent" else _mapping(items)
        if event.anchor:
            self._anchors[event.anchor] = replace(node), self._values - values_before
        return node

    def _alias(self, anchor: str, here: Node) -> Node:
        if anchor not in self._anchors:
            raise here.error(f"*{anchor} names no anchor; put a pattern that starts with * in quotes")
        node, size = self._anchors[anchor]
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise here.error(f"aliases expand to more than the limit of {MAX_ALIASED_VALUES:,} values")
        return replace(node, line=here.line)


def _mapping(keys_and_values: list[Node]) -> dict[str, Node]:
    values: dict[str, Node] = {}
    for key, node in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
        node.key, name = key, key.text()
        if name in values:
            first = values[name].key or values[name]
            raise node.key_error(f"duplicate key {name!r}, first given on line {first.line}")
        values[name] = node
    for merged in values.pop("<<").items() if "<<" in values else ():
        for name, node in merged.mapping().items():
            values.setdefault(name, node)
    return values


def yaml_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        return []
    # Editors leave hidden lock and backup files beside the real ones.
    files = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(path for path in files if path.suffix.lower() in (".yaml", ".yml"))


def matrix_keys_in(folder: Path) -> set[str]:
    """The matrix keys of a folder's manifests. One that is broken is reported where it is used."""
    keys: set[str] = set()
    for path in yaml_files(folder):
        with suppress(InputError):
            keys.update(load_yaml(path).child("matrix").mapping())
    return keys
