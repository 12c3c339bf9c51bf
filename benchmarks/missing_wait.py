"""Whether CUDA_DEVICE_MAX_CONNECTIONS hides a missing wait between two streams.

    python -m benchmarks.missing_wait

Each try is a new process, since the driver reads the variable as it starts.
"""

import os

import torch

VARIABLE = "CUDA_DEVICE_MAX_CONNECTIONS"
TRIES = 40
SHOWN = 7
# What delays the write.
WORK = {
    "a kernel that leaves most of the GPU idle": lambda matrix: matrix[:128].view(-1, 2).cumsum(0),
    "ten matrix products": lambda matrix: [matrix @ matrix for _ in range(10)],
}


def reads_too_early(work) -> bool:
    written, read = torch.zeros(1, device="cuda"), torch.zeros(1, device="cuda")
    matrix = torch.ones(4096, 4096, device="cuda")
    writer, reader = torch.cuda.Stream(), torch.cuda.Stream()
    for _ in range(2):  # The first round loads the kernels, which waits for all streams.
        written.zero_()
        read.zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(writer):
            work(matrix)
            written.add_(1)
        with torch.cuda.stream(reader):  # The fault: no `reader.wait_stream(writer)`.
            read.add_(written)
        torch.cuda.synchronize()
    return read.item() == 0


def fault_shows(work) -> bool:
    if os.fork() == 0:
        try:
            os._exit(SHOWN if reads_too_early(work) else 0)
        finally:
            os._exit(1)
    if (code := os.waitstatus_to_exitcode(os.wait()[1])) not in (0, SHOWN):
        raise SystemExit("a fork could not use the GPU")
    return code == SHOWN


def main() -> None:
    os.environ.pop(VARIABLE, None)
    for value in ("", "1", "2"):
        if value:
            os.environ[VARIABLE] = value
        for name, work in WORK.items():
            shown = sum(fault_shows(work) for _ in range(TRIES))
            print(f"{value or 'unset'}, after {name}: the fault showed in {shown} of {TRIES}", flush=True)


if __name__ == "__main__":
    main()
