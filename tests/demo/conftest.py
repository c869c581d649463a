"""Runs `onceward` as at a newcomer's terminal, and watches what it leaves behind."""

import os
from contextlib import suppress

import psutil
import pytest

from tests.rig import ONCEWARD, eventually


class Terminal:
    def __init__(self, tmp_path):
        self.folder, self.temp = tmp_path / "project", tmp_path / "temp"
        self.folder.mkdir()
        self.temp.mkdir()
        self._output = tmp_path / "output.txt"
        self.process = None

    def start(self, *arguments, env=None):
        plain = {name: text for name, text in os.environ.items() if not name.startswith("ONCEWARD_")}
        env = plain | {"TMPDIR": str(self.temp), "COLUMNS": "80", **(env or {})}
        with self._output.open("wb") as output:
            self.process = psutil.Popen([ONCEWARD, *arguments], env=env, cwd=self.folder, stdout=output, stderr=output)

    @property
    def text(self):
        return self._output.read_text()

    async def shows(self, text, times=1):
        await eventually(lambda: self.text.count(text) >= times or self.process.poll() is not None)
        assert self.text.count(text) >= times

    async def exited(self):
        await eventually(lambda: self.process.poll() is not None)
        return self.process.returncode

    def processes(self):
        """All that it started, even once orphaned: each inherits this test's own temporary folder."""
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("TMPDIR") == str(self.temp)
        ]

    def leftovers(self):
        return [*self.processes(), *self.temp.iterdir(), *self.folder.glob("*.db")]


@pytest.fixture
def terminal(tmp_path):
    terminal = Terminal(tmp_path)
    yield terminal
    if terminal.process is not None:
        for process in terminal.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        terminal.process.wait()
        print(terminal.text)
