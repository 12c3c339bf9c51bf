"""The public base class of accelerator plugins."""
