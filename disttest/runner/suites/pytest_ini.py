"""The settings of pytest's configuration that say which files hold tests."""

import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import iniconfig

from disttest.core.errors import InputError
from disttest.core.files import read_text, shown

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


def pytest_rules(folder: Path) -> PytestRules:
    """The rules of the nearest file upward that configures pytest."""
    for path in (up / name for up in (folder, *folder.parents) for name in CONFIGURATION_FILES):
        if not os.path.isfile(path):
            continue
        try:
            section = _toml_section(path) if path.suffix == ".toml" else _ini_section(path)
            if section is not None:
                return PytestRules(
                    **{key: _words(section[key]) for key in PytestRules._fields if key in section}
                )
        except (ValueError, TypeError, AttributeError, iniconfig.ParseError) as error:
            raise InputError(f"{shown(path)}: cannot read pytest's settings: {error}") from None
    return PytestRules()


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
