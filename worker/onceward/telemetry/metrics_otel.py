"""The metrics as instruments on the process's OpenTelemetry provider."""

import asyncio
import random
from functools import cache, partial
from importlib.metadata import version

from opentelemetry.metrics import CallbackOptions, Histogram, Observation, get_meter

from .metrics import BUCKET_SECONDS, COUNTERS, GAUGES, HISTOGRAMS, Labels, Metric, Metrics

# The SDK takes about as long over one duration as a command takes in all, and has no way to take many.
DURATIONS_PER_FOLD = 250
CENSUS_SECONDS = 10

# A provider keeps only the first callback of each name, so those look here for each app's latest run.
_by_app: dict[str, Metrics] = {}


async def feed(metrics: Metrics) -> None:
    _by_app[metrics.app] = metrics
    metrics.on_fold = partial(_record, _instruments(), metrics.app)
    while True:
        await metrics.take_census()
        await asyncio.sleep(CENSUS_SECONDS)


@cache
def _instruments() -> dict[Metric, Histogram]:
    meter = get_meter("onceward", version("onceward"))
    for metric in COUNTERS:
        meter.create_observable_counter(metric.name, [partial(_observe, metric)], metric.unit, metric.description)
    for metric in GAUGES:
        meter.create_observable_gauge(metric.name, [partial(_observe, metric)], metric.unit, metric.description)
    return {
        metric: meter.create_histogram(
            metric.name, metric.unit, metric.description, explicit_bucket_boundaries_advisory=BUCKET_SECONDS
        )
        for metric in HISTOGRAMS
    }


def _attributes(app: str, metric: Metric, labels: Labels) -> dict[str, str]:
    return {"app": app, **dict(zip(metric.labels, labels, strict=True))}


def _observe(metric: Metric, options: CallbackOptions) -> list[Observation]:
    return [
        Observation(value, _attributes(app, metric, labels))
        for app, metrics in list(_by_app.items())
        for labels, value in list(metrics.values.get(metric, {}).items())
    ]


def _record(histograms: dict[Metric, Histogram], app: str, metric: Metric, labels: Labels, ran: list[float]) -> None:
    attributes = _attributes(app, metric, labels)
    for seconds in random.sample(ran, min(len(ran), DURATIONS_PER_FOLD)):
        histograms[metric].record(seconds, attributes)
