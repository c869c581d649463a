"""Shapes of work other than the one that is compared, and each feature in turn."""

import statistics
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks import ours
from benchmarks.builds import Build
from benchmarks.drain import time_drain
from benchmarks.ours import Row, Servers
from benchmarks.workload import Workload, check_rejections
from tests.servers import Proxy, free_port


def _state(commands: int = 200_000, **shape) -> Workload:
    return Workload(commands=commands, kind="state", **shape)


SHAPES = {
    "The compared work, `state`": _state(),
    "One hot session": _state(sessions=1),
    "One hot session, `at_most_once`": Workload(commands=5000, sessions=1, kind="at_most_once"),
    "Every command a new session": _state(100_000, sessions=100_000),
    "Payloads of 100 kB": _state(6000, payload_bytes=100_000),
    "State of 100 kB": Workload(commands=6000, kind="large_state"),
    "pydantic payloads": Workload(commands=200_000, kind="typed"),
    "The same, with a `default_factory`": Workload(commands=150_000, kind="drawn"),
    "99% duplicates": _state(redelivered=0.99),
    "1 partition": _state(partitions=1),
    "256 partitions": _state(partitions=256),
}
FEATURES = {
    "`def` handlers, `at_most_once`": Workload(commands=60_000, kind="threaded"),
    "`idempotent`": Workload(commands=100_000, kind="idempotent"),
    "`transaction`": Workload(commands=10_000, kind="transaction"),
    "Every command raises `Retry` once": Workload(commands=15_000, kind="retried"),
    "Every command sets a timer and cancels one": Workload(commands=100_000, kind="timer"),
    "Concurrency and rate limits, never reached": Workload(commands=150_000, kind="limited"),
}


def slow_handler(servers: Servers, build: Build) -> Iterator[Row]:
    result = ours.drain(servers, Workload(commands=50_000, partitions=1, redelivered=0, kind="slow"), build=build)
    yield "A 50 ms handler on one partition", f"{ours.rate(result)} ({result.per_second / 5120:.0%} of 5,120)"


def shapes(servers: Servers, build: Build) -> Iterator[Row]:
    for title, workload in SHAPES.items():
        yield title, ours.rate(ours.drain(servers, workload, build=build))
    malformed = Workload(commands=100_000, kind="")
    yield "All malformed", ours.rate(ours.drain(servers, malformed, check=check_rejections, build=build))
    for workload in (_state(), Workload(commands=80_000, kind="at_most_once")):
        with tempfile.TemporaryDirectory() as folder:
            on_sqlite = ours.drain(
                servers, workload, {"ONCEWARD_JOURNAL": f"sqlite:///{folder}/journal.db"}, build=build
            )
        yield f"SQLite, `{workload.kind}`", ours.rate(on_sqlite)
        with ours.prepared(servers, workload) as (topics, database), Proxy(database, delay_seconds=0.0005) as proxy:
            delayed = time_drain(*ours.launch(topics, proxy.address, build=build), topics, workload)
        yield f"1 ms more to the journal and back, `{workload.kind}`", ours.rate(delayed)


def features(servers: Servers, build: Build) -> Iterator[Row]:
    with ours.prepared(servers, workload := _state(100_000)) as (topics, database):
        env = {
            "BENCH_SOURCE": topics.commands,
            "ONCEWARD_COMMANDS_TOPIC": f"{topics.name}.relayed",
            "ONCEWARD_START_FROM": "earliest",
        }
        relayed = time_drain(*ours.launch(topics, database, env, build), topics, workload)
    yield "From an existing topic", ours.rate(relayed)
    for title, workload in FEATURES.items():
        yield title, ours.rate(ours.drain(servers, workload, build=build))


def telemetry(servers: Servers) -> Iterator[Row]:
    """Five alternating rounds, with the median and the range, since the machine's noise is as large as the cost."""
    with _discarding_collector() as endpoint:
        sampled = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.01"}
        settings = {
            "The SDK disabled": {"OTEL_SDK_DISABLED": "true"},
            "No exporter, with `--http`": {"ONCEWARD_HTTP": f"127.0.0.1:{free_port()}"},
            "OTLP, sampling 1%": sampled | {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint},
        }
        work = _state(300_000)
        rounds = [[ours.drain(servers, work, env).per_second for env in settings.values()] for _ in range(5)]
    for column, title in enumerate(settings):
        changes = sorted(rates[column] / rates[0] - 1 for rates in rounds)
        rate = statistics.median(rates[column] for rates in rounds)
        yield (
            title,
            f"{rate:,.0f} a second ({statistics.median(changes):+.0%}; {changes[0]:+.0%} to {changes[-1]:+.0%})",
        )


@contextmanager
def _discarding_collector() -> Iterator[str]:
    class Discard(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Discard) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
