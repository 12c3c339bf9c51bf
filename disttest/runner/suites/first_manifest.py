"""A first manifest for a folder of tests, from reading their text. Nothing is imported."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

_STARTS_PROCESSES = re.compile(
    r"\b(spawn|start_processes|multiprocessing|subprocess|Process|elastic_launch|MultiProc\w+|MultiThreaded\w+"
    r"|DTensor\w*TestBase|FSDPTest\w*)\b"
)
_EXPECTS_LAUNCHER = re.compile(
    r"""(environ\[|environ\.get\(|getenv\()["'](LOCAL_)?RANK["'](\](?!\s*=[^=])|[,)])"""
    r"|init_process_group\((?![^()]*(rank|init_method|store))[^(),]*(,\s*\w+=[^(),]*)*\)"
)
_SETS_RANK = re.compile(r"""["']RANK["'](\]\s*=[^=]|:)|(setenv|setdefault)\(["']RANK["']""")
_FIXED_PORT = re.compile(r"""(?:MASTER_PORT["']\]?\s*[=,:]\s*["']|tcp://[\w.]+:)(\d{2,5})\b""")


def first_manifest(folder: Path, files: Sequence[Path], manifest: Path, launch: str | None) -> str:
    """The manifest's text. Without `launch`, the files that look written for torchrun get `launch: ranks`."""
    texts = {file.relative_to(folder).as_posix(): _text(file) for file in files}
    folders = {folder, *(file.parent for file in files)}
    helpers = {path for each in folders for path in each.glob("*.py")} - set(files)
    shared = "\n".join(_text(path) for path in sorted(helpers))

    for_torchrun = [] if launch else [name for name in texts if _is_for_torchrun(f"{texts[name]}\n{shared}")]
    if len(for_torchrun) == len(texts):
        launch, for_torchrun = "ranks", []

    lines = [
        f"description: {_quoted(f'The tests in {folder.name}')}",
        f"root: {_quoted(os.path.relpath(folder, manifest.parent))}",
        "tests: [.]  # every test file under root, new ones too",
    ]
    if launch == "ranks":
        lines += ["launch: ranks  # disttest starts the ranks, as torchrun would", "world_size: 2"]
    else:
        lines += ["launch: self  # each test starts its own ranks, if it has any"]
    lines += ["timeout: 300  # seconds a test", '# requires: {gpus: ">=2"}']
    if ports := sorted(set(_FIXED_PORT.findall(shared))):
        lines.append(f"lock: [{', '.join(f'port-{port}' for port in ports)}]  # a helper fixes the port")

    overrides = _override(for_torchrun, "launch: ranks  # written for torchrun", "world_size: 2")
    for port in sorted({port for text in texts.values() for port in _FIXED_PORT.findall(text)} - set(ports)):
        users = [name for name, text in texts.items() if port in _FIXED_PORT.findall(text)]
        overrides += _override(users, f"lock: port-{port}  # a fixed port: one such test at a time")
    return "\n".join([*lines, *(["overrides:", *overrides] if overrides else []), ""])


def _is_for_torchrun(text: str) -> bool:
    does_it_itself = _STARTS_PROCESSES.search(text) or _SETS_RANK.search(text)
    return not does_it_itself and bool(_EXPECTS_LAUNCHER.search(text))


def _override(files: Sequence[str], *settings: str) -> list[str]:
    tests = [f"      - {_quoted(file)}" for file in files]
    return ["  - tests:", *tests, *(f"    {line}" for line in settings)] if files else []


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def _quoted(text: str) -> str:
    is_plain = re.fullmatch(r"[\w.][\w./ -]*[\w.]", text, re.ASCII) and text.lower() != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=False)
