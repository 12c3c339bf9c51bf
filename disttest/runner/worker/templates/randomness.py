"""Giving a fork the random generators that a new interpreter would have after the same imports.

A generator that an import has seeded keeps its state. Any other gets a new seed in each fork.
"""

import os
import random
from typing import Any

from disttest.runner.worker.compat import hidden

_ours: dict[str, int] = {}
"""The seeds that we gave the generators that no import has seeded."""
_seeded: dict[str, Any] = {}


def reseed() -> None:
    """In a fork: give a new seed to each generator that no import has seeded."""
    if "random" in _seeded:
        random.setstate(_seeded["random"])  # Python reseeds it in every fork.
    for name in {"random", "numpy.random", "torch"} - _seeded.keys():
        if module := hidden.find(name):
            seed = _ours[name] = int.from_bytes(os.urandom(7 if name == "torch" else 4), "little")
            if name != "torch":
                module.seed(seed)
            elif hasattr(module, "default_generator"):
                module.default_generator.manual_seed(seed)


def note_seeds() -> None:
    """Before the first fork: note which generators the imports since `reseed` have seeded."""
    for name, seed in _ours.items():
        if name in _seeded or not _goes_back_to(name, seed):
            _seeded[name] = random.getstate() if name == "random" else None


def _goes_back_to(name: str, seed: int) -> bool:
    module = hidden.find(name)
    if name == "torch":
        return not hasattr(module, "default_generator") or module.initial_seed() == seed
    # The Mersenne Twister does not keep its seed. Its table changes at the first draw and at every 624th.
    ours = (module.Random if name == "random" else module.RandomState)(seed)
    now = _table(module)
    for _ in range(50):
        if _table(ours) == now:
            return True
        for _ in range(300):
            ours.random()
    return False


def _table(generator: Any) -> Any:
    is_pythons = hasattr(generator, "getstate")
    return generator.getstate()[1][:-1] if is_pythons else generator.get_state()[1].tobytes()
