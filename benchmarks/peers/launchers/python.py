"""Workers in Python."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks import environments
from benchmarks.peers.launchers import PEERS
from tests.servers.cache import cached_folder


@contextmanager
def worker(requirements: str, module: str, *arguments: str) -> Iterator[list[str]]:
    """`requirements` names a file in `requirements/`. Its environment is built again when the pins change."""
    pins = PEERS / "requirements" / f"{requirements}.txt"
    folder = cached_folder(
        f"peer-{requirements}",
        sys.version + pins.read_text(),
        lambda folder: environments.install(folder, "--requirements", pins),
    )
    yield [environments.program(folder, "python"), "-m", f"benchmarks.peers.{module}", *arguments]
