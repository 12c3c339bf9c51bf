"""Virtual GPUs: several devices for torch on each real NVIDIA GPU, by a preloaded shim."""
