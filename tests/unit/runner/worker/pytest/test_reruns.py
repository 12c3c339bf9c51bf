"""How many runs the rerun plugins would give a test on launched ranks."""

import pytest

from disttest.runner.protocol.events import Verdict
from disttest.runner.worker.pytest import reruns

FLAKY, RERUNFAILURES = "flaky.flaky_pytest_plugin", "pytest_rerunfailures"


@pytest.fixture
def marked(collect, monkeypatch):
    def item_with(decorator, plugin, *arguments):
        pytest.importorskip(plugin)
        monkeypatch.setattr(reruns, "_taken_over", {plugin})
        imports = "import pytest, flaky" if plugin == FLAKY else "import pytest"
        return collect(f"{imports}\n{decorator}\ndef test_x(): pass", "-p", plugin, *arguments)[0]

    return item_with


def allowed(item, error):
    return reruns.with_reruns(Verdict("failed"), item, error).reruns


@pytest.mark.parametrize(
    ("decorator", "arguments", "passes", "failures"),
    [
        ("", (), 1, 0),
        ("@flaky.flaky", (), 1, 1),
        ("@flaky.flaky(max_runs=5, min_passes=2)", (), 2, 3),
        ("@pytest.mark.flaky(4, 3)", (), 3, 1),
        ("@pytest.mark.flaky(min_passes=2)", (), 2, 0),
        ("", ("--force-flaky", "--max-runs=3", "--min-passes=2"), 2, 1),
    ],
)
def test_the_passes_that_flaky_needs_and_the_failures_that_it_allows(
    marked, decorator, arguments, passes, failures
):
    item = marked(decorator, FLAKY, *arguments)
    assert (reruns.min_passes(item), allowed(item, ValueError())) == (passes, failures)


def test_the_same_mark_means_reruns_and_a_delay_to_rerunfailures(marked):
    item = marked("@pytest.mark.flaky(4, 3)", RERUNFAILURES)
    verdict = reruns.with_reruns(Verdict("failed"), item, ValueError())
    assert (reruns.min_passes(item), verdict.reruns, verdict.rerun_delay) == (1, 4, 3)


def test_only_the_named_errors_are_run_again(marked):
    item = marked("@pytest.mark.flaky(reruns=2, only_rerun=['OSError: port'])", RERUNFAILURES)
    assert (allowed(item, OSError("port")), allowed(item, OSError("disk"))) == (2, 0)
