import os
import time
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def note(request):
    with open("ran", "a") as file:
        print(f"checks.py::{request.node.name}@mode={os.environ['MODE']}", file=file)


def test_passes():
    print("output")


def test_fails():
    assert not os.path.exists("red"), "größer <1>"


def test_flaky():
    tried = Path(f"tried-{os.environ['MODE']}")
    if not tried.exists():
        tried.touch()
        pytest.fail("the first try")


def test_holds():
    while os.path.exists("hold") and os.environ["MODE"] == "b":
        Path("held").touch()
        time.sleep(0.05)


def test_skips():
    pytest.skip("not today")


def test_listed():
    pytest.fail("listed")


def test_on_gpus():
    pass


def test_excluded():
    pass
