"""Turn the bytes of an XML file, as tools and editors really save it, into clean UTF-8."""

import codecs
import re
from collections.abc import Callable, Iterator
from itertools import chain

# Without this limit, chardet takes an undeclared Western file, with its few accents, for a Baltic one.
_ENCODINGS = (
    "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252 iso8859-1 cp1250 iso8859-2 cp1251 koi8-r "
    "cp932 shift_jis_2004 euc_jis_2004 cp949 euc_kr gb18030 big5hkscs"
)
_SURE = 0.8
"""The confidence that chardet gives a mark, a declaration or valid UTF-8, and not a guess."""
_DECLARATION = re.compile(rb"\A<\?xml\s[^>]*\?>")
# XML forbids these, but many producers copy them from a test's output.
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))
_CONTROL_REFERENCE = re.compile(
    rb"&#(?i:0*(?:[0-8]|1[124-9]|2\d|3[01])|x0*(?:[0-8bcef]|1[\da-f]|fff[ef]|d[89a-f][\da-f]{2}));"
)
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")


def clean_utf8(chunks: Iterator[bytes], warn: Callable[[str], None]) -> Iterator[bytes]:
    """The first chunk must hold the XML declaration, if there is one."""
    held = b""
    started = False
    for text in _decoded(chunks, warn):
        if not text.isascii():
            text = text.replace("\ufffe", "").replace("\uffff", "")
        data = held + text.encode("utf-8", "replace")
        if not started:
            data = data.lstrip()
            started = bool(data)
            # It no longer names the encoding. Its line breaks stay, for the line numbers in errors.
            data = _DECLARATION.sub(lambda found: b"\n" * found[0].count(b"\n"), data, count=1)
        # A character reference may continue in the next chunk.
        cut = data.rfind(b"&", -12)
        data, held = (data, b"") if cut < 0 else (data[:cut], data[cut:])
        yield _without_controls(data)
    yield _without_controls(held)


def _without_controls(data: bytes) -> bytes:
    if b"\x1b" in data:
        data = _COLOUR.sub(b"", data)
    return _CONTROL_REFERENCE.sub(b"", data.translate(None, _CONTROLS))


def _decoded(chunks: Iterator[bytes], warn: Callable[[str], None]) -> Iterator[str]:
    """chardet is asked at the first chunk that is not ASCII, since to load it takes a tenth of a second."""
    declaration = b""
    for chunk in chunks:
        if chunk.isascii() and b"\0" not in chunk:
            declaration = declaration or chunk[: chunk.find(b">") + 1]
            yield chunk.decode("ascii")
            continue
        import chardet

        sample = declaration + chunk
        found = chardet.detect(sample, max_bytes=len(sample), include_encodings=_ENCODINGS.split())
        encoding = found["encoding"] or "utf-8"  # It names none for a report with a test's binary output.
        if found["confidence"] < _SURE and not encoding.lower().startswith("utf"):
            warn(f"its encoding is unclear, and was taken for {encoding}; save the file as UTF-8")
        yield from codecs.iterdecode(chain([chunk], chunks), encoding, "backslashreplace")
