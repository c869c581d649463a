"""Restate's server, on loopback with its telemetry off, and the worker that it calls."""

import os
import platform
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.peers.launchers.python import worker
from tests.servers.cache import cached_folder
from tests.servers.process import HOST, Process, accepts, find_program, free_port, run

SERVER_VERSION = "1.8.1"
_REMEDY = "Restate's server is installed with npm."

_CONFIG = """\
base-dir = "{folder}/data"
disable-telemetry = true
log-filter = "warn"

listen-mode = "tcp"
bind-ip = "{host}"
advertised-host = "{host}"
bind-port = {node_port}
ingress.bind-port = {ingress_port}
admin.bind-port = {admin_port}
admin.disable-web-ui = true

# The default of 24 spreads the same writes over more and smaller syncs.
default-num-partitions = 4
# By default each finished call's journal is kept for a day, for people to look at.
default-journal-retention = "0s"
# More calls than this at once only queue in the one worker.
worker.invoker.concurrent-invocations-limit = 256
"""


@contextmanager
def restate() -> Iterator[list[str]]:
    ports = {f"{name}_port": free_port() for name in ("node", "ingress", "admin")}
    with (
        worker("restate", "restate_object", HOST, str(free_port()), str(ports["admin_port"])) as argv,
        tempfile.TemporaryDirectory() as folder,
    ):
        config = Path(folder, "restate.toml")
        config.write_text(_CONFIG.format(folder=folder, host=HOST, **ports))
        # Its variables would override the file.
        env = {name: value for name, value in os.environ.items() if not name.startswith("RESTATE_")}
        command = [*_kept_from_github(Path(folder)), _server(), "--config-file", config]
        server = Process(command, Path(folder, "server.log"), signal.SIGKILL, env=env)
        try:
            server.wait_until(lambda: accepts(ports["admin_port"]))
            yield argv
        except Exception as error:
            error.add_note(f"Restate's log ends:\n{server.log_tail()}")
            raise
        finally:
            server.stop()


def _kept_from_github(folder: Path) -> list[str | Path]:
    """A prefix for the server's argv. As it starts it asks GitHub for a newer release, and no setting stops that.

    So it gets a hosts file of its own, with an address to which the kernel refuses TCP without sending anything.
    """
    remedy = "Restate is run only on Linux, with user namespaces allowed, so that its traffic stays on loopback."
    hosts = folder / "hosts"
    hosts.write_text(f"{HOST} localhost\n255.255.255.255 api.github.com\n")
    script = 'mount --bind "$0" /etc/hosts && exec "$@"'
    prefix = [find_program("unshare", remedy), "--map-root-user", "--mount", "sh", "-c", script, hosts]
    run([*prefix, "true"], remedy)
    return prefix


def _server() -> Path:
    # The package of the binary alone, since the one that wraps it reports each installation.
    processor = "arm64" if platform.machine() in ("arm64", "aarch64") else "x64"
    package = f"@restatedev/restate-server-linux-{processor}"
    pinned = f"{package}@{SERVER_VERSION}"

    def install(folder: Path) -> None:
        options = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefix", folder]
        run([find_program("npm", _REMEDY), "install", *options, pinned], _REMEDY)

    return cached_folder("peer-restate-server", pinned, install) / "node_modules" / package / "bin" / "restate-server"
