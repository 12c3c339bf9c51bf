"""Where suites, skiplists and machines are found: in the project, else among those that ship."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from disttest.core.accelerators import installed_software
from disttest.core.config.defaults import Defaults, load_defaults
from disttest.core.config.machines import load_machine
from disttest.core.config.nodes import Node
from disttest.core.config.yamlfile import load_yaml, matrix_keys_in, yaml_files
from disttest.core.errors import InputError
from disttest.core.files import shown
from disttest.core.git import Repository, find_repository, is_hash
from disttest.core.pytorch_checkout import PYTORCH_SUITE, RUN_TEST, is_run_test, is_whole_checkout
from disttest.core.skiplists import Skiplist, load_skiplist
from disttest.core.suite import Suite
from disttest.core.text import suggest
from disttest.hardware.machine import Machine

FOLDERS = {"suite": "suites", "skiplist": "skiplists", "machine": "configs/machines"}

_PACKAGE = Path(__file__).resolve().parent.parent
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


def shipped_files(kind: str) -> list[Path]:
    return yaml_files(SHIPPED / FOLDERS[kind])


def name_of_file(path: Path) -> str:
    """What the suite, skiplist or machine in that file is called."""
    return PYTORCH_SUITE if is_run_test(path) else path.stem


def read_root(manifest: Path, document: Node) -> Path:
    """The folder at which the suite's ids start."""
    node = document.child("root")
    root = "." if node.value is None else os.path.expanduser(node.expanded())
    return (manifest.parent / root).resolve()


def find_project(start: Path | None = None) -> "Project":
    """That of the current folder, or of `start`, which is itself one if it has any of a project's folders."""
    folder = (start or Path.cwd()).resolve()
    if start and any((folder / name).is_dir() for name in FOLDERS.values()):
        return Project(folder)
    return project_around(folder)


def project_around(folder: Path) -> "Project":
    """The nearest folder upward with `suites/`, `skiplists/` or a PyTorch checkout, else `folder` itself."""
    with_lists = None
    for up in (folder, *folder.parents):
        # A folder of tests may be called `skiplists`, and must not hide the project's suites.
        if os.path.isdir(up / "suites"):
            return Project(up)
        with_lists = with_lists or (up if os.path.isdir(up / "skiplists") else None)
        if os.path.isfile(up / RUN_TEST):
            return Project(with_lists or up)
    return Project(with_lists or folder)


@dataclass(frozen=True)
class Project:
    """`kind` is always one of the keys of `FOLDERS`."""

    root: Path

    @property
    def defaults_file(self) -> Path | None:
        return next((path for path in yaml_files(self.root / "configs") if path.stem == "disttest"), None)

    @cached_property
    def run_test(self) -> Path | None:
        """The runner of the PyTorch checkout that the project is, or lies in."""
        return next(filter(os.path.isfile, (up / RUN_TEST for up in (self.root, *self.root.parents))), None)

    @cached_property
    def defaults(self) -> Defaults:
        return load_defaults(self.defaults_file, self.root) if self.defaults_file else Defaults()

    def repository(self, suites: Sequence[Suite] = ()) -> Repository | None:
        """The repository that holds the tests. For shipped suites, it is the project's."""
        return find_repository((*(suite.root for suite in suites if not suite.shipped), self.root))

    def commit(self, name: str) -> str:
        """The hash of a tag, a branch or `HEAD`. A name that git does not know stays as it is."""
        repository = None if is_hash(name) else self.repository()
        return (repository and repository.commit_named(name)) or name

    def own_files(self, kind: str) -> list[Path]:
        """In a PyTorch checkout without manifests, `run_test.py` stands for one."""
        found = yaml_files(self.root / FOLDERS[kind])
        return found or (self._pytorch_manifests() if kind == "suite" else [])

    def _pytorch_manifests(self) -> list[Path]:
        script = self.run_test
        return [script] if script and is_whole_checkout(script.parent.parent) else []

    def names(self, kind: str) -> list[str]:
        pytorchs = self._pytorch_manifests() if kind == "suite" else []
        return sorted(set(map(name_of_file, (*self.own_files(kind), *pytorchs, *shipped_files(kind)))))

    def skiplists(self, names: Sequence[str | Path], suites: Sequence[Suite]) -> list[Skiplist]:
        """The named lists; without names the project's own, and for shipped suites the shipped ones."""
        paths = [self.locate("skiplist", name) for name in names] if names else self.own_files("skiplist")
        if not names and any(suite.shipped for suite in suites):
            own = {path.stem for path in paths}
            paths += [path for path in shipped_files("skiplist") if path.stem not in own]
        keys = matrix_keys_in(self.root / "suites").union(*(suite.matrix for suite in suites))
        lists = []
        for path in dict.fromkeys(paths):
            shipped = self.is_shipped("skiplist", path)
            skiplist = load_skiplist(path, keys)
            lists.append(replace(skiplist, shipped=shipped, shipped_suites_only=shipped and not names))
        lists += (each for suite in suites for each in suite.skiplists)
        roots = tuple(self.roots()) if lists else ()
        return [replace(each, roots=roots) for each in lists]

    def roots(self) -> list[Path]:
        """The folders at which the paths in its skiplists may start."""
        return [self.root, *self.suite_roots()]

    def file_from(self, starts: Collection[str], file: str) -> Path | None:
        """The file of a reported id, where the folders that its runs recorded leave no doubt."""
        paths = {os.path.normpath(self.root / start / file) for start in starts}
        found = list(filter(os.path.isfile, paths))
        return Path(found[0]) if len(found) == 1 else None

    def suite_roots(self) -> list[Path]:
        """The folders at which the ids of the project's own suites start, and those of a PyTorch checkout."""
        roots = [self.run_test.parent] if self.run_test else []
        for path in yaml_files(self.root / "suites"):
            # Reports are often read on a machine that lacks a variable which a manifest needs.
            with suppress(InputError):
                roots.append(read_root(path, load_yaml(path)))
        return roots

    def machine(self, name_or_file: str | Path) -> Machine:
        return load_machine(self.locate("machine", name_or_file), installed_software())

    def locate(self, kind: str, name_or_file: str | Path) -> Path:
        text = str(name_or_file)
        as_file = Path(os.path.abspath(text))
        if (os.sep in text or as_file.suffix.lower() in (".yaml", ".yml")) and os.path.exists(as_file):
            return as_file
        for folder in (self.root, SHIPPED):
            found = [path for path in yaml_files(folder / FOLDERS[kind]) if text in (path.stem, path.name)]
            if len(found) > 1:
                raise InputError(f"{kind} {text!r} is both {shown(found[0])} and {shown(found[1])}; keep one")
            if found:
                return found[0]
        if (kind, text) == ("suite", PYTORCH_SUITE):
            if self.run_test:
                return self.run_test
            raise InputError(
                f"{text} needs a PyTorch checkout, and no folder from here upward has {RUN_TEST}"
            )
        if os.path.isfile(as_file):
            return as_file
        if os.sep in text:
            raise InputError(f"{text}: no such {kind} file")
        raise InputError(f"no {kind} named {text!r}{suggest(text, self.names(kind))}")

    def is_shipped(self, kind: str, path: Path) -> bool:
        # In disttest's own checkout the shipped files are the project's.
        return self.root != SHIPPED and path.parent == SHIPPED / FOLDERS[kind]
