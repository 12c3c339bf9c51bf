"""What the writer and the reader of our JUnit files agree on."""

import re

from disttest.core.ids import split_id, with_variant

FORMAT_VERSION = 1
FORMAT_PROPERTY = "disttest.format"
RUN_PROPERTY = "disttest.run"
RESULT_PROPERTY = "disttest.result:"
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def case_names(test_id: str) -> tuple[str, str]:
    """`classname` and `name` as pytest writes them, plus the variant, so that viewers keep them apart."""
    file, classes, name, variant = split_id(test_id)
    module = file.removesuffix(".py").replace("/", ".") if file.endswith(".py") else file
    return xml_text(".".join((module, *classes))), xml_text(with_variant(name or file, variant))


def xml_text(text: str) -> str:
    """XML 1.0 cannot hold most control characters, not even as references."""
    if text.isprintable():
        return text
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], _COLOUR.sub("", text))
