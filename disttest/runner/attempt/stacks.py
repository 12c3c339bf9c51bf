"""Stacks as faulthandler writes them, folded over ranks. Pure."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from disttest.core.installed import is_installed
from disttest.runner.attempt.native import NativeThread
from disttest.runner.protocol.names import MAIN, PACKAGE, WORKER, ProcessId

_Key = TypeVar("_Key")
_THREAD = re.compile(r"^(Current thread|Thread|Stack) .*most recent call first\):$", re.MULTILINE)
_FRAME = re.compile(r'^  File "(.*)", line (\d+|\?\?\?) in (.*)$', re.MULTILINE)
_FATAL = "Fatal Python error"
_OURS = PACKAGE + os.sep
_PLUMBING = (
    f"{PACKAGE}/plugin/",
    "<string>",
    "<frozen importlib",
    "/_pytest/",
    "/pluggy/",
    "/unittest/case.py",
    "/multiprocessing/process.py",
    "/multiprocessing/spawn.py",
)
_WRAPPERS = ("wrapper", "inner", "wrapped", "decorate_context")


class Frame(NamedTuple):
    file: str
    line: str
    function: str

    @property
    def is_plumbing(self) -> bool:
        return self.file.startswith(WORKER) or any(part in self.file for part in _PLUMBING)


class Stack(NamedTuple):
    threads: tuple[tuple[Frame, ...], ...]
    """The frames of each thread, innermost first. The main or the crashed thread comes first."""
    native: tuple[NativeThread, ...] = ()
    lacking: str = ""
    """A sentence on what is missing and why, with `{}` for the name of the process."""

    def place(self) -> tuple[str, str]:
        """The innermost line of the test's own code, and the function that it is calling there."""
        frames = self.threads[0] if self.threads else ()
        if not frames:
            return "", ""
        own = (
            not (is_installed(frame.file) or frame.file.startswith(_OURS))
            or frame.function.startswith("test")
            for frame in frames
        )
        index = next((index for index, is_own in enumerate(own) if is_own), 0)
        called = [frame.function for frame in reversed(frames[:index]) if frame.function not in _WRAPPERS]
        return f"{os.path.basename(frames[index].file)}:{frames[index].line}", called[0] if called else ""

    def format(self) -> str:
        blocks = []
        for number, frames in enumerate(self.threads):
            lines = [
                f'  File "{frame.file}", line {frame.line}, in {frame.function}' for frame in reversed(frames)
            ]
            blocks.append("\n".join(["  Another thread:", *lines] if number else lines))
        return "\n".join(blocks)


def parse_stack(dump: str, *, crashed: bool = False) -> Stack:
    """Read a dump, in which the main thread comes last and a thread that crashed is marked."""
    # The file may begin with the stacks that we asked for while the process lived.
    _, *parts = _THREAD.split(dump.partition(_FATAL)[2] if crashed else dump)
    blocks = list(zip(parts[::2], parts[1::2], strict=True))[::-1]
    if crashed:
        blocks.sort(key=lambda block: block[0] != "Current thread")
    return stack_of([_FRAME.findall(text) for _, text in blocks], crashed=crashed)


def stack_of(found: Iterable[Iterable[Sequence[str]]], *, crashed: bool = False) -> Stack:
    """`found` has the file, line and function of each frame, in the order of `Stack.threads`."""
    whole = [tuple(map(Frame._make, frames)) for frames in found]
    threads = [tuple(frame for frame in frames if not frame.is_plumbing) for frames in whole]
    # All frames are pytest's own, as when it sets off a destructor. Show the innermost.
    if threads and not threads[0] and not crashed:
        threads[0] = whole[0][:1]
    return Stack(tuple(frames for number, frames in enumerate(threads) if frames or not number))


def name_group(ids: Sequence[ProcessId]) -> str:
    """Name several processes at once, as in `ranks 0, 2, 3`."""
    if len(ids) > 1 and all(each.is_rank for each in ids):
        return "ranks " + ", ".join(map(str, sorted(each.rank for each in ids)))
    return ", ".join(map(_subject, ids))


def _subject(process: ProcessId) -> str:
    if process == MAIN:
        return "the test's process"
    return f"{process.name} ({process.label})" if process.role == "helper" and process.label else process.name


def fold(values: Iterable[tuple[_Key, object]]) -> list[list[_Key]]:
    """The keys that share a value, the smallest group first."""
    groups: dict[object, list[_Key]] = {}
    for key, value in values:
        groups.setdefault(value, []).append(key)
    return sorted(groups.values(), key=len)


def describe_places(stacks: Mapping[ProcessId, Stack]) -> str:
    """For example `rank 1 is at test_x.py:37; ranks 0, 2, 3 wait in all_reduce at test_x.py:41`."""
    clauses = []
    groups = fold((name, stack.place()) for name, stack in stacks.items())
    for names in sorted(groups, key=lambda names: (len(names), bool(stacks[names[0]].place()[1]))):
        place, called = stacks[names[0]].place()
        several = len(names) > 1
        if not place:
            doing = "gave no stack"
        elif called:
            doing = f"{'wait' if several else 'waits'} in {called} at {place}"
        else:
            doing = f"{'are' if several else 'is'} at {place}"
        clauses.append(f"{name_group(names)} {doing}")
    return "; ".join(clauses)


def describe_stacks(stacks: Mapping[ProcessId, Stack]) -> str:
    groups = fold((name, stack.threads[0]) for name, stack in stacks.items() if any(stack.threads))
    blocks = [f"Stack of {name_group(x)} (most recent call last):\n{stacks[x[0]].format()}" for x in groups]
    for names in fold((name, frozenset(stack.native)) for name, stack in stacks.items() if stack.native):
        lines = [f"Native frames of {name_group(names)} (most recent call last):"]
        for thread in stacks[names[0]].native:
            lines += [f"  {thread.name}:", *(f"    {frame}" for frame in thread.frames)]
        blocks.append("\n".join(lines))
    for names in fold((name, stack.lacking) for name, stack in stacks.items() if stack.lacking):
        blocks.append(stacks[names[0]].lacking.replace("{}", name_group(names), 1))
    return "\n\n".join(blocks)
