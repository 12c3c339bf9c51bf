"""Only `compat` uses the private parts of other packages."""

import ast
from pathlib import Path

import disttest

PACKAGE = Path(disttest.__file__).parent
DOCUMENTED = {"os._exit"}


def used_names(source):
    """Each name that the source imports, and each attribute that it takes of one, in full."""
    nodes, imported = list(ast.walk(ast.parse(source))), {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported.update({each.asname or each.name: start + each.name for each in node.names})
    yield from imported.values()
    for node in nodes:
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            if first in imported and rest.replace(".", "").isidentifier():
                yield f"{imported[first]}.{rest}"


def private_names(source):
    def is_private(name):
        return any(part.startswith("_") and not part.endswith("__") for part in name.split("."))

    foreign = {name for name in used_names(source) if not name.startswith("disttest.")}
    return set(filter(is_private, foreign - DOCUMENTED))


def test_a_private_name_is_found():
    source = "import os, sys\nfrom _pytest import nodes\nsys._getframe(1)\nos._exit(0)\nsys.__stdout__"
    assert private_names(source) == {"sys._getframe", "_pytest.nodes"}


def test_no_other_module_uses_one():
    files = [path for path in PACKAGE.rglob("*.py") if path.parent != PACKAGE / "runner/worker/compat"]
    assert {path: names for path in files if (names := private_names(path.read_text()))} == {}
