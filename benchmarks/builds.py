"""Which Onceward a benchmark runs: the working tree, or an earlier commit."""

import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks import environments
from tests.rig import ONCEWARD, ROOT
from tests.servers.cache import cached_folder
from tests.servers.process import run


@dataclass(frozen=True)
class Build:
    commit: str | None = None

    @property
    def title(self) -> str:
        return f"Onceward at {self.commit}" if self.commit else "Onceward"

    def program(self) -> str:
        """Its `onceward`. A commit is installed on first use, with the versions that it had locked."""
        if self.commit is None:
            return ONCEWARD
        folder = cached_folder(f"commit-{self.commit}", sys.version, self._install)
        return environments.program(folder, "onceward")

    def _install(self, folder: Path) -> None:
        archive, source = folder / "source.tar", folder / "source"
        remedy = "This needs a clone with its history: git fetch --unshallow."
        run(["git", "archive", "--prefix=source/", "--output", archive, self.commit], remedy, cwd=ROOT)
        run(["tar", "-xf", archive], cwd=folder)
        environments.install(folder, "--constraints", source / "requirements.lock", source)


CURRENT = Build()
RELEASED = Build("280e221")
