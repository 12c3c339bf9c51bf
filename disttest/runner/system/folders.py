"""Making, removing and moving folders of our own."""

import contextlib
import os
import shutil
import tempfile

_MAX_SCRATCH_PARENT = 60  # A socket's path has at most 107 bytes.


def make_scratch() -> str:
    """A new temporary folder for a run's sockets and notes."""
    is_short = len(tempfile.gettempdir()) <= _MAX_SCRATCH_PARENT
    return tempfile.mkdtemp(prefix="dt-", dir=None if is_short else "/tmp")


def remove_folder(folder: str) -> None:
    if os.path.lexists(folder):
        shutil.rmtree(folder, ignore_errors=True)
    if os.path.lexists(folder):  # A test took away its own permissions.
        for parent, folders, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in folders):
                with contextlib.suppress(OSError):
                    if not os.path.islink(path):
                        os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)


def move_files(source: str, target: str) -> None:
    """Move the files into a folder that may hold others. This does nothing if `source` does not exist."""
    if os.path.isdir(source):
        shutil.copytree(source, target, copy_function=shutil.move, dirs_exist_ok=True)
        shutil.rmtree(source)
