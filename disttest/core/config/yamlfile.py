"""YAML text to nodes.

Nodes are built from the parser's events, as libyaml's own composer recurses without a limit, lets a
duplicate key win, and leaves aliases uncounted.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from disttest.core.config.nodes import Node
from disttest.core.errors import InputError
from disttest.core.files import read_text, shown

MAX_DEPTH = 32
MAX_ALIASED_VALUES = 1_000_000

_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_CORE_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|seq|map|timestamp)")
_NO_BREAK_SPACE = re.compile(r"^ *(-|(- )?\w+:)?\xa0", re.MULTILINE)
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
    builder = _Builder(origin)
    handlers = {
        yaml.ScalarEvent: builder.scalar,
        yaml.AliasEvent: builder.alias,
        yaml.SequenceStartEvent: lambda event: builder.open(event, []),
        yaml.MappingStartEvent: lambda event: builder.open(event, {}),
        yaml.SequenceEndEvent: builder.close,
        yaml.MappingEndEvent: builder.close,
    }
    try:
        parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)(text)
        while event := parser.get_event():
            if handler := handlers.get(type(event)):
                handler(event)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, origin) from None
    except yaml.reader.ReaderError as error:
        character = int(error.character)
        line = text.count("\n", 0, max(text.find(chr(max(character, 0))), 0)) + 1
        raise InputError(f"{origin}:{line}: YAML does not allow the character U+{character:04X}") from None
    return builder.root or Node(None, origin, 1)


def _syntax_error(error: Any, text: str, origin: str) -> InputError:
    lines = text.split("\n")
    number = min(error.problem_mark.line + 1, len(lines))
    cause = error.problem
    if error.context_mark and error.context_mark.line + 1 != number:
        cause += f" {error.context} that starts on line {error.context_mark.line + 1}"
    line = lines[number - 1][:1000]
    hint = next((f"; {hint}" for pattern, hint in _HINTS if re.search(pattern, line)), "")
    return InputError(f"{origin}:{number}: not valid YAML: {cause}{hint}")


@dataclass(slots=True)
class _Open:
    """A list or mapping whose end has not come yet."""

    node: Node
    anchor: str | None
    values_before: int
    key: Node | None = None


class _Builder:
    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.root: Node | None = None
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Node, int]] = {}
        self._values = 0
        self._aliased = 0

    def scalar(self, event: Any) -> None:
        is_null = not event.style and not event.tag and event.value in _NULLS
        node = self._node(event, None if is_null else event.value)
        if event.anchor:
            self._anchors[event.anchor] = replace(node), 1
        self._add(node)

    def alias(self, event: Any) -> None:
        here = Node(None, self.origin, event.start_mark.line + 1)
        if event.anchor not in self._anchors:
            raise here.error(f"*{event.anchor} names no anchor; put a pattern that starts with * in quotes")
        node, size = self._anchors[event.anchor]
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise here.error(f"aliases expand to more than the limit of {MAX_ALIASED_VALUES:,} values")
        self._add(replace(node, line=here.line))

    def open(self, event: Any, empty: list[Node] | dict[str, Node]) -> None:
        node = self._node(event, empty)
        if len(self._open) == MAX_DEPTH:
            raise node.error(f"nested deeper than the limit of {MAX_DEPTH} levels")
        self._open.append(_Open(node, event.anchor, self._values - 1))

    def close(self, event: Any) -> None:
        closed = self._open.pop()
        values = closed.node.value
        if isinstance(values, dict) and "<<" in values:
            for merged in values.pop("<<").items():
                for key, node in merged.mapping().items():
                    values.setdefault(key, node)
        if closed.anchor:
            self._anchors[closed.anchor] = replace(closed.node), self._values - closed.values_before
        self._add(closed.node)

    def _node(self, event: Any, value: str | list[Node] | dict[str, Node] | None) -> Node:
        node = Node(value, self.origin, event.start_mark.line + 1)
        self._values += 1
        if event.tag and not _CORE_TAG.fullmatch(event.tag):
            raise node.error(f"YAML reads {event.tag!r} as a tag; put text that starts with ! in quotes")
        return node

    def _add(self, node: Node) -> None:
        if not self._open:
            if self.root and self.root.value is not None and node.value is not None:
                raise node.error("a second YAML document starts here; a file holds one")
            if self.root is None or self.root.value is None:
                self.root = node
            return
        parent = self._open[-1]
        values = parent.node.value
        if isinstance(values, list):
            values.append(node)
        elif parent.key is None:
            parent.key = node
        elif isinstance(values, dict):
            node.key, parent.key = parent.key, None
            name = node.key.text()
            if name in values:
                first = values[name].key or values[name]
                raise node.key_error(f"duplicate key {name!r}, first given on line {first.line}")
            values[name] = node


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
        with suppress(InputError, KeyError):
            keys.update(load_yaml(path).mapping()["matrix"].mapping())
    return keys
