"""Turn the bytes of an XML file, as tools and editors really save it, into clean UTF-8."""

import codecs
import re
from collections.abc import Iterator

from disttest.model.errors import InputError

# UTF-32 first: its little-endian mark starts with that of UTF-16.
_OPENINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (b"<\0", "utf-16-le"),
    (b"\0<", "utf-16-be"),
)
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*?encoding\s*=\s*["']([^"']+)""")
_DECLARATION = re.compile(rb"\A<\?xml\s[^>]*\?>")
# XML forbids these, but many producers copy them from a test's output.
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))
_CONTROL_REFERENCE = re.compile(
    rb"&#(?i:0*(?:[0-8]|1[124-9]|2\d|3[01])|x0*(?:[0-8bcef]|1[\da-f]|fff[ef]|d[89a-f][\da-f]{2}));"
)
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("disttest.cp1252", _as_windows_text)


def clean_utf8(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """The first chunk must hold the XML declaration, if there is one."""
    decoder = None
    held = b""
    started = False
    for chunk in chunks:
        decoder = decoder or _decoder(chunk, name)
        text = decoder.decode(chunk)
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


def _decoder(start: bytes, name: str) -> codecs.IncrementalDecoder:
    encoding = next((encoding for opening, encoding in _OPENINGS if start.startswith(opening)), None)
    if encoding is None:
        declared = _DECLARED.match(start)
        encoding = declared[1].decode("latin-1").lower() if declared else "utf-8"
        # An editor that saves as UTF-8 leaves the declaration alone.
        if encoding.startswith(("utf", "unicode")) or (not start.isascii() and _is_utf8(start)):
            encoding = "utf-8"
    try:
        b"<".decode(encoding, "replace")  # Unlike a look-up, this refuses codecs that are not for text.
    except (LookupError, ValueError):
        raise InputError(f"{name}: unknown encoding {encoding!r}; save the file as UTF-8") from None
    errors = "disttest.cp1252" if encoding.startswith("utf-8") else "replace"
    return codecs.getincrementaldecoder(encoding)(errors)


def _is_utf8(start: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return False
    return True
