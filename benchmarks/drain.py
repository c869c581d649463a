"""Time one worker process over a prefilled topic, from outside, in the same way for every system."""

import os
import signal
import tempfile
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from confluent_kafka import OFFSET_END, Consumer

from benchmarks.workload import Topics, Workload, WrongOutput, check_answers
from tests.servers.process import Argv, Process

POLL_SECONDS = 0.1
WARM_UP_SHARE = 0.1


@dataclass(frozen=True)
class Drain:
    """`per_second` is over `timed_seconds`. `total_seconds` runs from launch, so it includes start-up."""

    per_second: float
    timed_seconds: float
    total_seconds: float
    peak_rss_bytes: int


@contextmanager
def running_worker(argv: Argv, env: Mapping[str, str]) -> Iterator[Process]:
    """Run `argv`, with `env` added to ours, until the block ends. A failure shows the end of its log."""
    with tempfile.TemporaryDirectory(prefix="onceward-bench-") as folder:
        worker = Process(argv, Path(folder, "worker.log"), signal.SIGTERM, env={**os.environ, **env})
        try:
            yield worker
        except Exception as error:
            error.add_note(f"The worker's log ends:\n{worker.log_tail()}")
            raise
        finally:
            worker.stop()


def time_drain(
    argv: Argv,
    env: Mapping[str, str],
    topics: Topics,
    workload: Workload,
    patience_seconds: float = 60,
    check: Callable[[Topics, Workload, float], list[int]] = check_answers,
    warm_up_share: float = WARM_UP_SHARE,
) -> Drain:
    """Raises `WrongOutput` if the worker answers wrongly, exits, or is silent for `patience_seconds`."""
    launched = time.time()
    with running_worker(argv, env) as worker:
        peak_rss_bytes = _watch(worker, topics, workload.commands, patience_seconds)
        # The worker stays up for this, since its last transaction may still be open.
        appended_ms = sorted(check(topics, workload, patience_seconds))

    # The first answers were worked on before any clock outside could start, so they only start it.
    # What error remains is at most one of the worker's batches, against the length of the run.
    start_ms, end_ms = appended_ms[int(len(appended_ms) * warm_up_share)], appended_ms[-1]
    if start_ms == end_ms:
        raise ValueError(f"{workload.commands} commands were answered in one instant; time more of them.")
    timed_answers = len(appended_ms) - bisect_right(appended_ms, start_ms)
    timed_seconds = (end_ms - start_ms) / 1000
    return Drain(timed_answers / timed_seconds, timed_seconds, end_ms / 1000 - launched, peak_rss_bytes)


def _watch(worker: Process, topics: Topics, expected: int, patience_seconds: float) -> int:
    """Wait for `expected` records on the answers topic, and return the most memory that the worker held.

    Only end offsets are read: consuming the answers now would take a core from the worker.
    """
    settings = {
        "bootstrap.servers": topics.bootstrap,
        "group.id": f"{topics.name}-watch",
        "isolation.level": "read_uncommitted",
    }
    process = psutil.Process(worker.pid)
    peak_rss_bytes, seen, last_heard = 0, 0, time.monotonic()
    with closing(Consumer(settings)) as consumer:
        while seen < expected:
            time.sleep(POLL_SECONDS)
            if not worker.running:
                raise WrongOutput(f"The worker exited after {seen} of {expected} answers.")
            if time.monotonic() - last_heard > patience_seconds:
                raise WrongOutput(f"The worker fell silent after {seen} of {expected} answers.")
            with suppress(psutil.NoSuchProcess):
                peak_rss_bytes = max(peak_rss_bytes, process.memory_info().rss)
            ends = consumer.offsets_for_times(topics.answer_partitions(OFFSET_END), timeout=30)
            if (total := sum(max(end.offset, 0) for end in ends)) > seen:
                seen, last_heard = total, time.monotonic()
    return peak_rss_bytes
