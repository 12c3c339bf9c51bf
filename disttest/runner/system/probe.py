"""Ask torch what it was built for and which devices it sees.

This starts the GPU driver, after which a forked child cannot use the GPU, so it runs only in a
process that is then thrown away. It creates no context. `hardware.detect` interprets the answer.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

from disttest.core.accelerators import accelerator_of, accelerators, backends, mask_variables, torch_libraries
from disttest.core.accelerators.cuda import VIRTUAL_GPUS
from disttest.core.environment import UNKNOWN
from disttest.hardware.cards import Card


def probe() -> dict[str, Any]:
    """Raw facts, ready for JSON. What the driver raises is returned under `error`."""
    import torch
    import torch.distributed

    versions = {name: getattr(torch.version, name) for name in dir(torch.version) if not name.startswith("_")}
    raw: dict[str, Any] = {
        "torch": str(torch.__version__),
        **{name: value for name, value in versions.items() if isinstance(value, str)},
        "libraries": torch_libraries(Path(torch.__file__).parent),
        "masks": {name: os.environ[name] for name in mask_variables() if name in os.environ},
        "virtual": VIRTUAL_GPUS in os.environ,
        "count": 0,
        "devices": [],
        "error": None,
    }
    try:
        if accelerator := accelerator_of(raw):
            raw["count"] = accelerator.count(torch)
            raw["devices"] = [accelerator.properties(torch, index) for index in range(raw["count"])]
    except Exception as error:
        raw["error"] = str(error).strip() or type(error).__name__
    if raw["devices"] and accelerator:
        versions = accelerator.versions(torch, Path("/"))
        raw["versions"] = {name: version or UNKNOWN for name, version in versions.items()}
    raw["cards"] = [] if raw["devices"] else find_cards()
    # Last, since a plugin's `count` may import the package that registers its backend.
    raw["backends"] = [name for name in backends() if _has_backend(torch.distributed, name)]
    return raw


def find_cards(root: Path = Path("/")) -> list[Card]:
    return [card for accelerator in accelerators().values() for card in accelerator.cards(root)]


def _has_backend(distributed: Any, name: str) -> bool:
    if check := getattr(distributed, f"is_{name}_available", None):
        return bool(check())
    check = getattr(distributed, "is_backend_available", None)
    return bool(check and check(name))


if __name__ == "__main__":
    # On a line of its own, since drivers print banners to stdout.
    print("\n" + json.dumps(probe()), flush=True)
    sys.stderr.flush()
    os._exit(0)  # Finalising torch takes longer than the probe.
