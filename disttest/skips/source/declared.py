"""`skip_decorators` in `configs/disttest.yaml`: a project's own decorators that skip."""

import re

from disttest.core.config.conditions import parse_condition
from disttest.core.config.nodes import Node
from disttest.core.machine import FACTS
from disttest.skips.source.decorators import Decorator

KEYS = ("name", "when", "arguments", "action")


def read_declared(node: Node | None) -> list[Decorator]:
    return [_decorator(item) for item in node.items()] if node else []


def _decorator(node: Node) -> Decorator:
    given = {"name": node} if isinstance(node.value, str) else node.fields(KEYS, required=["name"])
    name = given["name"].text().removeprefix("@")
    if not re.fullmatch(r"\w+(\.\w+)*", name):
        raise given["name"].expected("a decorator's name, such as skip_on_amd or helpers.skip_on_amd")
    arguments = given["arguments"].texts() if "arguments" in given else ("reason",)
    when = parse_condition(given["when"]) if "when" in given else None
    if when and "condition" in arguments:
        raise given["when"].error("a decorator that takes a `condition` has no `when`")
    if when and (others := when.keys() - set(FACTS)):
        raise given["when"].error(f"{min(others)} is no fact of a machine")
    condition = "condition" if "condition" in arguments else "True"
    is_xfail = "action" in given and given["action"].choice(("skip", "xfail")) == "xfail"
    return Decorator(name, arguments, condition, action="xfail" if is_xfail else "skip", when=when)
