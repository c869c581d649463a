"""What every local server needs: a program, a port, a folder, and a process that cannot outlive us."""

import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

HOST = "127.0.0.1"
START_SECONDS = 120
STOP_SECONDS = 15

Argv = Sequence[str | Path]

_ports_given: set[int] = set()


class ServerUnavailable(RuntimeError):
    """A server cannot be had. The message says what to do about it."""


def find_program(name: str, remedy: str, also_in: Sequence[str | Path] = ()) -> str:
    found = shutil.which(name, path=os.pathsep.join([*map(str, also_in), *os.get_exec_path()]))
    if found is None:
        raise ServerUnavailable(f"`{name}` was not found. {remedy}")
    return found


def free_port() -> int:
    # Below the ephemeral range, where no outgoing connection takes the port of a server that is down.
    while True:
        port = random.SystemRandom().randrange(12_000, 32_000)
        if port in _ports_given:
            continue
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        _ports_given.add(port)
        return port


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((HOST, port)) == 0


def unprivileged() -> dict[str, Any]:
    """Subprocess options for programs that refuse to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": [], "cwd": "/"}


def give_to_unprivileged(*paths: Path) -> None:
    if owner := unprivileged():
        for path in paths:
            os.chown(path, owner["user"], owner["group"])


def run(argv: Argv, remedy: str = "", **options: Any) -> None:
    """Run a set-up step, silently unless it fails."""
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    if done.returncode:
        output = (done.stdout + done.stderr)[-3000:]
        raise ServerUnavailable(f"`{Path(argv[0]).name}` failed. {remedy}\n{output}")


class Process:
    """A child that is ended by `stop()`, or by our own death, however that comes."""

    def __init__(self, argv: Argv, log: Path, stop_signal: signal.Signals, **options: Any) -> None:
        self._log = log
        self._name = Path(argv[0]).name
        self._stop_signal = stop_signal
        # Sessions of their own keep Ctrl-C from ending them before their clients.
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **options,
            )
        self.pid = self._child.pid
        # The read returns when our end of the pipe closes, which even SIGKILL cannot prevent.
        self._tether = subprocess.Popen(
            ["sh", "-c", f"read line; kill -{stop_signal.value} {self.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def log_tail(self) -> str:
        return self._log.read_text(errors="replace")[-3000:]

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            if not self.running or time.monotonic() > deadline:
                result = f"was not ready in {START_SECONDS} s" if self.running else "exited as it started"
                raise ServerUnavailable(f"`{self._name}` {result}. Its log ends:\n{self.log_tail()}")
            time.sleep(0.05)

    def stop(self) -> None:
        self._child.send_signal(self._stop_signal)
        try:
            self._child.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()
        with self._tether:
            self._tether.kill()


class LocalServer(ABC):
    """Runs from `with` to its end, in a temporary `folder` that also holds its logs."""

    folder: Path

    @abstractmethod
    def _open(self, cleanup: ExitStack) -> None:
        """Start and wait until ready, leaving on `cleanup` whatever must be undone."""

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            prefix = f"onceward-{type(self).__name__}-"
            self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix=prefix)))
            self._open(cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()
