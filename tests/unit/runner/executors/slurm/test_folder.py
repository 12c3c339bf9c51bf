"""A Slurm run replaces only what an earlier one wrote."""

import pytest

from disttest.core.config.defaults import SlurmOptions
from disttest.core.errors import InputError
from disttest.runner.executors.slurm.folder import RunFolder
from disttest.runner.spec import RunSpec


def test_a_second_run_keeps_the_users_files(project):
    folder = RunFolder(project.path)
    folder.create("first", SlurmOptions(shards=3), RunSpec())
    kept = project.write("shards/2/model.pt", "precious")
    folder.create("second", SlurmOptions(shards=1), RunSpec())
    assert list(folder.shard(2).iterdir()) == [kept]
    assert not folder.shard(3).exists()


@pytest.mark.parametrize("name", ["slurm/job.sh", "slurm/run.json", "shards/1/slurm.log"])
def test_a_file_of_the_users_under_one_of_our_names_is_refused(project, name):
    file = project.write(name, "precious")
    with pytest.raises(InputError, match=name):
        RunFolder(project.path).create("first", SlurmOptions(), RunSpec())
    assert file.read_text() == "precious"
