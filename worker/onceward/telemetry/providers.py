"""OpenTelemetry's providers: the app's own if it installed them, and else as the OTEL_* variables ask.

The SDK is imported only if something is to be exported.
"""

import logging
import os
import sys
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any, Literal
from urllib.parse import urlsplit

from onceward_contracts.problem import choices, quote, suggest

from ..errors import SetupError

log = logging.getLogger("onceward")

Signal = Literal["traces", "metrics"]
Flush = Callable[[], object]

_PROTOCOLS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_SAMPLERS = [
    f"{parent}{root}" for parent in ("", "parentbased_") for root in ("always_on", "always_off", "traceidratio")
]


def is_installed(signal: Signal) -> bool:
    """Whether the process has a provider that does anything."""
    if f"opentelemetry.{'trace' if signal == 'traces' else 'metrics'}" not in sys.modules:
        return False
    from opentelemetry import metrics, trace

    provider = trace.get_tracer_provider() if signal == "traces" else metrics.get_meter_provider()
    # The API has only placeholders, and gives one of them no public name.
    return not type(provider).__module__.startswith(("opentelemetry.trace", "opentelemetry.metrics"))


def is_disabled() -> bool:
    return _variable("OTEL_SDK_DISABLED").lower() == "true"


def install(app: str, serves_http: bool) -> list[Flush]:
    """Install each provider that is asked for and missing, and return the ways to flush them."""
    if _variable("OTEL_LOGS_EXPORTER").lower() not in ("", "none"):
        log.warning("OTEL_LOGS_EXPORTER is not supported. Logs go to standard error.")
    if "tracecontext" not in (_variable("OTEL_PROPAGATORS").lower() or "tracecontext"):
        log.warning("OTEL_PROPAGATORS does not apply to Kafka records, which always carry W3C trace context.")
    flushes = []
    try:
        if not is_installed("traces") and (names := _exporter_names("traces")):
            flushes.append(_install_tracing(app, names))
        if not is_installed("metrics"):
            names = _exporter_names("metrics")
            if "prometheus" in names and not serves_http:
                raise SetupError("OTEL_METRICS_EXPORTER=prometheus needs --http, whose /metrics serves Prometheus.")
            if pushed := [name for name in names if name != "prometheus"]:
                flushes.append(_install_metrics(app, pushed))
    except ValueError as error:
        raise SetupError(f"An OTEL_* variable is wrong: {str(error).rstrip('.')}.") from None
    return flushes


def _install_tracing(app: str, names: list[str]) -> Flush:
    _check_sampler()
    exporters = [_exporter("traces", name) for name in names]
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    # Its own shutdown would wait half a minute for a collector that hangs.
    provider = TracerProvider(resource=_resource(app), shutdown_on_exit=False)
    for exporter in exporters:
        provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return provider.force_flush


def _install_metrics(app: str, names: list[str]) -> Flush:
    from opentelemetry import metrics
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    readers = [PeriodicExportingMetricReader(_exporter("metrics", name)) for name in names]
    provider = MeterProvider(readers, _resource(app), shutdown_on_exit=False)
    metrics.set_meter_provider(provider)
    return provider.force_flush


def _resource(app: str) -> Any:
    from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource

    is_named = SERVICE_NAME in OTELResourceDetector().detect().attributes
    detected = Resource.create({} if is_named else {SERVICE_NAME: app})
    its_hash = hash(detected)

    class HashedOnce(Resource):
        # The exporter hashes it for every span, and the SDK does that by writing it out as JSON.
        def __hash__(self) -> int:
            return its_hash

    return HashedOnce(detected.attributes, detected.schema_url)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _otlp_variable(signal: Signal, setting: str) -> tuple[str, str]:
    """The name and value of the variable that applies: the signal's own, or else the common one."""
    own = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{setting}"
    name = own if _variable(own) else f"OTEL_EXPORTER_OTLP_{setting}"
    return name, _variable(name)


def _unsupported(variable: str, value: str, allowed: list[str]) -> SetupError:
    return SetupError(f"{variable} cannot be {quote(value)}. {choices(allowed, suggest(value, allowed))}")


def _exporter_names(signal: Signal) -> list[str]:
    # The standard default is OTLP to this host, which would cost every worker that has no collector.
    default = "otlp" if _otlp_variable(signal, "ENDPOINT")[1] else "none"
    listed = (_variable(f"OTEL_{signal.upper()}_EXPORTER") or default).lower().split(",")
    return [name for name in dict.fromkeys(map(str.strip, listed)) if name not in ("", "none")]


def _exporter(signal: Signal, name: str) -> Any:
    installed = entry_points(group=f"opentelemetry_{signal}_exporter")
    if name == "otlp":
        variable, protocol = _otlp_variable(signal, "PROTOCOL")
        protocol = protocol.lower() or "http/protobuf"
        if protocol not in _PROTOCOLS:
            raise _unsupported(variable, protocol, [*_PROTOCOLS])
        if (name := _PROTOCOLS[protocol]) not in installed.names:
            raise SetupError(
                f"{variable}={protocol} needs the package opentelemetry-exporter-otlp-proto-grpc. "
                "Install it, or use http/protobuf, whose usual port is 4318."
            )
        _check_headers(signal)
        if protocol != "grpc":
            _check_endpoint(signal)
    elif name not in installed.names:
        others = sorted(installed.names - {*_PROTOCOLS.values(), "otlp"})
        raise _unsupported(f"OTEL_{signal.upper()}_EXPORTER", name, ["otlp", "none", *others])
    return installed[name].load()()


def _check_endpoint(signal: Signal) -> None:
    variable, endpoint = _otlp_variable(signal, "ENDPOINT")
    try:
        url = urlsplit(endpoint)
        is_usable = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        is_usable = False
    if endpoint and not is_usable:
        # It is not quoted, since it may hold a password.
        raise SetupError(f"{variable} must be a URL such as http://collector:4318.")


def _check_headers(signal: Signal) -> None:
    from opentelemetry.util.re import parse_env_headers

    # It would log a malformed header whole, and that is most often a key.
    logging.getLogger(parse_env_headers.__module__).disabled = True
    variable, headers = _otlp_variable(signal, "HEADERS")
    if not all(parse_env_headers(header, liberal=True) for header in headers.split(",") if header.strip()):
        raise SetupError(f"{variable} must be NAME=VALUE pairs with commas between them.")


def _check_sampler() -> None:
    sampler = os.environ.get("OTEL_TRACES_SAMPLER", "").lower()
    if sampler and sampler not in _SAMPLERS:
        raise _unsupported("OTEL_TRACES_SAMPLER", sampler, _SAMPLERS)
    ratio = _variable("OTEL_TRACES_SAMPLER_ARG")
    if sampler.endswith("ratio") and ratio and not _is_ratio(ratio):
        # The SDK would go on to sample everything.
        raise SetupError(f"OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1, such as 0.01, not {quote(ratio)}.")


def _is_ratio(text: str) -> bool:
    try:
        return 0 <= float(text) <= 1
    except ValueError:
        return False
