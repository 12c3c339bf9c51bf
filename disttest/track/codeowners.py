"""CODEOWNERS files, as GitHub and GitLab read them."""

import glob
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from codeowners import CodeOwners

Rules = Callable[[str], tuple[str, ...]]
"""Gives the owners of a path that starts at the top of the repository."""
LeaveOut = Callable[[int, str], None]
"""Is called with the number of a wrong line, and the cause. The other lines still count."""

_COMMENT = re.compile(r"\s#.*")
_HEADING = re.compile(r"\^?\[(?P<name>[^]]*)\](\[[\d\s]*\])?(?P<owners>\s.*)?")
_RULE = re.compile(r"(?P<excludes>!?)(?P<pattern>(\\.|\S)*)(?P<owners>.*)")
_OWNER = re.compile(r"[\w.+-]*@+[\w./-]*[\w-]")


def read_codeowners(text: str, folder: str, leave_out: LeaveOut) -> Rules:
    """A file is read as GitLab's if it is in `.gitlab`, or has sections or exclusions, which GitHub lacks."""
    lines = [line.strip() for line in text.splitlines()]
    is_gitlabs = folder == ".gitlab" or any(line[:1] == "!" or _HEADING.fullmatch(line) for line in lines)
    return (_as_gitlab if is_gitlabs else _as_github)(lines, leave_out)


def _as_github(lines: Sequence[str], leave_out: LeaveOut) -> Rules:
    kept = []
    for number, line in enumerate(lines, 1):
        rule = _COMMENT.sub("", line)
        try:
            CodeOwners(rule)
        except (ValueError, re.error) as error:
            leave_out(number, str(error))
        else:
            kept.append(rule)
    rules = CodeOwners("\n".join(kept))
    return lambda path: tuple(name for _, name in rules.of(path))


class _Rule(NamedTuple):
    parts: Sequence[str]
    owners: Sequence[str]
    excludes: bool


def _as_gitlab(lines: Sequence[str], leave_out: LeaveOut) -> Rules:
    """Each section adds the owners of its last matching rule, unless any of its rules excludes the path."""
    sections: dict[str, list[_Rule]] = {}
    section, defaults = "", ""
    for number, line in enumerate(lines, 1):
        if heading := _HEADING.fullmatch(line):
            section, defaults = heading["name"].lower(), heading["owners"] or ""
        elif line.startswith(("[", "^[")):
            leave_out(number, "a section's heading has the form [name], or [name][2] @owner")
        elif line and not line.startswith("#") and (rule := _RULE.match(line)):
            names = _OWNER.findall(rule["owners"] or defaults)
            sections.setdefault(section, []).append(_Rule(_parts(rule["pattern"]), names, bool(rule[1])))

    def owners(path: str) -> tuple[str, ...]:
        names: list[str] = []
        for rules in sections.values():
            matching = [rule for rule in rules if _matches(rule.parts, path.split("/"))]
            if matching and not any(rule.excludes for rule in matching):
                names += matching[-1].owners
        return tuple(dict.fromkeys(names))

    return owners


def _parts(pattern: str) -> list[str]:
    """A pattern without a leading slash matches in any folder. Only one with a final slash is a folder."""
    pattern = re.sub(r"\\(.)", lambda escaped: glob.escape(escaped[1]), pattern.replace("[^", "[!"))
    pattern += "**/*" if pattern.endswith("/") else ""
    return (pattern[1:] if pattern.startswith("/") else f"**/{pattern}").split("/")


def _matches(parts: Sequence[str], names: Sequence[str]) -> bool:
    if not (parts and names):
        return not (parts or names)
    if parts[0] == "**" and parts[1:]:
        return any(_matches(parts[1:], names[skipped:]) for skipped in range(len(names)))
    return fnmatchcase(names[0], parts[0]) and _matches(parts[1:], names[1:])
