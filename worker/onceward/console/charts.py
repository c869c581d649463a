"""The geometry of the charts, in a box of 600 by 100 that the page stretches. Labels are HTML, and never stretch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count

from ..inspect.queries import Bucket
from .text import clock, number

WIDTH, HEIGHT = 600, 100
DISPOSITIONS = ("applied", "no_op", "refused", "not_applied")


@dataclass(frozen=True, slots=True)
class Column:
    x: float
    width: float
    tip: str
    # Each part's disposition, top and height.
    parts: list[tuple[str, float, float]] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Chart:
    top: int
    times: list[str]
    columns: list[Column]
    # Each unbroken run of samples, as a line and as the area under it.
    runs: list[tuple[str, str]] = field(default_factory=list)


def throughput(buckets: Sequence[Bucket]) -> Chart:
    top = _round_top(max(sum(bucket.counts.values()) for bucket in buckets))
    width = WIDTH / len(buckets)
    columns = []
    for index, bucket in enumerate(buckets):
        counts = {name: bucket.counts[name] for name in DISPOSITIONS if bucket.counts.get(name)}
        parts, y = [], float(HEIGHT)
        for name, settled in counts.items():
            # One refusal among thousands must still show.
            height = max(HEIGHT * settled / top, 1)
            y -= height
            parts.append((name, round(y, 2), round(height, 2)))
        listed = ", ".join(f"{number(settled)} {name}" for name, settled in counts.items()) or "none"
        tip = f"{clock(bucket.from_ms)}: {'about ' if bucket.is_estimate else ''}{listed}"
        columns.append(Column(index * width, width, tip, parts))
    return Chart(top, _times(buckets), columns)


def lag(buckets: Sequence[Bucket], history: Iterable[tuple[int, int]], gap_ms: float) -> Chart:
    """The peak in each of the same steps. The line breaks where no sample came for `gap_ms`."""
    start, step = buckets[0].from_ms, buckets[0].to_ms - buckets[0].from_ms
    peaks: dict[int, int] = {}
    for at_ms, behind in history:
        if at_ms >= start:
            index = min((at_ms - start) // step, len(buckets) - 1)
            peaks[index] = max(behind, peaks.get(index, 0))
    top, width = _round_top(max(peaks.values(), default=0)), WIDTH / len(buckets)
    runs: list[list[int]] = []
    for index in sorted(peaks):
        if not runs or (index - runs[-1][-1] - 1) * step > gap_ms:
            runs.append([])
        runs[-1].append(index)
    paths = []
    for run in runs:
        left, right = run[0] * width, (run[-1] + 1) * width
        points = [(left, run[0]), *(((index + 0.5) * width, index) for index in run), (right, run[-1])]
        line = "M" + "L".join(f"{x:g},{HEIGHT - HEIGHT * peaks[index] / top:.1f}" for x, index in points)
        paths.append((line, f"{line}V{HEIGHT}H{left:g}Z"))
    columns = [
        Column(index * width, width, f"{clock(buckets[index].from_ms)}: {number(peak)}")
        for index, peak in peaks.items()
    ]
    return Chart(top, _times(buckets), columns, paths)


def _round_top(peak: int) -> int:
    """The least round number that holds `peak` and has a whole half."""
    tops: Iterable[int] = (digits * 10**power for power in count() for digits in (2, 4, 6, 8, 10, 12, 16))
    return next(top for top in tops if top >= peak)


def _times(buckets: Sequence[Bucket]) -> list[str]:
    first, last = buckets[0].from_ms, buckets[-1].to_ms
    shown = 8 if last - first <= 600_000 else 5
    return [clock(at_ms)[:shown] for at_ms in (first, (first + last) // 2, last)]
