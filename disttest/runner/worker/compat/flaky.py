"""The private parts of the package `flaky`."""

from typing import Any

import pytest


def settings_of_flaky(item: pytest.Item) -> dict[str, Any]:
    """The arguments of its decorator, which sets no mark."""
    owners = (getattr(item, "cls", None), getattr(item, "function", None))
    names = ("max_runs", "min_passes", "rerun_filter")
    return {
        name: value for owner in owners for name in names if (value := getattr(owner, f"_flaky_{name}", None))
    }
