"""What imports drew from unseeded sources. Forks would share it, where new interpreters would not."""

import contextlib
import gc
import itertools
import os
import random
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from disttest.worker.compat import cpython
from disttest.worker.templates.callers import is_for_project

_SEEDERS = {"random": "seed", "numpy.random": "seed", "torch": "manual_seed"}
# The seed that torch picks for itself has 53 random bits or more; those that people pick are small.
_CHOSEN_SEEDS = 2**32
_THROUGH = ("numpy", "torch")


@dataclass
class Draws:
    source: str = ""
    """The first unseeded source from which a value was taken."""


preloaded = Draws()
_seeded: set[str] = set()
_random_state: list[Any] = []


def _is_seeded(name: str) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch.initial_seed() < _CHOSEN_SEEDS) if name == "torch" else name in _seeded


def _state(name: str) -> object:
    module: Any = sys.modules[name]
    if name == "torch":
        return module.get_rng_state().tolist()
    return (
        repr(module.get_state()[1].tobytes()) + repr(module.get_state()[2:])
        if "." in name
        else module.getstate()
    )


@contextlib.contextmanager
def _noting_calls(
    owner: Any, name: str, note: Callable[..., None], results: list[Any] | None = None
) -> Iterator[None]:
    """`results` gets what the project's own calls return."""
    original = getattr(owner, name)
    active = True

    def noting(*args: Any, **kwargs: Any) -> Any:
        if active:
            note(*args, **kwargs)
        result = original(*args, **kwargs)
        if active and results is not None and is_for_project(cpython.caller(), through=_THROUGH):
            results.append(result)
        return result

    # A module that imports the name keeps this function, and may pickle it.
    noting.__module__, noting.__qualname__ = __name__, f"noting_{len(globals())}"
    globals()[noting.__qualname__] = noting
    setattr(owner, name, noting)
    try:
        yield
    finally:
        active = False
        if getattr(owner, name) is noting:
            setattr(owner, name, original)


@contextlib.contextmanager
def _watching_generator(name: str, draws: Draws) -> Iterator[None]:
    module = sys.modules.get(name)
    if not hasattr(module, _SEEDERS[name]):
        yield
        if hasattr(sys.modules.get(name), _SEEDERS[name]):
            _judge_unwatched(name, draws)
        return
    before = _state(name)

    def check() -> None:
        if not _is_seeded(name) and _state(name) != before:
            draws.source = draws.source or f"{name}'s generator"

    def on_seed(*args: Any, **kwargs: Any) -> None:
        check()
        if any(value is not None for value in (*args, *kwargs.values())):
            _seeded.add(name)

    with _noting_calls(module, _SEEDERS[name], on_seed):
        yield
    check()


def _judge_unwatched(name: str, draws: Draws) -> None:
    """The imports brought the module in themselves, so only its state now can tell."""
    module: Any = sys.modules[name]
    if name == "torch":
        unused = module.Generator().manual_seed(module.initial_seed()).get_state().tolist()
        drew = not _is_seeded(name) and _state(name) != unused
    else:
        _seeded.add(name)  # Reseeding a seeded generator is the worse error.
        position = module.get_state()[2]
        drew = position != 624  # Where it stands after `seed`. Any other state, forks must not share.
        if position == 623:  # Where it stands when it has seeded itself.
            _seeded.discard(name)
            drew = False
    if drew:
        draws.source = draws.source or f"{name}'s generator"


def _counts(frame: FrameType, through: tuple[str, ...] = ()) -> bool:
    """A temporary folder's name is judged after the import, which may only have tried a compiler there."""
    return not cpython.names_a_temporary_folder(frame) and is_for_project(frame, through)


def _is_any_kept(folders: list[str]) -> bool:
    """On the disk, or as a name in an object that the imports have made."""
    if any(map(os.path.exists, folders)):
        return True
    return _is_any_named(folders) and (not gc.collect() or _is_any_named(folders))


def _is_any_named(folders: list[str]) -> bool:
    holders = [each for each in gc.get_objects() if each is not folders]
    texts = list(os.environ.values())
    while holders:
        values = gc.get_referents(*holders)
        texts += [each for each in values if type(each) is str]
        # The collector does not list a container that holds only strings and numbers.
        holders = [
            each for each in itertools.filterfalse(gc.is_tracked, values) if type(each) in (dict, tuple)
        ]
    text = "\0".join(set(texts))
    return any(os.fsdecode(os.path.basename(folder)) in text for folder in folders)


@contextlib.contextmanager
def watched() -> Iterator[Draws]:
    """First gives this process's generators their own seeds, as all forks of the libraries begin alike."""
    reseed()
    draws = Draws()
    folders: list[str] = []

    def note(source: str) -> Callable[..., None]:
        def on_call(*_: object) -> None:
            if not draws.source and _counts(cpython.caller(2), _THROUGH):
                draws.source = source

        return on_call

    def on_new_generator(_: object, *args: Any, **kwargs: Any) -> None:
        if all(value is None for value in (*args, *kwargs.values())) and _counts(cpython.caller(2)):
            draws.source = draws.source or "a generator of its own"

    with contextlib.ExitStack() as stack:
        for name in _SEEDERS:
            stack.enter_context(_watching_generator(name, draws))
        stack.enter_context(_noting_calls(random.Random, "seed", on_new_generator))
        # Behind `uuid4`, `secrets` and numpy's `default_rng`; and the names of temporary files.
        stack.enter_context(_noting_calls(os, "urandom", note("the system's entropy")))
        for owner, name in cpython.entropy_users():
            stack.enter_context(_noting_calls(owner, name, note("the system's entropy")))
        stack.enter_context(_noting_calls(tempfile, "mkdtemp", lambda *_, **__: None, folders))
        yield draws
    if folders and not draws.source and _is_any_kept(folders):
        draws.source = "the system's entropy"
    _random_state[:] = [random.getstate()]


def reseed() -> None:
    """In a fork: give each generator what a new interpreter would have after the same imports."""
    if "random" in _seeded and _random_state:
        random.setstate(_random_state[0])  # Python reseeds it in every fork.
    if "numpy.random" not in _seeded and (numpy_random := sys.modules.get("numpy.random")):
        numpy_random.seed(int.from_bytes(os.urandom(4), "little"))
    if (
        (torch := sys.modules.get("torch"))
        and not _is_seeded("torch")
        and hasattr(torch, "default_generator")
    ):
        torch.default_generator.seed()
