"""Without -j, the project is imported again only where that pays."""

from support.light_torch import light_torch
from support.runs import Finished


def test_a_few_quick_tests_share_one_slow_import(project):
    project.write("conftest.py", "import time\nprint('.', file=open('imports', 'a'))\ntime.sleep(3)\n")
    for number in range(4):
        project.write(f"test_{number}.py", f"def test_{number}(): pass\n")

    run = Finished(project, ".", env=light_torch(project))

    assert list(run.outcomes().values()) == ["passed"] * 4
    assert (project.path / "imports").read_text() == ".\n"
