"""pytest's items for a test file, collected in this process."""

import pytest


class _Keep:
    def pytest_collection_finish(self, session):
        self.items = list(session.items)


@pytest.fixture
def collect(project, monkeypatch):
    """A function from a file's source and pytest's arguments to the items. No plugin loads unasked."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    numbers = iter(range(100))

    def items_of(source, *arguments):
        name = f"test_{project.path.name}_{next(numbers)}.py"
        file, keep = project.write(name, source), _Keep()
        options = [
            "--collect-only",
            "--import-mode=importlib",
            "-p",
            "no:cacheprovider",
            "-p",
            "no:faulthandler",
        ]
        assert pytest.main([str(file), f"--rootdir={project.path}", *options, *arguments], [keep]) == 0
        return keep.items

    return items_of
