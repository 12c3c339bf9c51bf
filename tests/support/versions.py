"""Marks for the tests of what older releases of torch lack."""

from importlib.metadata import version

import pytest

TORCH = tuple(int(part) for part in version("torch").split(".")[:2])


def since_torch(*release, lacks):
    return pytest.mark.skipif(release > TORCH, reason=f"this torch has no {lacks}")
