"""The settings that a manifest, an override or a mark gives its tests.

To add one, give `Settings` a field and `SETTINGS` a row. `make reference` then writes it into the schema and
the manual.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from disttest.core.config.conditions import TEST_FACTS, Condition, check_backend, parse_condition
from disttest.core.config.nodes import BOOLEAN, SCALAR, SECONDS, TEXT, TEXTS, Kind, Node, choice, integer
from disttest.core.suite import PerGpu, Settings
from disttest.core.text import suggest

MAX_WORLD_SIZE = 1024
ISOLATION = choice("test", "class", "file", "session")
PER_GPU_KEYS = ("per_gpu", "min", "max", "cpu")
RANKS = integer(1, MAX_WORLD_SIZE)

_PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_][\w.-]*\})\}|\{([A-Za-z_][\w.-]*)\}")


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
        text = value.expanded(lambda found: re.sub(r"\{[A-Za-z_][\w.-]*\}", r"{\g<0>}", found))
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


def _requires(node: Node, matrix_keys: Collection[str]) -> tuple[Condition, ...]:
    return (parse_condition(node, extra_keys=matrix_keys),)


MODULES = Kind(TEXTS.schema, _modules)
_PER_GPU = {
    "type": "object",
    "properties": {"per_gpu": {"const": True}, **dict.fromkeys(PER_GPU_KEYS[1:], RANKS.schema)},
    "required": ["per_gpu"],
    "additionalProperties": False,
}


class Setting(NamedTuple):
    kind: Kind
    meaning: str
    """In Markdown, for the manual and the schema."""
    unset: str = ""
    """The default in words, for a setting whose value in `Settings` is None."""
    adds_up: bool = False
    """A later value extends the earlier ones."""


SETTINGS = {
    "launch": Setting(
        choice("self", "ranks"),
        "`self`: a test starts its own ranks, if any. `ranks`: disttest starts them, and each runs the test.",
    ),
    "world_size": Setting(
        Kind({"anyOf": [RANKS.schema, _PER_GPU]}, _world_size),
        "The number of ranks. `{per_gpu: true, min: 2, max: 8, cpu: 3}` means one rank for each GPU, and "
        "`cpu` ranks, if given, where there is no GPU. With fewer than `min` GPUs the test is skipped, "
        "unless its backend can run on the CPU, as gloo can: it then has `cpu` ranks and sees no GPU.",
        unset="2 under `launch: ranks`",
    ),
    "nodes": Setting(
        RANKS,
        "Launched ranks are laid out as [this many nodes](running.md#who-starts-the-ranks). "
        "The test is skipped if they cannot be split evenly.",
    ),
    "backend": Setting(
        Kind(TEXT.schema, _backend),
        "The backend of `torch.distributed`. The test is skipped if this torch lacks it, or if nccl or xccl "
        "would have fewer GPUs than ranks.",
    ),
    "env": Setting(
        Kind({"type": "object", "additionalProperties": SCALAR}, _env),
        "Variables, set before the file is imported. `{backend}`, `{world_size}`, `{root}` and matrix keys "
        "are filled in, and `${VAR}` expands. `{{name}}` gives `{name}`.",
    ),
    "requires": Setting(
        Kind({"$ref": "#/definitions/condition"}, _requires),
        "A [condition](suites.md#conditions). Where it fails, the test skips and says why.",
        adds_up=True,
    ),
    "timeout": Setting(
        SECONDS, "Seconds for one test; `90s`, `5m` and `1h` work too. On virtual GPUs the default is 900."
    ),
    "import_timeout": Setting(
        SECONDS, "Seconds for importing and collecting a file.", unset="`timeout`, 30 at least"
    ),
    "retries": Setting(integer(0), "Further attempts after a failure."),
    "start": Setting(choice("warm", "cold"), "`cold` starts every process in a new interpreter."),
    "isolation": Setting(
        ISOLATION,
        "How long tests [share their processes](running.md#isolation) and fixtures. `session` is as under "
        "pytest. `test`, `class` and `file` start new ones for each, and after a failure.",
        unset="`session`; `test` with the `disttest` mark; `class` in a `MultiProcContinuousTest`",
    ),
    "parallel": Setting(
        BOOLEAN,
        "`true` runs tests at once, as `-j auto` does. `false` runs the tests of one file one at a time, "
        "even with `-j`.",
        unset="only with `-j`",
    ),
    "alone": Setting(BOOLEAN, "No other test runs beside it. This is for tests that fail on a busy machine."),
    "lock": Setting(TEXTS, "Names of locks. Tests with the same one never run at once.", adds_up=True),
    "gpus": Setting(
        integer(0),
        "The test gets this many GPUs to itself, and skips where there are fewer. With `launch: ranks` and "
        "a GPU backend it is the world size at least.",
        unset="all",
    ),
    "gpu_share": Setting(integer(1), "How many tests with `gpus` may use the same GPUs at once."),
    "strict_devices": Setting(BOOLEAN, "Fail a rank that opens a context on another rank's GPU."),
    "check_rank_exits": Setting(BOOLEAN, "`false`: a rank that dies does not by itself fail the test."),
    "preload": Setting(
        MODULES,
        "Modules to import ahead, for all files and ranks, before any `conftest.py`. One that starts the "
        "GPU driver, as torch 2.11's `common_device_type` does, makes every test start cold.",
        adds_up=True,
    ),
    "pytest_args": Setting(
        TEXTS,
        "[Options for pytest](running.md#options-for-pytest), as a list such as `[-m, slow]`. "
        "They hold for whole files.",
        adds_up=True,
    ),
    "ignore_env": Setting(
        TEXTS, "Variables that a test may change without its ranks importing the file again.", adds_up=True
    ),
}


def read_settings(given: Mapping[str, Node], matrix_keys: Collection[str]) -> dict[str, Any]:
    """The settings among a mapping's fields, by the field names of `Settings`."""
    # The readers of these two also take the matrix's keys, which their values may name.
    extra = dict.fromkeys(("env", "requires"), (matrix_keys,))
    settings = ((key, node) for key, node in given.items() if key in SETTINGS)
    return {key: SETTINGS[key].kind.read(node, *extra.get(key, ())) for key, node in settings}


def read_mark(keywords: Mapping[str, Any], place: str, matrix_keys: Collection[str]) -> dict[str, Any]:
    given = Node.of(keywords, place).fields(SETTINGS)
    return {"launch": "ranks", **read_settings(given, matrix_keys)}


def apply_changes(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Lists add up and `env` merges; any other setting replaces the earlier one."""
    merged = dict(changes)
    for key in changes:
        if SETTINGS[key].adds_up:
            both = (*getattr(settings, key), *changes[key])
            merged[key] = both if key == "pytest_args" else tuple(dict.fromkeys(both))
    if "env" in changes:
        merged["env"] = tuple(sorted(dict((*settings.env, *changes["env"])).items()))
    return replace(settings, **merged)


def fill_placeholders(text: str, values: Mapping[str, object]) -> str:
    """`{name}` gives its value, or nothing where the test has none, and `{{name}}` gives `{name}`."""
    return _PLACEHOLDER.sub(lambda match: match[1] or str(values.get(match[2], "")), text)
