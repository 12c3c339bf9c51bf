"""Making a template cheap to fork."""

import contextlib
import ctypes
import gc
from collections.abc import Iterator

_SELDOM = 200_003
_HUGE_PAGE = 2 << 20
_MADV_COLLAPSE = 25  # Since Linux 6.1; older kernels refuse it, and forks are merely slower.


@contextlib.contextmanager
def importing_for_good() -> Iterator[None]:
    """Switch the collector off for imports that stay. They make little garbage, and it costs them a fifth."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def gather_into_huge_pages() -> None:
    """Move the heap into huge pages, which halves the time of a fork of torch."""
    madvise = ctypes.CDLL(None).madvise
    with open("/proc/self/maps") as file:
        regions = [line.split() for line in file]
    for addresses, permissions, _, _, _, *name in regions:
        if permissions == "rw-p" and name in ([], ["[heap]"]):
            start, end = (int(address, 16) for address in addresses.split("-"))
            start, end = start + -start % _HUGE_PAGE, end - end % _HUGE_PAGE
            if end > start:
                madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_COLLAPSE)


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    """Collect garbage seldom during a project's imports, but keep any thresholds that they set."""
    usual = gc.get_threshold()
    gc.set_threshold(_SELDOM)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == _SELDOM:
            gc.set_threshold(usual[0])
