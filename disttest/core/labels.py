"""Arguments of the form `LABEL=PATH`."""

import os

from disttest.core.errors import InputError


def split_label(side: str) -> tuple[str, str]:
    """`LABEL=PATH`, or a path alone, which may hold a `=` itself."""
    label, equals, path = side.partition("=")
    if not equals or os.path.exists(side) or (os.sep in label and not os.path.exists(path)):
        label, path = "", side
    if not path:
        raise InputError(f"{side!r} names no path")
    # Shells leave a `~` after `=` alone.
    return label, os.path.expanduser(path)
