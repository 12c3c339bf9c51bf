"""What the writer and the reader of our own JUnit files agree on."""

import re

from disttest.core.ids import split_id, with_variant
from disttest.core.text import escaped

FORMAT_VERSION = 1
FORMAT_PROPERTY = "disttest.format"
RUN_PROPERTY = "disttest.run"
"""Holds the run as JSON, without its results."""
RESULT_PROPERTY = "disttest.result:"
"""Followed by a test's id. Holds its whole result as JSON, which JUnit's elements cannot express."""

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def case_names(test_id: str) -> tuple[str, str]:
    """`classname` and `name` as pytest writes them, plus the variant, so that viewers keep them apart."""
    file, classes, name, variant = split_id(test_id)
    module = file.removesuffix(".py").replace("/", ".") if file.endswith(".py") else file
    return xml_text(".".join((module, *classes))), xml_text(with_variant(name or file, variant))


def xml_text(text: str) -> str:
    """XML 1.0 cannot hold most control characters, not even as references."""
    return text if text.isprintable() else escaped(text, _NOT_XML)
