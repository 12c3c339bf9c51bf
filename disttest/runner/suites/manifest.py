"""Manifests, and the suite that stands in for one when paths are given."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from disttest.core.config.conditions import TEST_FACTS, check_backend
from disttest.core.config.nodes import Node, read_pattern
from disttest.core.config.yamlfile import load_yaml
from disttest.core.errors import InputError
from disttest.core.ids import split_path
from disttest.core.patterns import EVERYTHING, Pattern
from disttest.core.project import Project, read_root, shipped_files
from disttest.core.pytorch_checkout import is_run_test
from disttest.core.suite import Override, Settings, Suite
from disttest.core.text import nearest
from disttest.hardware.machine import FACTS
from disttest.runner.suites.settings import RANKS, SETTINGS, apply_changes, read_settings

SUITE_KEYS = ("description", "root", "tests", "exclude", "matrix", "overrides", *SETTINGS)
MAX_VARIANTS = 10_000
NUMBERS_IN_A_MATRIX = ("world_size", "nodes")


def find_suite(project: Project, name_or_file: str | Path) -> Suite:
    path = project.locate("suite", name_or_file)
    if is_run_test(path):
        from disttest.runner.suites.pytorch_suite import pytorch_suite

        return pytorch_suite(path)
    return load_suite(path, shipped=project.is_shipped("suite", path))


def all_suites(project: Project) -> list[Suite]:
    """The project's own suites, else the shipped ones."""
    return [find_suite(project, path) for path in project.own_files("suite") or shipped_files("suite")]


def readable_suites(project: Project, names: Iterable[str | Path]) -> Iterator[Suite]:
    """Those of these suites that load. A manifest may need a variable that this machine lacks."""
    for name in names:
        with suppress(InputError):
            yield find_suite(project, name)


def load_suite(path: Path, *, shipped: bool = False) -> Suite:
    document = load_yaml(path)
    if document.value is None:
        raise document.error("the manifest is empty; `disttest init FOLDER` writes a first one")
    given = document.document(SUITE_KEYS)
    matrix = _matrix(document.child("matrix"))
    for key in TEST_FACTS:
        if key in given and key in matrix:
            raise given[key].error("it is in the matrix too; keep one of the two")
    tests = document.mapping().get("tests")
    if tests and not tests.items():
        raise tests.error("the list is empty; leave it out to run every test file under root")
    return Suite(
        name=path.stem,
        root=read_root(path, document),
        tests=_patterns(tests, matrix) if tests else (EVERYTHING,),
        exclude=_patterns(document.child("exclude"), matrix),
        matrix=matrix,
        settings=apply_changes(Settings(), read_settings(given, matrix)),
        overrides=tuple(_override(item, matrix) for item in document.child("overrides").items()),
        description=given["description"].text(empty=True).strip() if "description" in given else "",
        manifest=path,
        shipped=shipped,
        places=_places(document),
    )


def _places(document: Node) -> dict[tuple[str, str], str]:
    """A pattern that is given twice has its first place."""
    lists = [(key, document.child(key)) for key in ("tests", "exclude")]
    lists += [("overrides", override.child("tests")) for override in document.child("overrides").items()]
    patterns = [((key, item.text()), item.place) for key, node in lists for item in node.items()]
    return {**dict(reversed(patterns)), ("root", ""): document.child("root").place}


def _override(node: Node, matrix: dict[str, tuple[str, ...]]) -> Override:
    if refused := node.mapping().get("matrix"):
        raise refused.key_error(
            "an override cannot change the matrix; exclude variants instead, as in test_x.py@backend=nccl"
        )
    given = node.fields(("tests", *SETTINGS), required=["tests"])
    return Override(_patterns(given["tests"], matrix), read_settings(given, matrix))


def _patterns(node: Node, matrix: dict[str, tuple[str, ...]]) -> tuple[str, ...]:
    for item in node.items():
        for key, value in Pattern.parse(read_pattern(item)).variant:
            if key not in matrix:
                raise item.error(f"the matrix has no key {key!r}")
            if "*" not in value and value not in matrix[key]:
                raise item.error(f"the matrix has no {key} {value!r}, only {', '.join(matrix[key])}")
    return node.texts()


def _matrix(node: Node) -> dict[str, tuple[str, ...]]:
    matrix = {}
    for key, values in node.mapping().items():
        if not re.fullmatch(r"[A-Za-z_][\w.-]*", key):
            raise values.key_error(f"matrix key {key!r} must be a word of letters, digits, _, . and -")
        if key in (*FACTS, "root"):
            hint = "; did you mean 'backend'?" if key == "backends" else "; choose another name"
            raise values.key_error(f"{key!r} is reserved and cannot be a matrix key{hint}")
        texts = tuple(_matrix_value(key, item) for item in values.items())
        if not texts:
            raise values.error("has no values, so the suite would have no tests")
        if len(set(texts)) < len(texts):
            raise values.error("a value is given twice")
        matrix[key] = texts
    if math.prod(map(len, matrix.values())) > MAX_VARIANTS:
        raise node.error(f"has more than the limit of {MAX_VARIANTS:,} variants")
    return matrix


def _matrix_value(key: str, node: Node) -> str:
    if key in NUMBERS_IN_A_MATRIX:
        return str(RANKS.read(node))
    text = node.text()
    if re.search(r"[,@\[\]:/*\n]", text):
        raise node.error(f"matrix value {text!r} enters test ids, so it cannot hold any of , @ [ ] : / *")
    if key == "backend":
        check_backend(text, node)
        return text.lower()
    return text


def suite_from_paths(arguments: Sequence[str]) -> tuple[Suite, list[str]]:
    """A suite for paths and ids from the command line, and those ids from its root."""
    here = Path.cwd()
    split = [split_path(argument) for argument in arguments]
    paths = {text: Path(os.path.abspath(text)) for text, _ in split}
    for text, path in paths.items():
        if "*" not in text and not os.path.exists(path):
            siblings = os.listdir(path.parent) if os.path.isdir(path.parent) else []
            close = nearest(path.name, siblings)
            hint = f"; did you mean {str(Path(text).with_name(close))!r}?" if close else ""
            raise InputError(f"{text}: no such file or folder{hint or '; to name a suite, use --suite'}")
    root = here
    if not all(path.is_relative_to(here) for path in paths.values()):
        folders = (next(filter(os.path.isdir, (path, *path.parents))) for path in paths.values())
        root = Path(os.path.commonpath(list(folders)))
    ids = [paths[text].relative_to(root).as_posix() + rest for text, rest in split]
    tests = tuple(dict.fromkeys(path.relative_to(root).as_posix() for path in paths.values()))
    return Suite("paths", root, tests), ids
