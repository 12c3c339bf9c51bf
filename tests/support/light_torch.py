"""A stand-in for torch, for tests with many runs in which only disttest itself would import it."""

SOURCE = """
    import sys, types

    __version__, version, initial_seed = "2.13.0", None, int
    distributed = sys.modules["torch.distributed"] = types.ModuleType("torch.distributed")
    distributed.is_available, set_num_threads = bool, int

    def ones(*size, device=None):
        return types.SimpleNamespace(add=lambda other: types.SimpleNamespace(sum=int))
"""


def light_torch(project):
    """The environment in which `import torch` finds it."""
    return {"PYTHONPATH": str(project.write("site/torch.py", SOURCE).parent)}
