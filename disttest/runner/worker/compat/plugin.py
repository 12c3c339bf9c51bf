"""The private parts that only the plugin needs, in the user's own pytest."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

import pytest
from _pytest._code.code import ExceptionChainRepr, ReprFileLocation, ReprTracebackNative


def stop_rewriting(config: pytest.Config, package: str) -> None:
    """pytest rewrites the asserts of a plugin's whole package. That is slow, and uses what tests may mock."""
    hook = config.pluginmanager.rewrite_hook
    marked: set[str] = getattr(hook, "_must_rewrite", set())
    marked -= {name for name in marked if name.partition(".")[0] == package}
    getattr(hook, "_marked_for_rewrite_cache", {}).clear()


@contextlib.contextmanager
def real_streams(config: pytest.Config) -> Iterator[None]:
    """Between tests pytest has given back stdout and stderr, but not stdin."""
    capturing = getattr(config.pluginmanager.get_plugin("capturemanager"), "_global_capturing", None)
    if keys := getattr(capturing, "in_", None):
        keys.suspend()
    try:
        yield
    finally:
        if keys:
            keys.resume()


def stop_capturing(config: pytest.Config) -> dict[str, str]:
    """In the middle of a test: give the streams back, and return what each has captured."""
    if not (manager := config.pluginmanager.get_plugin("capturemanager")):
        return {}
    manager.deactivate_fixture()
    manager.suspend_global_capture()
    return dict(zip(("stdout", "stderr"), manager.read_global_capture(), strict=True))


def failure(location: tuple[str, int | None, str], message: str, details: str) -> Any:
    """A report's `longrepr`. Unlike a plain text, it has a message for the short summary and JUnit."""
    text = details if details.startswith(message) else f"{message}\n\n{details}"
    place = ReprFileLocation(location[0], (location[1] or 0) + 1, message)
    return ExceptionChainRepr([(ReprTracebackNative([text.rstrip() + "\n"]), place, None)])


def forget_fixtures(session: pytest.Session) -> None:
    session._setupstate.stack.clear()


def end_session(session: pytest.Session, status: pytest.ExitCode) -> None:
    """Do what pytest does after its loop over the tests."""
    session.exitstatus = status
    session.config.hook.pytest_sessionfinish(session=session, exitstatus=status)
    session.config._ensure_unconfigure()


def limit_wait_for_threads(seconds: float, status: int) -> None:
    """Have the interpreter leave with that status, if at its exit threads keep it for that long."""
    exiting = threading.Event()

    def leave() -> None:
        exiting.wait()
        time.sleep(seconds)
        if any(not each.daemon and each != threading.main_thread() for each in threading.enumerate()):
            os._exit(status)

    threading.Thread(target=leave, daemon=True).start()
    threading._register_atexit(exiting.set)  # type: ignore[attr-defined]


def has_failed_ranks(cls: Any) -> bool:
    """Whether a `MultiProcContinuousTest` would skip its further tests."""
    return getattr(cls, "poison_pill", None) is True


def renew_class_ranks(cls: Any) -> None:
    """Let a `MultiProcContinuousTest` whose ranks were ended start new ones for its next test."""
    for name in ("poison_pill", "_processes_spawned"):
        if getattr(cls, name, None) is True:
            setattr(cls, name, False)
