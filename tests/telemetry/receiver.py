"""An OTLP receiver over HTTP, which keeps what it is sent."""

import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

from tests.rig import eventually


def plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


@dataclass
class Span:
    name: str
    kind: str
    trace_id: str
    id: str
    parent_id: str
    attributes: dict
    failed: bool
    service: str
    events: list[str]


class Receiver:
    def __init__(self):
        self.spans: list[Span] = []
        # The latest of each name.
        self.metrics = {}
        self.raw = b""

    def __enter__(self):
        receiver, one_at_a_time = self, threading.Lock()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                with one_at_a_time:
                    receiver.raw += body
                    {"/v1/traces": receiver._take_spans, "/v1/metrics": receiver._take_metrics}[self.path](body)
                self.send_response(200)
                self.send_header("Content-Type", "application/x-protobuf")
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def _take_spans(self, body):
        self.spans += [
            Span(
                span.name,
                trace_pb2.Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_span_id.hex(),
                plain(span.attributes),
                span.status.code == trace_pb2.Status.STATUS_CODE_ERROR,
                plain(resource.resource.attributes)["service.name"],
                [event.name for event in span.events],
            )
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]

    def _take_metrics(self, body):
        for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics:
            self.metrics |= {metric.name: metric for scope in resource.scope_metrics for metric in scope.metrics}

    def find(self, **fields):
        return [span for span in self.spans if all(getattr(span, name) == value for name, value in fields.items())]

    async def one(self, **fields):
        (span,) = await eventually(lambda: self.find(**fields))
        return span


def exporting_to(url, **more):
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": url,
        "OTEL_METRICS_EXPORTER": "none",
        "OTEL_BSP_SCHEDULE_DELAY": "20",
        **more,
    }
