"""`--virtual-gpus` from the flag to the reports, over stand-ins for CUDA and torch."""

import json
import re
import shutil

import pytest

from support.runs import Finished
from support.standin_cuda import build_standin

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

TESTS = """
    import multiprocessing, os, subprocess, sys
    import pytest, torch

    COUNT = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]

    def count_is(wanted):
        assert torch.cuda.device_count() == int(subprocess.check_output(COUNT)) == wanted

    def test_own_ranks():
        rank = multiprocessing.get_context("spawn").Process(target=count_is, args=(4,))
        rank.start()
        rank.join()
        assert rank.exitcode == 0

    @pytest.mark.disttest(launch="self", gpus=3)
    def test_some():
        count_is(3)

    @pytest.mark.disttest(launch="self", start="cold")
    def test_cold():
        count_is(4)
        assert os.environ["LD_PRELOAD"].startswith("libm.so.6:") and os.environ["NCCL_SOCKET_IFNAME"] == "lo"

    @pytest.mark.disttest(world_size=2, backend="nccl", strict_devices=True)
    @pytest.mark.parametrize("stray", [False, True])
    def test_launched(rank, stray):
        count_is(2)
        torch.ones(1, device=f"cuda:{0 if stray else rank}")

    @pytest.mark.disttest(world_size=4, nodes=2, backend="nccl", strict_devices=True)
    def test_nodes(rank):
        count_is(2)
        assert os.environ["CUDA_VISIBLE_DEVICES"] == ["0,1", "2,3"][rank // 2]
        torch.ones(1, device=f"cuda:{os.environ['LOCAL_RANK']}")

    @pytest.mark.disttest(launch="self", requires={"virtual_gpus": False})
    def test_needs_the_real_thing(): pass
"""


@pytest.fixture(scope="module")
def one_gpu(tmp_path_factory):
    return build_standin(tmp_path_factory.mktemp("cuda"))


@pytest.fixture(scope="module")
def run(module_project, one_gpu):
    module_project.write("test_x.py", TESTS)
    flags = ("--virtual-gpus", 4, "--no-confirm", "--html", "run.html")
    env = {**one_gpu, "LD_PRELOAD": "libm.so.6", "NCCL_SOCKET_IFNAME": "eth0"}
    return Finished(module_project, "test_x.py", *flags, env=env, code=1)


def test_every_kind_of_process_sees_the_virtual_gpus(run):
    assert run.outcomes() == {
        **dict.fromkeys(
            ("test_own_ranks", "test_some", "test_cold", "test_launched[False]", "test_nodes"), "passed"
        ),
        "test_launched[True]": "failed",
        "test_needs_the_real_thing": "skipped",
    }
    assert "rank 1 opened a context on device 0" in run["test_launched[True]"].failure.message


def test_every_report_says_that_the_gpus_were_virtual(run, module_project):
    for text in (
        run.stdout,
        (module_project.path / "run.html").read_text(),
        (run.folder / "junit.xml").read_text(),
    ):
        assert "4 virtual GPUs on Stand-in" in text
    assert "rerun: LD_PRELOAD=libm.so.6 NCCL_SOCKET_IFNAME=eth0 disttest run --virtual-gpus 4 " in run.stdout
    for source in (run.folder, run.folder / "junit.xml"):
        assert module_project.json("report", source, code=1)["machine"]["virtual_gpus"] is True


def test_neither_timings_nor_parity_take_them_for_real_ones(run, module_project):
    project, ours = module_project, run.folder / "junit.xml"
    real = project.write("real.xml", re.sub(r"(virtual_gpus[^,>]*)true", r"\1false", ours.read_text()))
    times = project.write("times.json", '{"test_x.py::test_some": 7}')
    project.disttest("report", ours, "--timings", times, code=1)
    kept = json.loads(times.read_text())
    assert kept["seconds"] == {"test_x.py::test_some": 7} and len(kept["virtual_seconds"]) == len(run)
    project.disttest("report", real, "--timings", times, code=1)
    assert json.loads(times.read_text())["virtual_seconds"] == kept["virtual_seconds"]
    assert "virtual GPUs" in project.disttest("report", ours, real, "--timings", times, code=2).stderr

    project.disttest("report", ours, real, "--junit", "both.xml", code=1)
    for report in (ours, "both.xml"):
        compared = project.json("parity", f"a={report}", f"b={real}")
        assert [text[:20] for text in compared["warnings"] if "virtual" in text] == ["a ran on virtual GPU"]


def test_detect_and_the_real_gpus_that_a_mask_leaves(project, one_gpu):
    env = {**one_gpu, "STANDIN_GPUS": "8", "CUDA_VISIBLE_DEVICES": "6,3"}
    facts = [project.json("detect", *flags, env=env) for flags in ((), ("--virtual-gpus", 5))]
    assert [(each["gpus"], each["virtual_gpus"]) for each in facts] == [(2, False), (5, True)]
    project.write(
        "test_x.py",
        """
        from torch import native

        def test_spread():
            assert [native.gpu_by_runtime(d) for d in range(native.count())] == [6, 3, 6, 3, 6]
        """,
    )
    project.disttest("run", "test_x.py", "--virtual-gpus", 5, env=env)


@pytest.mark.parametrize(
    ("changes", "version", "cause"),
    [
        ({"STANDIN_GPUS": "0"}, "", "the NVIDIA driver offers no GPU: error 100"),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, "", "the NVIDIA driver offers no GPU"),
        (
            {"PATH": "/nowhere", "CC": "", "XDG_CACHE_HOME": "new"},
            "",
            "needs a C compiler once, and none of cc",
        ),
        ({"CC": "false", "XDG_CACHE_HOME": "new"}, "", "false could not compile"),
        ({"XDG_CACHE_HOME": "my cache"}, "", "set XDG_CACHE_HOME"),
        ({"STANDIN_CLIENT": "libnccl.so.2"}, "", "the shim cannot reach torch 2.13.0"),
        ({}, "hip = '6.4.1'", "NVIDIA GPUs only, and torch 2.13.0 is built for rocm"),
        ({}, "xpu = '20250101'", "is built for xpu"),
        ({}, "cuda = None", "is built for the CPU"),
        ({}, "cuda = '11.8'", "with CUDA 12 and 13, and torch is built for CUDA 11.8"),
    ],
)
def test_a_machine_that_cannot_have_them_runs_no_test(project, one_gpu, changes, version, cause):
    project.write("test_x.py", "open('imported', 'w')")
    if version:
        project.write("other/torch/__init__.py", "")
        project.write("other/torch/version.py", f"__version__ = '2.13.0'\n{version}")
        changes = {"PYTHONPATH": "other"}
    error = project.disttest(
        "run", "test_x.py", "--virtual-gpus", 4, env={**one_gpu, **changes}, code=3
    ).stderr
    assert "--virtual-gpus 4 cannot be used: " in error and cause in error
    assert not (project.path / "imported").exists()


@pytest.mark.parametrize(
    ("virtual", "changes", "code"),
    [(4, {}, 3), (3, {}, 0), (4, {"STANDIN_LOCK": None}, 0)],
    ids=["shared", "with one virtual GPU on it", "under MPS"],
)
def test_a_gpu_that_takes_one_process_cannot_be_shared(project, one_gpu, virtual, changes, code):
    machine = {"STANDIN_GPUS": "8", "CUDA_VISIBLE_DEVICES": "6,3", "STANDIN_EXCLUSIVE": "3"}
    env = {**one_gpu, **machine, "STANDIN_LOCK": "lock", **changes}
    env = {name: value for name, value in env.items() if value}
    error = project.disttest("detect", "--virtual-gpus", virtual, env=env, code=code).stderr
    assert ("GPU 3 is in exclusive-process mode" in error) == bool(code)


def test_the_shim_is_compiled_once(project, one_gpu, run):
    project.disttest(
        "detect", "--virtual-gpus", 2, "--expect", "virtual_gpus", env={**one_gpu, "CC": "false"}
    )


def test_list_and_plan_show_what_an_assumed_machine_would_run(project):
    project.write("suites/s.yaml", "{root: .., tests: [test_x.py], overrides: [{tests: ['*four'], gpus: 4}]}")
    project.write("configs/machines/one.yaml", "{platform: cuda, gpus: 1, sm: 89}")
    project.write("test_x.py", "def test_any(): pass\ndef test_four(): pass")
    listed = project.json("list", "--suite", "s", "--machine", "one", "--virtual-gpus", 4)
    assert [test["decision"] for test in listed["tests"]] == ["run", "run"] and listed["machine"][
        "virtual_gpus"
    ]
    refused = project.disttest("list", "--suite", "s", "--machine", "mi210x2", "--virtual-gpus", 4, code=2)
    assert "needs an NVIDIA GPU" in refused.stderr

    plan = project.json("plan", "--suite", "s", "--machine", "one", "--machine", "mi210x2", "--check", code=1)
    gain = {"gpus": 4, "tests": ["test_x.py::test_four"], "otherwise_nowhere": 1}
    assert [machine["with_virtual_gpus"] for machine in plan["machines"]] == [gain, None]
    shown = project.disttest("plan", "--suite", "s", "--machine", "one", "--machine", "t4x4").stdout
    assert "one with --virtual-gpus 4 runs 1 more test, 0 of them otherwise nowhere" in shown
