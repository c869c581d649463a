"""A folder for PostgreSQL's data that can be made to refuse writes."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.servers.process import unprivileged

_ROOMY = "size=8g"


class Disk:
    """A tmpfs that is shrunk to what it holds, for a real ENOSPC.

    Where mounting is not allowed, the server's file size limit is lowered instead, for a real EFBIG.
    """

    def __init__(self, folder: Path, is_mounted: bool) -> None:
        self.folder = folder
        self.error = "ENOSPC" if is_mounted else "EFBIG"

    @contextmanager
    def full(self, data_dir: Path) -> Iterator[None]:
        self._set(data_dir, is_full=True)
        try:
            yield
        finally:
            self._set(data_dir, is_full=False)

    def _set(self, data_dir: Path, is_full: bool) -> None:
        if self.error == "EFBIG":
            _limit_files(data_dir, "8192" if is_full else "unlimited")
            return
        # It cannot be made smaller than its contents, which may have grown since they were measured.
        for _ in range(100):
            size = f"size={shutil.disk_usage(self.folder).used}" if is_full else _ROOMY
            if _succeeds("mount", "-o", f"remount,{size}", self.folder):
                return
        raise OSError(f"{self.folder} could not be resized")


def _limit_files(data_dir: Path, size: str) -> None:
    # The server may have stopped by itself, and its backends come and go.
    with suppress(FileNotFoundError, psutil.NoSuchProcess):
        server = psutil.Process(int((data_dir / "postmaster.pid").read_text().split()[0]))
        for process in (server, *server.children()):
            # As the server's own user, who needs no capability for it.
            _succeeds("prlimit", f"--pid={process.pid}", f"--fsize={size}:", **unprivileged())


def _succeeds(*argv: object, **options) -> bool:
    return subprocess.run(list(map(str, argv)), capture_output=True, **options).returncode == 0


@contextmanager
def fillable_disk() -> Iterator[Disk]:
    with tempfile.TemporaryDirectory(prefix="onceward-disk-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        is_mounted = _succeeds("mount", "-t", "tmpfs", "-o", f"{_ROOMY},mode=755", "tmpfs", folder)
        try:
            yield Disk(folder, is_mounted)
        finally:
            if is_mounted:
                _succeeds("umount", "--lazy", folder)
