description: PyTorch's tests that need real GPUs
when: {virtual_gpus: true}
entries:
  - reason: Its many thousand collectives take minutes where more than two ranks take turns on one GPU
    when: {backend: nccl, world_size: ">2"}
    tests:
      - distributed/test_distributed_spawn.py::TestDistBackendWithSpawn::test_ddp_uneven_inputs
