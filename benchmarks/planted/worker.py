"""The script that one of the planted races gives to torchrun."""

import sys
import time
from pathlib import Path

import torch.distributed as dist

weights = Path(sys.argv[1], "weights")
dist.init_process_group("gloo")
if dist.get_rank() == 0:
    with weights.open("w") as file:
        dist.barrier()  # half_written_file: rank 0
        file.write("7")
else:
    dist.barrier()
    time.sleep(0.05)
    assert weights.read_text() == "7"
dist.barrier()
dist.destroy_process_group()
