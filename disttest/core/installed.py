"""Whose code a file is."""

import sysconfig

_PYTHON = ("<", sysconfig.get_path("stdlib"))


def is_installed(file: str) -> bool:
    """By the folder's name, since a venv may also see the packages of the system or the user."""
    return file.startswith(_PYTHON) or "/site-packages/" in file or "/dist-packages/" in file
