"""Every use of the private parts of torch, pytest, psutil and CPython."""
