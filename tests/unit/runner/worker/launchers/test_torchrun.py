"""Which command lines run this very Python."""

import os
import sys

import pytest

from disttest.runner.worker.launchers import torchrun

TORCHRUN = "from torch.distributed.run import main\n"


def launches(folder, words, script=None):
    if script is not None:
        (folder / "torchrun").write_text(script)
        (folder / "torchrun").chmod(0o755)
    env = {"PATH": os.pathsep.join((str(folder), os.path.dirname(sys.executable)))}
    command = torchrun.read_command(words, env, str(folder))
    return command is not None and torchrun.is_torchrun(command, str(folder))


@pytest.mark.parametrize("first", ["#!{}\n", "#!/bin/sh\n'''exec' {} \"$0\" \"$@\"\n' '''\n"])
def test_only_this_environments_torchrun_counts(tmp_path, first):
    other = tmp_path / "python"
    other.symlink_to(sys.executable)
    assert launches(tmp_path, ["torchrun", "x.py"], first.format(sys.executable) + TORCHRUN)
    assert launches(tmp_path, ["./torchrun", "x.py"])
    assert not launches(tmp_path, ["torchrun", "x.py"], first.format(other) + TORCHRUN)
    assert not launches(tmp_path, [str(other), "-m", "torch.distributed.run"])
    assert not launches(tmp_path, ["torchrun"], first.format(sys.executable) + "print('a namesake')\n")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("-m torch.distributed.run x.py", True),
        ("-u -m torch.distributed.launch x.py", True),
        ("-O -m torch.distributed.run x.py", False),
        ("-m pytest torch.distributed.run", False),
        ("-c torchrun", False),
        ("-m", False),
        ("", False),
    ],
)
def test_pythons_own_options(tmp_path, words, expected):
    assert launches(tmp_path, [sys.executable, *words.split()]) == expected
