"""Run distributed PyTorch tests fast, report them truly, and keep skiplists short."""

__version__ = "0.2.0"
__all__ = [
    "CannotRun",
    "Comparison",
    "DisttestError",
    "ExitCode",
    "Gap",
    "InputError",
    "Result",
    "Run",
    "compare",
    "load",
    "run",
]

# Every worker imports this package, so it imports nothing, not even `typing`, until the API is used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from disttest.api import Comparison, Gap, Run, compare, load, run
    from disttest.core.errors import CannotRun, DisttestError, ExitCode, InputError
    from disttest.core.result import Result
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'disttest' has no attribute {name!r}")
        from importlib import import_module

        from disttest.core import errors

        return getattr(errors if hasattr(errors, name) else import_module("disttest.api"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
