"""PostgreSQL with its durability on, as a local process that a test may crash."""

import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

from tests.servers.certificates import Certificates, issue_certificates
from tests.servers.process import (
    HOST,
    LocalServer,
    Process,
    find_program,
    free_port,
    give_to_unprivileged,
    run,
    unprivileged,
)

REMEDY = (
    "Install PostgreSQL's server (Debian: apt-get install postgresql)."
    " Or start Docker, or set ONCEWARD_TEST_POSTGRES to a postgresql:// URL."
)

# Shared with the container, so that a test sees the same server either way.
TEST_SETTINGS: dict[str, object] = {"fsync": "on", "max_connections": 300}


def _program(name: str) -> str:
    # Debian keeps the server's programs off the PATH, in a folder for each major version.
    folders = Path("/usr/lib/postgresql").glob("*/bin")
    return find_program(name, REMEDY, sorted(folders, key=lambda path: -float(path.parent.name)))


class LocalPostgres(LocalServer):
    """A server with one superuser, who logs in by password.

    With `tls` it refuses plaintext, and `certificates.ca` verifies it. A `data_dir` is initialised if empty,
    and is left behind. Under root the server runs as `nobody`, who cannot reach into pytest's `tmp_path`.
    """

    username = "onceward"
    password = "postgres-test-password"
    certificates: Certificates

    def __init__(self, tls: bool = False, data_dir: str | Path | None = None) -> None:
        self.port = free_port()
        self.url = f"postgresql://{self.username}:{self.password}@{HOST}:{self.port}/postgres"
        self._tls = tls
        self._data_dir = data_dir
        self._process: Process | None = None

    def crash(self) -> None:
        """Stop at once, with no checkpoint, so that `start` has to recover from the log."""
        if self._process:
            self._process.stop()
            self._process = None

    def start(self) -> None:
        """Start on the same port and data, unless it is running."""
        if self._process and self._process.running:
            return
        self.crash()  # It may have stopped by itself, as it does on a full disk.
        options = [f"--{name}={value}" for name, value in self._settings.items()]
        argv = [_program("postgres"), "-D", self.data_dir, *options]
        self._process = Process(argv, self.folder / "postgres.log", signal.SIGQUIT, **unprivileged())
        probe = [_program("pg_isready"), "--quiet", f"--host={HOST}", f"--port={self.port}"]
        self._process.wait_until(lambda: subprocess.run(probe).returncode == 0)

    def _open(self, cleanup: ExitStack) -> None:
        self.data_dir = Path(self._data_dir or self.folder / "data").resolve()
        self.data_dir.mkdir(parents=True, exist_ok=True)
        access = self.folder / "pg_hba.conf"
        access.write_text(f"{'hostssl' if self._tls else 'host'} all all {HOST}/32 scram-sha-256\n")
        give_to_unprivileged(self.folder, self.data_dir, access)
        self._settings = TEST_SETTINGS | {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "hba_file": access,
        }
        if self._tls:
            self.certificates = issue_certificates(self.folder)
            cert, key = self.certificates.server_cert, self.certificates.server_key
            give_to_unprivileged(cert, key)
            self._settings |= {"ssl": "on", "ssl_cert_file": cert, "ssl_key_file": key}
        if not (self.data_dir / "PG_VERSION").exists():
            self._initialise()
        cleanup.callback(self.crash)
        self.start()

    def _initialise(self) -> None:
        password = self.folder / "password"
        password.write_text(self.password)
        give_to_unprivileged(password)
        identity = [f"--username={self.username}", f"--pwfile={password}", "--auth=scram-sha-256"]
        # `--no-sync` spares only this first copy of the templates; the server itself syncs.
        argv = [_program("initdb"), *identity, "--encoding=UTF8", "--locale=C", "--no-sync", self.data_dir]
        remedy = f"{self.data_dir} must be empty and, under root, within reach of the user `nobody`."
        run(argv, remedy, **unprivileged())
