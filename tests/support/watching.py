"""A running `disttest run --watch`, and what it prints round by round."""

import queue
import signal
import subprocess
import threading

import psutil

WAITING = "Waiting for a save"


class Watching:
    def __init__(self, project, *args, env=None):
        env = {"PYTHONDONTWRITEBYTECODE": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **(env or {})}
        self.process = project.start("run", "--watch", *args, env=env, stderr=subprocess.STDOUT)
        self._lines = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put("")

    def until(self, text=WAITING):
        """All that it prints up to the line with this text."""
        seen = ""
        while text not in seen:
            try:
                line = self._lines.get(timeout=120)
            except queue.Empty:
                line = ""
            assert line and line.count("Changed:") + seen.count("Changed:") < 20, f"no {text!r} in:\n{seen}"
            seen += line
        assert "disttest/cli/main.py" not in seen and "never retrieved" not in seen, seen
        return seen

    def is_quiet(self, seconds=0.5):
        try:
            self._lines.get(timeout=seconds)
        except queue.Empty:
            return True
        return False

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self, number=signal.SIGINT):
        """Its exit code, once none of its processes is left."""
        family = self.family()
        self.process.send_signal(number)
        code = self.process.wait(60)
        _, left = psutil.wait_procs(family, 0 if number != signal.SIGKILL else 30, None)
        assert not [each for each in left if each.status() != psutil.STATUS_ZOMBIE]
        return code
