"""A run's versions and variables, from the shell to every report."""

import os
import subprocess
import sys

from support.light_torch import light_torch
from support.repository import Git


def test_an_upgrade_is_named_a_secret_is_not_and_the_rerun_command_fails_too(project):
    project.write(".gitignore", "*\n!test_*\n")
    test = "import os\ndef test_a():\n    if os.getenv('NCCL_ALGO') == \"it's; Tree\": raise OSError\n"
    Git(project.path, "main").commit(test_a=test, test_b="def test_b(): pass\n")
    env = {**light_torch(project), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    package = project.write("site/kernels-1.0.dist-info/METADATA", "").parent
    project.disttest("run", ".", "--out", "good", env={**env, "CUDA_VISIBLE_DEVICES": "1"})
    package.rename(package.with_name("kernels-1.1.dist-info"))
    steering = {"NCCL_ALGO": "it's; Tree", "TORCH_HUB_TOKEN": "h1dden", "TORCH_HUB": "me:h1dden@host"}

    flags = ("--out", "bad", "--no-confirm", "--baseline", "good/junit.xml")
    said = project.disttest("run", ".", *flags, env={**env, **steering}, code=1)

    changed = "NCCL_ALGO unset -> it's; Tree, TORCH_HUB unset -> (hidden), kernels 1.0 -> 1.1"
    assert f"Changed since the baseline: {changed}\n" in said.stdout
    assert (project.path / "bad/junit.xml").read_text().count("kernels") == 1
    files = (each for each in project.path.rglob("*") if each.is_file())
    assert "h1dden" not in said.stdout + said.stderr
    assert not [each for each in files if b"h1dden" in each.read_bytes()]
    (breakage,) = project.json("history", "tests")["breakages"]
    assert [each["name"] for each in breakage["changed"]] == ["NCCL_ALGO", "TORCH_HUB", "kernels"]

    rerun = said.stdout.partition("rerun: ")[2].partition("\n")[0]
    command = rerun.replace("disttest run", f"{sys.executable} -m disttest run --no-confirm")
    again = subprocess.run(
        command, shell=True, cwd=project.path, env={**os.environ, **env}, capture_output=True
    )
    assert b"1 failed" in again.stdout
