"""Edited text that every interpreter of a run imports in place of some files, to lift or trace skips."""

from collections.abc import Mapping
from dataclasses import dataclass

VARIABLE = "DISTTEST_LIFTED"
"""Names the JSON file from which our `sitecustomize` takes the texts, even in programs that tests start."""
TRACE = "__disttest_trace__"
"""While skips are traced: the builtin that takes a mark or decorator and a tag, and attaches the tag."""
TAG = "_disttest_skip_"
"""The prefix of a tag, which is an attribute or a variable that ends in a skip's number."""


@dataclass(frozen=True)
class EditedFiles:
    texts: Mapping[str, str]
    """The text for each real path."""
    traces: bool = False
    """Whether sessions are to tell which tagged skips each of their tests is under."""
