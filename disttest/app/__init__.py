"""Each use of disttest from start to end, for the commands and the Python API alike."""
