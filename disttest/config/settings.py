"""The settings that a manifest, an override or a mark gives its tests."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from disttest.config.conditions import TEST_FACTS, check_backend, parse_condition
from disttest.config.nodes import Node, node_from_data
from disttest.model.suite import PerGpu, Settings
from disttest.support.spelling import suggest

MAX_WORLD_SIZE = 1024
PER_GPU_KEYS = ("per_gpu", "min", "max", "cpu")
CHOICES = {"launch": ("self", "ranks"), "start": ("warm", "cold"), "isolation": ("test", "class", "file")}

_PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_][\w.-]*\})\}|\{([A-Za-z_][\w.-]*)\}")
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hours?)", re.IGNORECASE)


def _seconds(node: Node) -> float:
    what = "a time above 0, such as 300, 90s or 5m"
    match = _DURATION.fullmatch(node.value.strip()) if isinstance(node.value, str) else None
    seconds = (
        float(match[1]) * {"s": 1, "m": 60, "h": 3600}[match[2][0].lower()] if match else node.number(what)
    )
    if not seconds:
        raise node.expected(what)
    return seconds


def _world_size(node: Node) -> int | PerGpu:
    if isinstance(node.value, list):
        raise node.error(
            "for several sizes, give the manifest a matrix, as in `matrix: {world_size: [2, 4]}`"
        )
    if not isinstance(node.value, dict):
        return node.integer(1, MAX_WORLD_SIZE)
    given = node.fields(PER_GPU_KEYS, required=["per_gpu"])
    if not given.pop("per_gpu").boolean():
        raise node.error("per_gpu can only be true; for a fixed size, give a number")
    size = PerGpu(**{key: value.integer(1, MAX_WORLD_SIZE) for key, value in given.items()})
    if size.max is not None and size.max < size.min:
        raise node.error(f"max ({size.max}) is below min ({size.min})")
    return size


def _backend(node: Node) -> str:
    if isinstance(node.value, list):
        raise node.error("for several, give the manifest a matrix, as in `matrix: {backend: [gloo, nccl]}`")
    check_backend(node.text(), node)
    return node.text().lower()


def _env(node: Node, matrix_keys: Collection[str]) -> tuple[tuple[str, str], ...]:
    placeholders = [*matrix_keys, *TEST_FACTS, "root"]
    pairs = []
    for name, value in node.mapping().items():
        if "=" in name:
            raise value.key_error(f"{name!r} cannot name a variable; write `NAME: value`")
        # What a variable expands to is literal, also where it looks like a placeholder.
        text = expand_variables(value, lambda found: re.sub(r"\{[A-Za-z_][\w.-]*\}", r"{\g<0>}", found))
        for match in _PLACEHOLDER.finditer(text):
            if match[2] and match[2] not in placeholders:
                raise value.error(f"unknown placeholder {match[0]}{suggest(match[2], placeholders)}")
        pairs.append((name, text))
    return tuple(pairs)


def _modules(node: Node) -> tuple[str, ...]:
    for item in node.items():
        if not all(part.isidentifier() for part in item.text().split(".")):
            raise item.expected("a module's name, such as torch.distributed.fsdp")
    return node.texts()


_READERS: dict[str, Callable[[Node], Any]] = {
    "launch": lambda node: node.choice(CHOICES["launch"]),
    "world_size": _world_size,
    "backend": _backend,
    "timeout": _seconds,
    "import_timeout": _seconds,
    "retries": lambda node: node.integer(0),
    "start": lambda node: node.choice(CHOICES["start"]),
    "isolation": lambda node: node.choice(CHOICES["isolation"]),
    "parallel": Node.boolean,
    "lock": Node.texts,
    "gpus": lambda node: node.integer(0),
    "gpu_share": lambda node: node.integer(1),
    "strict_devices": Node.boolean,
    "check_rank_exits": Node.boolean,
    "preload": _modules,
    "ignore_env": Node.texts,
}
SETTING_KEYS = (*_READERS, "env", "requires")
_ADDED_UP = ("requires", "lock", "preload", "ignore_env")


def read_settings(given: Mapping[str, Node], matrix_keys: Collection[str]) -> dict[str, Any]:
    """The settings among a mapping's fields, by the field names of `Settings`."""
    changes = {key: _READERS[key](node) for key, node in given.items() if key in _READERS}
    if "env" in given:
        changes["env"] = _env(given["env"], matrix_keys)
    if "requires" in given:
        changes["requires"] = (parse_condition(given["requires"], extra_keys=matrix_keys),)
    return changes


def read_mark(keywords: Mapping[str, Any], place: str, matrix_keys: Collection[str]) -> dict[str, Any]:
    given = node_from_data(keywords, place).fields(SETTING_KEYS)
    return {"launch": "ranks", **read_settings(given, matrix_keys)}


def apply_changes(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Lists add up and `env` merges; any other setting replaces the earlier one."""
    merged = dict(changes)
    for key in _ADDED_UP:
        if key in changes:
            merged[key] = tuple(dict.fromkeys((*getattr(settings, key), *changes[key])))
    if "env" in changes:
        merged["env"] = tuple(sorted(dict((*settings.env, *changes["env"])).items()))
    return replace(settings, **merged)


def fill_placeholders(text: str, values: Mapping[str, object]) -> str:
    """`{name}` gives its value, or nothing where the test has none, and `{{name}}` gives `{name}`."""
    return _PLACEHOLDER.sub(lambda match: match[1] or str(values.get(match[2], "")), text)


def expand_variables(node: Node, quote: Callable[[str], str] = str) -> str:
    """The node's text with `${NAME}` and `${NAME:-default}` filled in from the environment."""

    def expand(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name not in os.environ and default is None:
            raise node.error(f"the variable {name} is not set; set it, or write ${{{name}:-default}}")
        return quote(os.environ.get(name) or default or "")

    return _VARIABLE.sub(expand, node.text(empty=True))
