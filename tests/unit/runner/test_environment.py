"""Which variables and versions a run records. The GPU cases run on written files, not on GPUs."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from disttest.core.accelerators.cuda import Cuda
from disttest.core.accelerators.rocm import Rocm
from disttest.core.environment import differences, readable
from disttest.hardware.machine import Machine
from disttest.runner.environment import installed_versions, steering_variables

RECORDED = """
    NCCL_PROTO=LL NCCL_IB_HCA=^mlx5_0:1,mlx5_1 NCCL_SOCKET_IFNAME=enp134s0f0np0 NCCL_TOPO_FILE=/etc/topo.xml
    HSA_OVERRIDE_GFX_VERSION=11.0.0 PYTORCH_TEST_WITH_ROCM=1 TORCH_LOGS=+dynamo,graph TORCH_SHOW= BACKEND=gloo
    PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True,garbage_collection_threshold:0.6 UCX_TLS=rc,cuda_copy
    CUBLAS_WORKSPACE_CONFIG=:4096:8 LD_PRELOAD=/opt/rccl/librccl.so.1 TORCH_BYPASS_CACHE=false
    NCCL_ALGO=allreduce:ring;broadcast:tree NCCL_DEBUG_SUBSYS=INIT,GRAPH TORCH_DISTRIBUTED_DEBUG=DETAIL
    NCCL_ALGO=PAT NCCL_PAT_ENABLE=0 NCCL_IB_PKEY=1 PYTHONWARNINGS=error::DeprecationWarning OMP_PLACES={0:4}
    LD_PRELOAD=/home/user/librccl.so UCC_CLS=basic PYTHONWARNINGS=ignore::UserWarning
"""
SECRET = """
    TORCH_HUB_TOKEN=a NCCL_APIKEY=a PYTORCH_DB_PASSWD=a TORCH_PW=a HSA_AUTH=a TORCH_CREDS=a TORCH_DB_PWD=a
    TORCH_A=me:word@host NCCL_NET_PLUGIN=https://host/a TORCH_A=password=a TORCH_A=hf_abc TORCH_A=aB3dE6gH
    TORCH_A=AKIAIOSFODNN7EXAMPLE TORCH_A=123e4567-e89b-12d3-a456-426614174000 TORCH_A=a,opensesame
    TORCH_A={"a":1} TORCH_A=\x1b[2J TORCH_A=Authorization:abc TORCH_A=--pass,abc TORCH_A={'auth':'me'}
    TORCH_A=Xk9-pQ2_mZ7-rT4 TORCH_A=pwd=a TORCH_A=ssh_pkey=a TORCH_A=bypass:a TORCH_A=bypassword
"""
OF_A_JOB = """
    CUDA_VISIBLE_DEVICES=3 ROCR_VISIBLE_DEVICES=3 ZE_AFFINITY_MASK=1 NCCL_COMM_ID=node7:2345 TORCH_RUN_ID=17
    TORCH_STORE_PORT=29511 TORCHINDUCTOR_CACHE_DIR=cache7 TORCH_TRACE=/tmp/job7 NCCL_DEBUG_FILE=7.log
    MASTER_PORT=29511 DISTTEST_RUN=7 SLURM_JOB_ID=7 PYTEST_ADDOPTS=-x
"""


def recorded(settings):
    others = {"DB_PASSWORD": "opensesame", "TOKENIZERS_PARALLELISM": "false", "PWD": "/opt/rccl"}
    pairs = (setting.split("=", 1) for setting in settings.split())
    return [f"{x}={y}" for x, y in pairs if steering_variables({**others, x: y}) == {x: y}]


def test_only_variables_that_steer_and_hold_no_secret_are_recorded():
    assert recorded(RECORDED) == RECORDED.split()
    assert recorded(SECRET) == recorded(OF_A_JOB) == []
    assert steering_variables({"TORCH_A": "hf_abc", "TORCH_TOKEN": "a"}) == {"TORCH_A": "(hidden)"}
    assert steering_variables({"TORCH_A": "Basic dXNlcjpwdw=="}) == {"TORCH_A": "(hidden)"}


def test_packages_of_pip_and_conda_count_and_the_projects_own_do_not(project, monkeypatch):
    for name in ("first/NumPy-2.1.dist-info", "site/numpy-1.0.dist-info", "site/my_app-1.dev7.dist-info"):
        project.write(f"{name}/METADATA", "")
    for name in ("site/old-3-py3.10.egg-info", "site/arch-7.0.dist-info", "site/torch-2.8.0.dist-info"):
        project.write(f"{name}/METADATA", "")
    for name, folder in (("part", "app/part"), ("vision", "elsewhere")):
        source = {"dir_info": {"editable": True}, "url": (project.path / folder).as_uri()}
        project.write(f"site/{name}-0.2.dist-info/direct_url.json", json.dumps(source))
    for name in ("pytorch-2.8.0-cuda126_h1_300", "cuda-cudart-12.6.77-h5_0", "python-3.11.7-h2_0"):
        project.write(f"conda-meta/{name}.json", "{}")
    project.write("app/pyproject.toml", '[tool.x]\nname = "old"\n[project]\nreadme = "a"\nname = "My.App"\n')
    monkeypatch.setattr(sys, "path", [str(project.path / name) for name in ("first", "absent", "site")])
    monkeypatch.setattr(sys, "prefix", str(project.path))
    monkeypatch.delitem(sys.modules, "torch", raising=False)  # Its commit would be found there.
    machine = Machine("cuda", 1, arch="sm_90", torch="2.8.0", versions=(("nccl", "2.27.3"),))

    found = installed_versions(machine, project.path / "app")

    assert readable(found) == {
        **{"torch": "2.8.0", "torch_build": "cuda126_h1_300", "nccl": "2.27.3", "arch": "sm_90", "gpus": "1"},
        **{"numpy": "2.1", "old": "3", "vision": "0.2", "cuda-cudart": "12.6.77", "arch (package)": "7.0"},
    }
    assumed = Machine("cuda", 1, arch="sm_90", torch="2.8.0", name="box")
    assert differences(found, installed_versions(assumed, project.path / "app")) == ()


def test_the_versions_of_drivers(project, monkeypatch):
    torch = SimpleNamespace(cuda=SimpleNamespace(nccl=SimpleNamespace(version=lambda: (2, 22, 3))))
    project.write(
        "proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue"
    )
    project.write("proc/sys/kernel/osrelease", "6.8.0-45\n")
    project.write("opt/rocm-6.4/.info/version", "6.4.1-83\n")
    monkeypatch.setenv("ROCM_PATH", "/opt/rocm-6.4")
    assert Cuda().versions(torch, project.path)["driver"] == "550.54.15"
    assert Rocm().versions(torch, project.path).items() >= {
        ("system_rocm", "6.4.1-83"),
        ("driver", "6.8.0-45"),
    }
    project.write("sys/module/amdgpu/version", "6.12.12\n")
    assert Rocm().versions(torch, project.path)["driver"] == "6.12.12"


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_loaded_nccl_counts_before_the_one_that_torch_was_built_with(project):
    project.write("a.c", "int ncclGetVersion(int *code) { *code = 22705; return 0; }")
    subprocess.run(["cc", "-shared", "-fPIC", "a.c", "-o", "librccl.so.1"], cwd=project.path, check=True)
    script = """if 1:
        import ctypes
        from types import SimpleNamespace as Of
        from disttest.core.accelerators.cuda import nccl_version
        torch = Of(cuda=Of(nccl=Of(version=lambda: (2, 22, 3))))
        before = nccl_version(Of()), nccl_version(torch)
        ctypes.CDLL("./librccl.so.1")
        print(*before, nccl_version(torch), sep="|")
    """
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=project.path, text=True)
    assert printed == "|2.22.3|2.27.5\n"
