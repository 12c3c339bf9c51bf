"""Regular expressions that patterns with `*` can say exactly."""

import re

MAX_PATTERNS = 64
"""Alternatives multiply, and a longer list would be harder to keep than the tests' own ids."""

_TOKEN = re.compile(r"\.\*\??|\\[^\w*]|\[(?:\w-\w|\w)+\]|\(\?:|.", re.DOTALL | re.ASCII)


class _Inexpressible(Exception):
    """No few patterns match the same texts."""


def wildcards_for(expression: str) -> list[str] | None:
    """Patterns that together fit just the texts which `re.match` accepts, or None where there are none."""
    tokens = _TOKEN.findall(expression)[::-1]
    try:
        options = _alternatives(tokens)
    except _Inexpressible:
        return None
    patterns = [text[:-1] if text.endswith("\0") else text + "*" for text in options]
    patterns = [re.sub(r"\*+", "*", text.removeprefix("\1")) for text in patterns]
    # A backslash would make the wildcard after it a literal star.
    is_exact = not tokens and not any(re.search(r"[\0\1]|\\\*", text) for text in patterns)
    return [*dict.fromkeys(patterns)] if is_exact else None


def _alternatives(tokens: list[str]) -> list[str]:
    """Takes tokens from the end, up to a closing bracket. `\\1` and `\\0` stand for `^` and `$`."""
    done, texts = [], [""]
    while tokens and tokens[-1] != ")":
        token = tokens.pop()
        if token == "|":
            done += texts
            texts = [""]
            continue
        endings = _piece(token, tokens)
        if tokens and tokens[-1] == "?" and tokens.pop():
            endings = [*endings, ""]
        texts = [text + ending for text in texts for ending in endings]
        if len(done) + len(texts) > MAX_PATTERNS:
            raise _Inexpressible
    return done + texts


def _piece(token: str, tokens: list[str]) -> list[str]:
    if token in ("(", "(?:"):
        inner = _alternatives(tokens)
        if not tokens:
            raise _Inexpressible
        tokens.pop()
        return inner
    if token.startswith(".*"):
        return ["*"]
    if len(token) > 1 and token[0] == "[":
        ranges = re.findall(r"(\w)(?:-(\w))?", token)
        if any(high and high < low for low, high in ranges):
            raise _Inexpressible
        return [chr(code) for low, high in ranges for code in range(ord(low), ord(high or low) + 1)]
    if len(token) == 1 and token in ".*+?[{\\":
        raise _Inexpressible
    return [{"^": "\1", "$": "\0"}.get(token, token[-1])]
