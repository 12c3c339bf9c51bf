version: 1
name: box
platform: rocm
gpus: 8
arch: gfx942
gpu_name: AMD Instinct MI300X
gpu_memory_gb: 192.0
bf16: true
fp8: true
torch: "2.10.0"
rocm: "6.4"
python: "3.12.1"
os: linux
backends: [gloo, nccl]
cost_per_hour: 48.0
