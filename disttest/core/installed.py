"""Tell installed files from the project's own. Workers import this."""

import os
import sysconfig

_SHIPPED = os.path.join(os.path.dirname(os.path.dirname(__file__)), "shipped")
# Code that has no file is named like `<frozen os>` or `<string>`.
_INSTALLED = ("<", sysconfig.get_path("stdlib") + "/", _SHIPPED + "/")


def is_installed(file: str) -> bool:
    """Whether it came with Python, with a package or with disttest.

    Packages are known by their folder's name, since a venv may also see those of the system or the user.
    """
    return file.startswith(_INSTALLED) or "/site-packages/" in file or "/dist-packages/" in file
