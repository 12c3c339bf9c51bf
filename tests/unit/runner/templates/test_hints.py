"""What a test file's text says about its imports."""

import pytest

from disttest.runner.templates.hints import HARNESS, Hints, of_file, of_files


@pytest.mark.parametrize(
    ("text", "hints"),
    [
        ("import os, sys\nimport pytest", Hints()),
        ("import os, numpy as np", Hints(heavy=True)),
        ("import torch.distributed as dist", Hints(heavy=True, starts_ranks=True)),
        ("import os\nos.system('torchrun x.py')", Hints(heavy=True, starts_ranks=True)),
        (f"from {HARNESS[0]} import run_tests\nrun_tests()", Hints(True, HARNESS[:1], runs_itself=True)),
    ],
)
def test_one_file(project, text, hints):
    assert of_file(project.write("test_x.py", text)) == hints


def test_a_conftest_above_the_files_counts(project):
    project.write("conftest.py", "import torch")
    assert of_files([project.write("tests/test_x.py", "import os")]).heavy
