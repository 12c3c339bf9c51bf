"""Fill `project/stored/`. From an empty folder, with the Python that has the release, and with Slurm:

PYTHONPATH=REPOSITORY/tests python -m support.released.record
"""

import json
import shutil
import socket
import sys
from pathlib import Path

from disttest.cli.main import cli
from support.light_torch import light_torch
from support.project import Project
from support.released import FOLDER, PROJECT, PYTHON, QUESTIONS, flags_of, replace_in
from support.slurm_cluster import running_cluster, wait_for


def main():
    here = Path.cwd()
    shutil.copytree(PROJECT, here, dirs_exist_ok=True, ignore=shutil.ignore_patterns("stored"))
    project, stored = Project(here), here / "stored"
    env = light_torch(project)

    def held(*arguments, **more):
        project.write("hold", "")
        process = project.start("run", *arguments, env={**env, **more})
        wait_for((here / "held").exists, "the test that holds")
        return process

    project.write("red", "")
    project.disttest("run", "--suite", "all", "--out", "stored/whole", env=env, code=1)
    (here / "red").unlink()
    project.disttest("report", "stored/whole", "--timings", "stored/timings.json", code=1)
    for index in (1, 2):
        project.disttest("run", "--shard", f"{index}/2", "--out", f"stored/shard-{index}", env=env)

    flags = (
        "--suite",
        "all",
        "-k",
        "not skips",
        "--timeout",
        "90.5",
        "--no-confirm",
        "--junit",
        "killed.xml",
    )
    killed = held(*flags, "--out", "stored/killed", "--", "checks.py")
    killed.kill()
    killed.communicate()
    (here / "held").unlink()
    with running_cluster() as cluster:
        interrupted = held("--executor", "slurm", "--out", "stored/slurm", **cluster.env)
        interrupted.terminate()
        interrupted.communicate()
    (here / "hold").unlink()

    codes = {}
    for name, command in QUESTIONS.items():
        process = project.start(*command.split(), env=env)
        (stored / f"{name}.json").write_text(json.dumps(json.loads(process.communicate()[0])) + "\n")
        codes[name] = process.returncode
    (stored / "exit-codes.json").write_text(json.dumps(codes) + "\n")
    (stored / "flags.txt").write_text("".join(f"{flag}\n" for flag in flags_of(cli)))
    places = {str(here): FOLDER, sys.executable: PYTHON, sys.prefix: PYTHON, sys.base_prefix + "/lib": PYTHON}
    replace_in(stored, {**places, f" {socket.gethostname()}": " host"})
    shutil.rmtree(PROJECT / "stored", ignore_errors=True)
    shutil.copytree(stored, PROJECT / "stored")


if __name__ == "__main__":
    main()
