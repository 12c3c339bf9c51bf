"""JSON with one test a line: it diffs well, and a million tests need not be in memory at once."""

import json
from collections.abc import Iterator

_encode = json.JSONEncoder(check_circular=False).encode


def stream_json(value: object, indent: str = "") -> Iterator[str]:
    """Dicts and lists are laid out; each item of an iterator takes one line."""
    inner = indent + "  "
    if isinstance(value, dict) and any(isinstance(item, dict | list | Iterator) for item in value.values()):
        for position, (key, item) in enumerate(value.items()):
            yield f"{',' if position else '{'}\n{inner}{json.dumps(key)}: "
            yield from stream_json(item, inner)
        yield f"\n{indent}}}"
    elif isinstance(value, list | Iterator):
        opening = "["
        for item in value:
            if isinstance(value, list):
                yield f"{opening}\n{inner}"
                yield from stream_json(item, inner)
            else:
                yield f"{opening}\n{inner}{_encode(item)}"
            opening = ","
        yield "[]" if opening == "[" else f"\n{indent}]"
    else:
        yield json.dumps(value)
    if not indent:
        yield "\n"
