"""Every metric's name and value. They are kept as plain numbers, and turned into a format only when read."""

import asyncio
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, get_args

from onceward_contracts.batch import Batch
from onceward_contracts.records import DOUBT, HOLD
from onceward_contracts.wire import DispositionName
from onceward_journal import JournalError
from onceward_journal.views import open_work

from ..core.engine import Engine
from ..kafka.broker import KafkaBroker

BUCKET_SECONDS = (0.0001, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
FOLD_SECONDS = 1
CENSUS_SECONDS_MAX = 2
_WAITING_INPUT = "input"

Labels = tuple[str, ...]


class Metric(NamedTuple):
    """Prometheus gets the name with underscores, and its unit and `_total` as suffixes."""

    name: str
    description: str
    labels: Labels = ()
    unit: str = ""


COMMANDS = Metric("onceward.commands", "Commands settled.", ("kind", "disposition"))
DUPLICATES = Metric("onceward.duplicates", "Deliveries that the journal answered.")
REJECTIONS = Metric("onceward.rejections", "Deliveries that were not dispatched.", ("code",))
LEASE_TURNOVERS = Metric("onceward.lease.turnovers", "Leases that this process took.")
COUNTERS = (COMMANDS, DUPLICATES, REJECTIONS, LEASE_TURNOVERS)

HANDLER_DURATION = Metric("onceward.handler.duration", "How long a handler ran.", ("kind",), "s")
COMMIT_DURATION = Metric("onceward.commit.duration", "How long a commit to the journal took.", (), "s")
HISTOGRAMS = (HANDLER_DURATION, COMMIT_DURATION)

LAG = Metric("onceward.lag", "Records from the oldest unanswered one to the end of a held partition.", ("partition",))
OUTBOX_DEPTH = Metric("onceward.outbox.depth", "Committed records that Kafka has yet to acknowledge.")
LEASES_HELD = Metric("onceward.leases.held", "Partitions that this process holds.")
KIND_PAUSED = Metric("onceward.kind.paused", "1 while a kind is paused after a run of failures.", ("kind",))
TURNS_OWED = Metric("onceward.turns.owed", "Inputs whose turn has not started, in the whole app.")
DOUBTS = Metric("onceward.doubts", "Commands in doubt, in the whole app.")
DOUBT_AGE = Metric("onceward.doubt.age", "Time since the oldest command in doubt began, in the whole app.", (), "s")
SESSIONS_HELD = Metric("onceward.sessions.held", "Sessions held by a failed hook or unsaved state, in the whole app.")
GAUGES = (LAG, OUTBOX_DEPTH, LEASES_HELD, KIND_PAUSED, TURNS_OWED, DOUBTS, DOUBT_AGE, SESSIONS_HELD)


class Durations:
    """A histogram. The worker only appends to `fresh`, which is bucketed in bulk."""

    def __init__(self) -> None:
        self.fresh: list[float] = []
        self.at_most = [0] * len(BUCKET_SECONDS)
        self.count = 0
        self.sum = 0.0

    def fold(self) -> list[float]:
        """Count what is fresh, and return it in order."""
        folded = sorted(self.fresh)
        self.fresh.clear()
        if folded:
            self.at_most = [
                n + bisect_right(folded, edge) for n, edge in zip(self.at_most, BUCKET_SECONDS, strict=True)
            ]
            self.count += len(folded)
            self.sum += sum(folded)
        return folded


class Metrics:
    """Only the event loop changes it. Another thread may read `values`, which it must copy first."""

    def __init__(self, engine: Engine, broker: KafkaBroker) -> None:
        self.app = engine.ports.journal.app
        self._engine = engine
        self._broker = broker
        kinds = engine.shared.handlers if engine.shared.runs_handlers else {}
        self._counts: dict[Metric, Counter[Labels]] = {metric: Counter() for metric in COUNTERS}
        # From zero, since a rate misses the first step of a series that appears with it.
        self._counts[COMMANDS].update({(kind, end): 0 for kind in kinds for end in get_args(DispositionName)})
        self._counts[DUPLICATES][()] = self._counts[LEASE_TURNOVERS][()] = 0
        self.values: dict[Metric, Mapping[Labels, float]] = {**self._counts}
        self.durations: dict[Metric, dict[Labels, Durations]] = {
            HANDLER_DURATION: {(kind,): Durations() for kind in kinds},
            COMMIT_DURATION: {(): Durations()},
        }
        self.on_fold: Callable[[Metric, Labels, list[float]], None] | None = None
        self._census: dict[str, open_work.Total] | None = None
        self._census_at = float("-inf")
        self._taking_census = asyncio.Lock()

    def handler_seconds(self) -> dict[str, list[float]]:
        return {kind: durations.fresh for (kind,), durations in self.durations[HANDLER_DURATION].items()}

    def committed(self, batches: Sequence[Batch], seconds: float) -> None:
        counts = self._counts
        commands = counts[COMMANDS]
        self.durations[COMMIT_DURATION][()].fresh.append(seconds)
        for batch in batches:
            for block in batch.blocks:
                commands[block.kind, block.disposition or "none"] += len(block.keys)
            if batch.duplicates:
                counts[DUPLICATES][()] += batch.duplicates
            for code in batch.rejections:
                counts[REJECTIONS][code,] += 1

    def lease_taken(self, partition: int) -> None:
        self._counts[LEASE_TURNOVERS][()] += 1

    async def keep_current(self) -> None:
        while True:
            self.update()
            await asyncio.sleep(FOLD_SECONDS)

    def update(self) -> None:
        for metric, series in self.durations.items():
            for labels, durations in series.items():
                if (folded := durations.fold()) and self.on_fold is not None:
                    self.on_fold(metric, labels, folded)
        engine = self._engine
        held = {number: owned for number, owned in engine.partitions.items() if not owned.ownership.ended.done()}
        lags: dict[Labels, float] = {}
        for partition, owned in held.items():
            # The end is asked for only now and then, so what has been fetched since may lie beyond it.
            end = max(self._broker.commands.ends.get(partition, 0), owned.intake.position or 0)
            answered_to = owned.intake.safe_offset()
            lags[str(partition),] = 0 if answered_to is None else end - answered_to
        self.values[LAG] = lags
        self.values[OUTBOX_DEPTH] = {(): sum(owned.writer.outbox.depth for owned in held.values())}
        self.values[LEASES_HELD] = {(): len(held)}
        self.values[KIND_PAUSED] = {
            (kind,): int(throttle.paused) for kind, throttle in engine.shared.limits.throttles.items()
        }
        if self._census is not None:
            for metric, kind in ((DOUBTS, DOUBT), (SESSIONS_HELD, HOLD), (TURNS_OWED, _WAITING_INPUT)):
                self.values[metric] = {(): self._census[kind].items if kind in self._census else 0}
            age_ms = engine.ports.clock.now_ms() - self._census[DOUBT].oldest_ms if DOUBT in self._census else 0
            self.values[DOUBT_AGE] = {(): max(0, age_ms) / 1000}

    async def take_census(self) -> None:
        """Count the app's open work in the journal. If that does not answer soon, the last count stands."""
        with suppress(TimeoutError, JournalError):
            async with asyncio.timeout(CENSUS_SECONDS_MAX), self._taking_census:
                # However often it is scraped, the journal is not asked more often than this.
                if time.monotonic() > self._census_at + FOLD_SECONDS:
                    self._census = await open_work.totals(self._engine.ports.journal, (DOUBT, HOLD, _WAITING_INPUT))
                    self._census_at = time.monotonic()
