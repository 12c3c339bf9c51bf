"""What an accelerator plugin builds on: its base class, a machine's facts, and the kernel's cards."""
