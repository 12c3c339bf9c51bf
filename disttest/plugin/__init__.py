"""`pytest --disttest`, and tests with the `disttest` mark under plain pytest.

Every pytest imports this module, so it imports the rest only once there is a use for it.
"""

import os

import pytest

pytest_plugins = ["disttest.runner.worker.fixtures"]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("disttest", "distributed PyTorch tests")
    group.addoption(
        "--disttest",
        action="store_true",
        help="Start ranks warm, judge every rank, end hangs with their stacks, and apply skiplists.",
    )
    group.addoption(
        "--disttest-timeout",
        metavar="SECONDS",
        help="The limit for each test. It implies --disttest. Default: 300.",
    )
    group.addoption("--no-disttest", action="store_true", help="Ignore these two options, as in addopts.")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    option = session.config.option
    is_asked = (option.disttest or option.disttest_timeout is not None) and not option.no_disttest
    # A session of `disttest run` has all of this already.
    if is_asked and "DISTTEST_RUN" not in os.environ:
        from disttest.plugin.session import switch_on

        switch_on(session, with_flag=True)


def pytest_collection_finish(session: pytest.Session) -> None:
    from disttest.runner.worker import fixtures  # pytest must be the first to import a plugin.

    if "DISTTEST_RUN" in os.environ or not (marked := list(filter(fixtures.lacks_ranks, session.items))):
        return
    from disttest.plugin.session import switch_on

    # Under another launcher, or inside another pytest's test, they must not pass on the wrong ranks.
    if fixtures.is_launched() or not switch_on(session, with_flag=False):
        reason = f"its mark asks for another number of ranks than {fixtures.ranks_here()}"
        for item in marked:
            item.add_marker(pytest.mark.skip(reason))
