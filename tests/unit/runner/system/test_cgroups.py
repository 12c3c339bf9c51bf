"""Limits, on written copies of /proc and /sys."""

from disttest.runner.system.cgroups import Cgroups

GIB = 2**30
V2_MOUNT = "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"


def machine(project, groups, mounts, files):
    project.write("proc/self/cgroup", groups)
    project.write("proc/self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts)
    for name, text in files.items():
        project.write(f"sys/fs/cgroup/{name}", f"{text}\n")
    return Cgroups(project.path)


def test_the_tightest_limit_around_a_slurm_task_counts(project):
    files = {
        "slurm/cpu.max": "800000 100000",
        "slurm/job_7/cpu.max": "250000 100000",
        "slurm/job_7/memory.max": 8 * GIB,
        "slurm/job_7/memory.stat": f"anon {3 * GIB}\nfile {4 * GIB}",
        "slurm/job_7/task_0/cpu.max": "max 100000",
        "slurm/job_7/task_0/memory.max": "max",
        "slurm/job_8/memory.max": GIB,
    }
    cgroups = machine(project, "0::/slurm/job_7/task_0\n", V2_MOUNT, files)
    assert (cgroups.cores(), cgroups.free_memory()) == (2.5, 5 * GIB)
    project.write("sys/fs/cgroup/slurm/job_7/memory.stat", f"anon {8 * GIB}\n")
    assert cgroups.free_memory() == 0


def test_version_1_in_a_container_that_sees_only_its_own_group(project):
    mounts = """\
        31 30 0:27 /docker/ab /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct
        32 30 0:28 /docker/ab /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory
        33 30 0:29 / /sys/fs/cgroup/unified ro - cgroup2 cgroup2 rw"""
    files = {
        "cpu,cpuacct/cpu.cfs_quota_us": 400000,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": 2**63 - 4096,
        "memory/inner/memory.limit_in_bytes": 4 * GIB,
        "memory/inner/memory.stat": f"rss 0\ntotal_cache {GIB}\ntotal_rss {GIB}",
    }
    cgroups = machine(project, "4:memory:/docker/ab/inner\n3:cpu,cpuacct:/docker/ab\n0::/\n", mounts, files)
    assert (cgroups.cores(), cgroups.free_memory()) == (4, 3 * GIB)
    project.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n")
    assert cgroups.cores() is None


def test_no_groups_are_no_limits(project):
    assert (Cgroups(project.path).cores(), Cgroups(project.path).free_memory()) == (None, None)
