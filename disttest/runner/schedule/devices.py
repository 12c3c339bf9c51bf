"""Which test may start now, and on which devices. Pure: it knows no process and no GPU.

A test that needs N devices gets one of the aligned blocks 0..N-1, N..2N-1 and so on. Each distinct
mask costs a template, and so an import of torch; blocks keep the masks few and repeating.

A request that must wait claims what it waits for, and later requests start only if they fit beside
that claim. So nothing starves, and devices that nobody waits for stay in use.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Needs:
    gpus: int | None
    """None: it sees all devices, beside others like it but never beside a test that holds some."""
    share: int = 1
    """The most tests, itself included, that may be on one of its devices."""
    locks: frozenset[str] = frozenset()
    alone: bool = False


@dataclass(frozen=True, eq=False)
class Grant:
    needs: Needs
    devices: tuple[str, ...] | None
    """The devices for its mask. None leaves the inherited mask as it is."""


class Allocator:
    def __init__(self, devices: Sequence[str]) -> None:
        self._devices = tuple(devices)
        self._running: list[Grant] = []

    def grant(self, waiting: Iterable[Needs]) -> tuple[int, Grant] | None:
        """The position of the first request that may start now, with its grant. Oldest request first."""
        taken = list(self._running)
        if any(grant.needs.alone for grant in taken):
            return None
        for position, needs in enumerate(waiting):
            if needs.alone and taken:
                return None
            grant = Grant(needs, self._best_block(needs, taken))
            if self._fits(grant, taken):
                self._running.append(grant)
                return position, grant
            taken.append(grant)
        return None

    def release(self, grant: Grant) -> None:
        self._running.remove(grant)

    def _best_block(self, needs: Needs, taken: list[Grant]) -> tuple[str, ...] | None:
        if needs.gpus is None:
            return None
        # Only an assumed machine plans a test for more devices than exist; it must not wait for ever.
        size = min(needs.gpus, len(self._devices))
        if size == 0:
            return ()

        def cost(block: tuple[str, ...]) -> tuple[int, int]:
            full = sum(not _has_room(device, needs, taken) for device in block)
            # The load of a full block is ignored: a claim that moved with it might never be met.
            return full, 0 if full else sum(len(_shares(device, taken)) for device in block)

        starts = range(0, len(self._devices) - size + 1, size)
        return min((self._devices[start : start + size] for start in starts), key=cost)

    @staticmethod
    def _fits(grant: Grant, taken: list[Grant]) -> bool:
        needs = grant.needs
        if needs.locks and any(needs.locks & other.needs.locks for other in taken):
            return False
        if grant.devices is None:
            return not any(other.devices for other in taken)
        if grant.devices and any(other.devices is None for other in taken):
            return False
        return all(_has_room(device, needs, taken) for device in grant.devices)


def _shares(device: str, taken: list[Grant]) -> list[int]:
    return [grant.needs.share for grant in taken if grant.devices and device in grant.devices]


def _has_room(device: str, needs: Needs, taken: list[Grant]) -> bool:
    shares = _shares(device, taken)
    return len(shares) < min([needs.share, *shares])
