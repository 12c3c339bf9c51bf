"""Tell which variables and values may be secrets, by their names and shapes. Workers import this."""

import os
import re
from collections.abc import Mapping

HIDDEN = "(hidden)"
"""What stands in the place of a value that may be a secret."""

# These are compiled at their first use, which most workers never reach.
_SECRET_WORD = (
    r"(?i)TOKEN|(?<!_P)KEY|SECRET|(?<!BY)PASS(?!ES)|.PWD|AUTH|CRED|COOKIE|SESSION|CERT|SIGN(?!AL)"
    r"|PRIVATE|BEARER|LICEN|_PAT$|(?<![A-Z])(PW|PIN|PSK|JWT|DSN|URL|URI|USER(NAME)?|LOGIN)(?![A-Z])"
    r"|PASSW|PASSPHRASE|(KEY|PASS|PWD)[=:]"
)
_PLAIN_VALUE = r"(?a)[\w ,.:;=+^*%/|<>(){}\[\]'-]{0,500}"
_LIKE_A_SECRET = (
    r"://|[A-Za-z]{24}|(?=[A-Za-z]*[0-9])[A-Za-z0-9]{16}|[a-z]{16}|[A-Z]{16}|[0-9a-fA-F]{4}-[0-9a-fA-F]{12}"
    r"|\b(hf|gh[a-z]|glpat|sk|xox[a-z])[_-]|\b[Bb]asic "
    r"|(?=[\w-]*[a-z])(?=[\w-]*[A-Z])(?=[\w-]*[0-9])[\w-]{8}"
)
"""An address, a long word, a UUID, the start of a known token, or a word that looks random."""
_SHORTEST_SECRET = 6
"""Shorter values, such as the `false` of TOKENIZERS_PARALLELISM, occur in others by chance."""


def names_a_secret(text: str) -> bool:
    return bool(re.search(_SECRET_WORD, text))


def secrets_in(environ: Mapping[str, str] = os.environ) -> list[str]:
    """The values of the variables whose names suggest a secret, the longest first."""
    named = (
        value for name, value in environ.items() if names_a_secret(name) and name not in ("OLDPWD", "USER")
    )
    return sorted((value for value in named if len(value) >= _SHORTEST_SECRET), key=len, reverse=True)


def may_be_secret(value: str, secrets: list[str]) -> bool:
    # A path's folders are often called `user` or `private`.
    if names_a_secret(re.sub(r"(?i)/(users?|private)\b", "", value)) or any(x in value for x in secrets):
        return True
    return not re.fullmatch(_PLAIN_VALUE, value) or bool(re.search(_LIKE_A_SECRET, value))
