"""The shim, preloaded over stand-ins for CUDA 12 and 13. test_real_gpu.py runs it over the real thing."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from disttest.hardware.virtual.build import built_shim
from support.standin_cuda import build_standin

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@pytest.fixture(scope="module", params=["12", "13"])
def holds(request, tmp_path_factory):
    """Runs assertions in a process with four virtual GPUs."""
    machine = build_standin(tmp_path_factory.mktemp("cuda"), request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp()))
        shim = {"LD_PRELOAD": str(built_shim()), "DISTTEST_VIRTUAL_GPUS": "4", "DISTTEST_REAL_GPUS": "0"}

    def run(code, **changes):
        program = "import ctypes, os\nfrom torch import native\n" + textwrap.dedent(code)
        inherited = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        env = {**inherited, **machine, **shim, **changes}
        done = subprocess.run([sys.executable, "-S", "-c", program], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


SEVERAL = {"STANDIN_GPUS": "8", "DISTTEST_REAL_GPUS": "5,2"}
GPUS = """
    found = [native.gpu_by_runtime(d) for d in range(native.count())]
    assert found == [native.gpu_by_driver(d) for d in range(native.count_by_name())]
    assert native.gpu_by_runtime(len(found)) == native.gpu_by_driver(len(found)) == -1
    print(*found)
"""


@pytest.mark.parametrize(
    ("mask", "gpus"),
    [
        (None, "5 2 5 2"),
        ("3,2,1", "2 5 2"),
        ("1,3", "2 2"),
        ("2,4,0", "5"),
        ("0, 1,1", "5 2"),
        ("-1", ""),
        ("", ""),
    ],
)
def test_masks_choose_among_virtual_gpus_that_spread_over_the_real_ones(holds, mask, gpus):
    assert holds(GPUS, **SEVERAL, **({} if mask is None else {"CUDA_VISIBLE_DEVICES": mask})) == gpus


def test_a_mask_counts_until_the_first_use_and_counting_by_nvml_is_none(holds):
    holds(
        """
        nvml, number = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_long()
        assert (nvml.nvmlDeviceGetCount_v2(ctypes.byref(number)), number.value) == (0, 4)
        assert (nvml.nvmlDeviceGetHandleByIndex_v2(3, ctypes.byref(number)), number.value) == (0, 2)
        os.environ["CUDA_VISIBLE_DEVICES"] = "3"
        assert (native.count(), native.gpu_by_runtime(0)) == (1, 2)
        os.environ["CUDA_VISIBLE_DEVICES"] = "0,1"
        assert native.count() == 1
        """,
        **SEVERAL,
    )


def test_nvidias_libraries_see_real_gpus_and_a_host_for_each_process(holds):
    holds(
        """
        nccl = ctypes.CDLL("libnccl.so")
        nccl.host.restype = ctypes.c_char_p
        assert (nccl.count(), nccl.count_by_name(), native.count()) == (1, 1, 4)
        parents = nccl.host()
        if os.fork() == 0:
            os._exit(nccl.host() == parents)
        assert parents and os.wait()[1] == 0
        """
    )


def test_each_thread_has_a_current_device_and_each_device_a_context_of_its_own(holds):
    holds(
        """
        from concurrent.futures import ThreadPoolExecutor

        assert native.choose(2) == 0 and native.choose(4) == 101 and native.allocate(8)
        assert (native.current(), ThreadPoolExecutor().submit(native.current).result()) == (2, 0)
        assert [native.has_context(d) for d in range(4)] == [0, 0, 1, 0]
        """
    )
    holds("native.synchronize(), native.choose(1)\nassert [*map(native.has_context, range(3))] == [1, 1, 0]")


@pytest.mark.parametrize("machine", [{}, SEVERAL])
def test_a_pointer_is_on_the_device_that_allocated_it(holds, machine):
    holds(
        """
        blocks = [native.choose(d) or native.allocate(100) for d in range(4)]
        assert [native.device_of(block + 99) for block in blocks] == [0, 1, 2, 3]
        assert native.device_of(native.segment(100, 2) + 50) == 2 and not native.segment(100, 4)
        native.release(blocks[1])
        assert native.device_of(blocks[1]) == native.current() == 3
        """,
        **machine,
    )


def test_the_next_function_is_the_next_for_the_caller_and_not_for_the_shim(holds):
    # It is in a library that only the client has loaded.
    assert holds("print(native.finds_next(b'cudaDeviceSynchronize'))") == "1"
