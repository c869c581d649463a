"""PgBouncer in transaction pooling mode, in front of any PostgreSQL."""

import signal
from contextlib import ExitStack
from urllib.parse import unquote, urlsplit

from tests.servers.process import (
    HOST,
    LocalServer,
    Process,
    accepts,
    find_program,
    free_port,
    give_to_unprivileged,
    unprivileged,
)
from tests.servers.proxy import redirect


class LocalPgbouncer(LocalServer):
    """`url` is `postgres_url` through the pooler, with the same user, password and database."""

    def __init__(self, postgres_url: str) -> None:
        self._server = urlsplit(postgres_url)
        self.port = free_port()
        self.url = redirect(postgres_url, self.port)

    def _open(self, cleanup: ExitStack) -> None:
        program = find_program("pgbouncer", "Install it (Debian: apt-get install pgbouncer).", ["/usr/sbin"])
        server = self._server
        users = self.folder / "users.txt"
        users.write_text(f'"{unquote(server.username or "")}" "{unquote(server.password or "")}"\n')
        config = self.folder / "pgbouncer.ini"
        lines = [
            "[databases]",
            f"* = host={server.hostname} port={server.port or 5432}",
            "[pgbouncer]",
            f"listen_addr = {HOST}",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            f"auth_type = {'scram-sha-256' if server.password else 'trust'}",
            f"auth_file = {users}",
            "pool_mode = transaction",
            "max_client_conn = 300",
            # Otherwise a lone client keeps its connection, which hides reliance on session state.
            "server_round_robin = 1",
        ]
        config.write_text("\n".join(lines) + "\n")
        give_to_unprivileged(self.folder, users, config)
        process = Process([program, config], self.folder / "pgbouncer.log", signal.SIGKILL, **unprivileged())
        cleanup.callback(process.stop)
        process.wait_until(lambda: accepts(self.port))
