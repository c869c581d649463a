"""A real OpenTelemetry Collector, running the pipeline that deploy/ ships."""

import fcntl
import hashlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SOURCE = Path(__file__).resolve().parent
CONFIG = SOURCE.parents[1] / "deploy" / "compose" / "collector.yaml"
START_SECONDS = 30
STOP_SECONDS = 10


def build() -> Path:
    """Return the Collector's binary. The first call compiles it, which takes minutes."""
    sources = b"".join((SOURCE / name).read_bytes() for name in ("go.mod", "go.sum", "main.go"))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "onceward" / "collector"
    cache.mkdir(parents=True, exist_ok=True)
    binary = cache / f"otelcol-{hashlib.sha256(sources).hexdigest()[:16]}"
    with (cache / "lock").open("w") as lock:
        # Parallel test processes wait for one build.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not binary.exists():
            if shutil.which("go") is None:
                raise RuntimeError("building the OpenTelemetry Collector needs Go 1.26 or later on PATH")
            partial = binary.with_suffix(".partial")
            command = ["go", "build", "-buildvcs=false", "-trimpath", "-ldflags=-s -w", "-o", partial, "."]
            subprocess.run(command, cwd=SOURCE, check=True)
            partial.rename(binary)
    return binary


@contextmanager
def collector(export_to: str) -> Iterator[str]:
    """Run the Collector, and yield its address as a value for OTEL_EXPORTER_OTLP_ENDPOINT.

    It posts traces to `export_to` + "/v1/traces" as uncompressed protobuf. Leaving the block flushes what
    it holds, so the receiver must outlive it.
    """
    binary = build()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        listen = f"127.0.0.1:{probe.getsockname()[1]}"
    with tempfile.NamedTemporaryFile(prefix="otelcol-", suffix=".log") as log:
        process = subprocess.Popen(
            [binary, "--config", CONFIG],
            env={"COLLECTOR_LISTEN": listen, "COLLECTOR_EXPORT_TO": export_to},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        try:
            _wait_until_ready(process, Path(log.name))
            yield f"http://{listen}"
        except Exception as error:
            error.add_note(f"The Collector's log:\n{Path(log.name).read_text()}")
            raise
        finally:
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _wait_until_ready(process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    # An open port would prove less: another process may have taken it since it was chosen.
    while b"Everything is ready" not in log.read_bytes():
        if process.poll() is not None:
            raise RuntimeError(f"the Collector exited with status {process.returncode}")
        if time.monotonic() > deadline:
            raise TimeoutError(f"the Collector was not ready within {START_SECONDS} s")
        time.sleep(0.02)
