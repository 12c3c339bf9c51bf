version: 1
description: Every key of a manifest
root: ../src
tests: [checks.py]
exclude: ["*_excluded"]
matrix: {mode: [a, b]}
env: {MODE: "{mode}", FROM_SHELL: "${NO_SUCH_VARIABLE:-unset}"}
timeout: 2m
import_timeout: 90s
retries: 0
start: warm
isolation: test
parallel: false
lock: [port]
check_rank_exits: true
ignore_env: [IGNORED]
overrides:
  - tests: ["*_on_gpus"]
    launch: ranks
    backend: nccl
    world_size: {per_gpu: true, min: 2, max: 4, cpu: 3}
    preload: [json]
    gpus: 4
    gpu_share: 2
    strict_devices: true
    requires: [{platform: [cuda, rocm], gpus: ">=4", bf16: true}, {sm: ">=90"}]
  - {tests: ["*_flaky"], retries: 1}
