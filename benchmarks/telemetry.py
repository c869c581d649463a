"""What metrics and sampled traces cost."""

import statistics
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks import ours
from benchmarks.ours import Row, Servers
from benchmarks.workload import Workload
from tests.servers import free_port


def measure(servers: Servers) -> Iterator[Row]:
    """Five alternating rounds, with the median and the range, since the machine's noise is as large as the cost."""
    with _discarding_collector() as endpoint:
        sampled = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.01"}
        settings = {
            "The SDK disabled": {"OTEL_SDK_DISABLED": "true"},
            "No exporter, with `--http`": {"ONCEWARD_HTTP": f"127.0.0.1:{free_port()}"},
            "OTLP, sampling 1%": sampled | {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint},
        }
        work = Workload(commands=300_000, kind="state")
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
