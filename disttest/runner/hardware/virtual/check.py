"""Questions for the NVIDIA driver, each asked in a process that is then thrown away.

It prints a line with `answer: ` and the answer, or exits with the cause as its last words.
"""

import ctypes
import os
import subprocess
import sys

from disttest.core.accelerators.cuda import is_exclusive
from disttest.hardware.accelerators import listed_devices

ANSWER = "answer: "
_SECOND_PROCESS = """
import ctypes, sys
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
sys.exit(bool(driver.cuInit(0) or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), int(sys.argv[1]))))
"""


def count_real_gpus(virtual: int) -> int:
    """Asks the driver, since importing torch takes seconds.

    It exits if a GPU that would carry several virtual ones takes only one process.
    """
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        sys.exit(f"there is no NVIDIA driver here ({error})")
    count, text = ctypes.c_int(), ctypes.c_char_p(b"unknown")
    if code := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        driver.cuGetErrorString(code, ctypes.byref(text))
        sys.exit(f"the NVIDIA driver offers no GPU: error {code}, {(text.value or b'').decode()}")
    for gpu in range(min(count.value, virtual - count.value)):
        if _takes_one_process(driver, gpu):
            name = listed_devices(os.environ.get("CUDA_VISIBLE_DEVICES"), count.value)[gpu]
            sys.exit(
                f"GPU {name} is in exclusive-process mode, and the ranks on its virtual GPUs must share it; "
                "start MPS, or have the mode changed with `nvidia-smi -c DEFAULT`"
            )
    return count.value


def _takes_one_process(driver: ctypes.CDLL, gpu: int) -> bool:
    if not is_exclusive(gpu):
        return False
    # Under MPS the one process is its server, which takes many.
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), gpu)
    second = subprocess.run([sys.executable, "-S", "-c", _SECOND_PROCESS, str(gpu)], capture_output=True)
    return second.returncode != 0


def try_virtual_gpus(count: int) -> int:
    """Under the shim: torch counts the devices, masks choose among them, and data moves between them."""
    has_context = getattr(ctypes.CDLL(None), "disttest_has_context", None)
    if has_context is None:
        sys.exit(f"the loader refused LD_PRELOAD={os.environ['LD_PRELOAD']}; is the shim on a noexec mount?")
    # The real driver would stop at this mask's first entry.
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, reversed(range(count))))
    import torch

    unreached = f"the shim cannot reach torch {torch.__version__}, which may link the CUDA runtime statically"
    try:
        torch.cuda.init()
        on_last = torch.ones(4, device=f"cuda:{count - 1}")
    except (RuntimeError, AssertionError) as error:
        sys.exit(f"{unreached}: {str(error).strip().splitlines()[0]}")
    if not has_context(count - 1):
        sys.exit(unreached)
    if (found := torch.cuda.device_count()) != count:
        sys.exit(f"torch counts {found} devices under the shim")
    if on_last.to("cuda:0").sum().item() != 4:
        sys.exit("a copy between two virtual devices gave wrong values")
    return count


if __name__ == "__main__":
    answer = {"real": count_real_gpus, "virtual": try_virtual_gpus}[sys.argv[1]](int(sys.argv[2]))
    print(f"\n{ANSWER}{answer}", flush=True)  # On a line of its own, since drivers print banners.
    os._exit(0)
