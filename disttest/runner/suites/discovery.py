"""A suite's files, found by pytest's naming rules but without importing anything.

This serves what must be known before pytest starts, or without it: typos in a manifest, digests for
`--resume`, orphans, and `init`. Wherever tests are collected, pytest's own discovery has the last word.
"""

import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

import iniconfig

from disttest.core.errors import InputError
from disttest.core.files import read_text, shown
from disttest.core.patterns import Pattern
from disttest.core.suite import Suite
from disttest.core.text import nearest

# In pytest's order of precedence.
CONFIGURATION_FILES = (
    "pytest.toml",
    ".pytest.toml",
    "pytest.ini",
    ".pytest.ini",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)


class PytestRules(NamedTuple):
    python_files: tuple[str, ...] = ("test_*.py", "*_test.py")
    norecursedirs: tuple[str, ...] = (
        *("*.egg", ".*", "_darcs", "build", "CVS", "dist", "node_modules", "venv", "{arch}"),
    )
    testpaths: tuple[str, ...] = ()
    addopts: tuple[str, ...] = ()


def pytest_rules(folder: Path) -> PytestRules:
    return configuration_of(folder)[1]


def configuration_of(folder: Path) -> tuple[Path | None, PytestRules]:
    """The nearest file upward that configures pytest, and its rules."""
    for path in (up / name for up in (folder, *folder.parents) for name in CONFIGURATION_FILES):
        if not os.path.isfile(path):
            continue
        try:
            section = _toml_section(path) if path.suffix == ".toml" else _ini_section(path)
            if section is not None:
                keys = section.keys() & PytestRules._fields
                return path, PytestRules(**{key: _words(section[key]) for key in keys})
        except (ValueError, TypeError, AttributeError, iniconfig.ParseError) as error:
            raise InputError(f"{shown(path)}: cannot read pytest's settings: {error}") from None
    return None, PytestRules()


def configuration_of_suite(suite: Suite) -> tuple[Path | None, PytestRules]:
    """What pytest finds when it is given the suite's paths."""
    return configuration_of(Path(os.path.commonpath(suite_paths(suite) or [suite.root])))


def _toml_section(path: Path) -> Mapping[str, Any] | None:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib  # pytest depends on it there.

    data = tomllib.loads(read_text(path))
    if path.name != "pyproject.toml":
        return dict(data.get("pytest", {}))
    section = data.get("tool", {}).get("pytest")
    return None if section is None else dict(section.get("ini_options", section))


def _ini_section(path: Path) -> Mapping[str, Any] | None:
    text = read_text(path)
    name = "tool:pytest" if path.name == "setup.cfg" else "pytest"
    if f"[{name}]" in text and name in (sections := iniconfig.IniConfig(path, text).sections):
        return sections[name]
    return {} if path.name.endswith("pytest.ini") else None


def _words(value: Any) -> tuple[str, ...]:
    return tuple(shlex.split(value) if isinstance(value, str) else map(str, value))


def suite_files(suite: Suite) -> list[Path]:
    """Each file that `tests` may cover."""
    if not os.path.isdir(suite.root):
        raise InputError(f"{suite.place('root')}root {shown(suite.root)} is not a folder")
    files: list[Path] = []
    for text in suite.tests:
        pattern = Pattern.parse(text)
        if pattern.file and "*" not in pattern.file and not os.path.isdir(suite.root / pattern.file):
            files.append(_named_file(suite, text, suite.root / pattern.file))
            continue
        found = _files_of_pattern(suite.root, pattern)
        if not found and pattern.is_wildcard and pattern.node != "*":
            raise InputError(f"{suite.place('tests', text)}{text!r} matches no test file")
        files += found
    return list(dict.fromkeys(files))


def suite_paths(suite: Suite) -> list[Path]:
    """The files and folders that pytest is given. None lies in another, unless it is named on purpose."""
    found: list[Path] = []
    for pattern in map(Pattern.parse, suite.tests):
        if _spells_names(pattern):
            found += _files_of_pattern(suite.root, pattern)
        else:
            found.append(_start_of(suite.root, pattern))
    paths = dict.fromkeys(found)
    return [path for path in paths if path.is_file() or not any(above in paths for above in path.parents)]


def _start_of(root: Path, pattern: Pattern) -> Path:
    """The pattern's path up to the last folder before any wildcard."""
    path = pattern.node.partition("::")[0]
    return root / (os.path.dirname(path.partition("*")[0]) if "*" in path else path)


def _spells_names(pattern: Pattern) -> bool:
    """Whether it names files itself, as `check_*.py` does, so that pytest's `python_files` does not apply."""
    path = pattern.node.partition("::")[0]
    return "*" in path and path.endswith(".py") and os.path.basename(path).strip("*") != ".py"


def _named_file(suite: Suite, text: str, path: Path) -> Path:
    if os.path.isfile(path):
        return path
    known = (file.relative_to(suite.root).as_posix() for file in find_test_files(suite.root))
    file = path.relative_to(suite.root).as_posix()
    close = nearest(file, {name for file in known for name in (file, os.path.dirname(file))})
    raise InputError(
        f"{suite.place('tests', text)}no file or folder {file!r} in {shown(suite.root)}"
        + (f"; did you mean {close!r}?" if close else "")
    )


def _files_of_pattern(root: Path, pattern: Pattern) -> list[Path]:
    folder = _start_of(root, pattern)
    rules = pytest_rules(folder)
    if _spells_names(pattern):
        rules = rules._replace(python_files=("*.py",))
    return [
        file for file in _walk(folder, rules) if pattern.may_cover_file(file.relative_to(root).as_posix())
    ]


def find_test_files(folder: Path) -> list[Path]:
    return list(_walk(folder, pytest_rules(folder)))


def python_files(path: Path) -> Iterator[Path]:
    """All Python files at or below a path, helpers too, since base classes with tests live in them."""
    if not path.is_dir():
        yield path
    for folder, inside, names in os.walk(path):
        others = (name for name in inside if not name.startswith(".") and name != "node_modules")
        inside[:] = sorted(name for name in others if not _is_environment(Path(folder, name)))
        yield from (Path(folder, name) for name in sorted(names) if name.endswith(".py"))


def _walk(folder: Path, rules: PytestRules, above: frozenset[str] = frozenset()) -> Iterator[Path]:
    real = os.path.realpath(folder)
    if real in above or not os.path.isdir(folder):
        return
    try:
        children = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"cannot list {shown(folder)}: {error.strerror}") from None
    for path in children:
        if os.path.isdir(path):
            if not (_is_environment(path) or path.name == "__pycache__" or _fits(path, rules.norecursedirs)):
                yield from _walk(path, rules, above | {real})
        elif path.suffix == ".py" and _fits(path, rules.python_files) and path.is_file():
            yield path


def _is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / sign) for sign in ("pyvenv.cfg", "conda-meta/history"))


def _fits(path: Path, globs: tuple[str, ...]) -> bool:
    return any(fnmatch(str(path), f"*/{glob}") if "/" in glob else fnmatch(path.name, glob) for glob in globs)
