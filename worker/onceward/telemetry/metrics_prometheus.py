"""The metrics as Prometheus reads them."""

from collections.abc import Iterator

import prometheus_client
from prometheus_client import core
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from .metrics import BUCKET_SECONDS, COUNTERS, GAUGES, HISTOGRAMS, Metric, Metrics

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_EDGES = [*map(floatToGoString, BUCKET_SECONDS), "+Inf"]


def render(metrics: Metrics | None) -> bytes:
    """Ours, once there are any, and whatever the app and the process have in the default registry."""
    return prometheus_client.generate_latest(_Page(metrics))


def _name(metric: Metric) -> str:
    return metric.name.replace(".", "_") + ("_seconds" if metric.unit == "s" else "")


# An app's own Prometheus reader for OpenTelemetry puts ours in the default registry too.
_OUR_NAMES = frozenset(map(_name, (*COUNTERS, *GAUGES, *HISTOGRAMS)))


class _Page(Collector):
    def __init__(self, metrics: Metrics | None) -> None:
        self._metrics = metrics

    def collect(self) -> Iterator[core.Metric]:
        if self._metrics is not None:
            yield from _families(self._metrics)
        yield from (family for family in prometheus_client.REGISTRY.collect() if family.name not in _OUR_NAMES)


def _families(metrics: Metrics) -> Iterator[core.Metric]:
    for metric in (*COUNTERS, *GAUGES):
        kind = core.CounterMetricFamily if metric in COUNTERS else core.GaugeMetricFamily
        family = kind(_name(metric), metric.description, labels=("app", *metric.labels))
        for labels, value in metrics.values.get(metric, {}).items():
            family.add_metric((metrics.app, *labels), value)
        yield family
    for metric, series in metrics.durations.items():
        histogram = core.HistogramMetricFamily(_name(metric), metric.description, labels=("app", *metric.labels))
        for labels, durations in series.items():
            buckets = list(zip(_EDGES, [*durations.at_most, durations.count], strict=True))
            histogram.add_metric((metrics.app, *labels), buckets, durations.sum)
        yield histogram
