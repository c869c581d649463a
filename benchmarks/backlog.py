"""One worker's memory: under a backlog with a stuck handler, when idle, and when refusing records under a cap.

    python -m benchmarks.backlog [stuck] [idle] [refusals]

It needs Linux, whose own high-water mark misses no peak.
"""

import argparse
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import orjson
from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, Producer

from benchmarks.drain import running_worker
from benchmarks.workload import Topics, Workload, WrongOutput, check_answers, fresh_topics, prefilled
from tests.servers import kafka_server, postgres_server, scratch_database
from tests.servers.process import Process

QUIET_SECONDS = 5
PATIENCE_SECONDS = 60
_START = b'{"session_id":"large","command_id":"c","command_kind":"count","payload":'


@dataclass(frozen=True)
class Subject:
    process: Process
    topics: Topics
    answers: Consumer
    release: Path

    def megabytes(self, figure: str = "VmHWM") -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{figure}:\s*(\d+)", status)[1]) * 1024 / 1e6

    def check_alive(self) -> None:
        if not self.process.running:
            raise WrongOutput("The worker exited.")

    def answered(self, expected: int, quiet_seconds: float) -> int:
        """Wait for so many answers, or for that long a time with no new one. Returns how many there are."""
        seen, heard_at = 0, time.monotonic()
        while seen < expected and time.monotonic() < heard_at + quiet_seconds:
            time.sleep(0.2)
            self.check_alive()
            ends = self.answers.offsets_for_times(self.topics.answer_partitions(OFFSET_END), timeout=30)
            if (total := sum(max(end.offset, 0) for end in ends)) > seen:
                seen, heard_at = total, time.monotonic()
        return seen


@contextmanager
def subject(topics: Topics, postgres: str, *wrapper: str) -> Iterator[Subject]:
    """A worker with default settings, once it holds every partition."""
    argv = [*wrapper, Path(sys.executable).with_name("onceward"), "run", "benchmarks.backlog_app:app"]
    reading = {"bootstrap.servers": topics.bootstrap, "group.id": f"{topics.name}-watch", "fetch.wait.max.ms": 10}
    with scratch_database(postgres) as journal, tempfile.TemporaryDirectory() as folder:
        release = Path(folder, "release")
        env = {
            "ONCEWARD_BOOTSTRAP": topics.bootstrap,
            "ONCEWARD_JOURNAL": journal,
            "BENCH_APP": topics.name,
            "BENCH_RELEASE": str(release),
        }
        with running_worker(argv, env) as process, closing(Consumer(reading)) as answers:
            process.wait_until(lambda: process.log_tail().count("is held under") >= topics.partitions)
            yield Subject(process, topics, answers, release)


def stuck(kafka: str, postgres: str, options: argparse.Namespace) -> None:
    for shape, sessions in (("all behind it", 1), ("spread over many sessions", max(1, options.commands // 10))):
        workload = Workload(options.commands, sessions, partitions=8)
        with prefilled(kafka, workload) as topics, subject(topics, postgres) as worker:
            meanwhile = worker.answered(workload.commands, QUIET_SECONDS)
            peak_while_stuck = worker.megabytes()
            worker.release.touch()
            worker.answered(workload.commands, PATIENCE_SECONDS)
            check_answers(topics, workload)
            print(
                f"One stuck handler and {workload.commands:,} commands, {shape}: {meanwhile:,} answered meanwhile, "
                f"peak RSS {peak_while_stuck:.0f} MB. With the handler released and all answered, "
                f"{worker.megabytes():.0f} MB."
            )


def idle(kafka: str, postgres: str, options: argparse.Namespace) -> None:
    with fresh_topics(kafka, 8) as topics, subject(topics, postgres) as worker:
        readings = []
        for _ in range(10):
            time.sleep(options.idle_seconds / 10)
            worker.check_alive()
            readings.append(f"{worker.megabytes('VmRSS'):.1f}")
        print(f"Idle for {options.idle_seconds:g} s, RSS in MB at each tenth: {' '.join(readings)}.")


def _text(size: int) -> bytes:
    return _START + b'"' + b"x" * size + b'"}'


def refusals(kafka: str, postgres: str, options: argparse.Namespace) -> None:
    cases = {
        "nested 200 deep": ([_START + b"[" * 200 + b"]" * 200 + b"}"], "TOO_DEEP"),
        "900,000 open brackets": ([b"[" * 900_000], "TOO_DEEP"),
        "1.1 MB": ([_text(1_100_000)], "TOO_LARGE"),
        "200 records of 2 MB": ([_text(2_000_000)] * 200, "TOO_LARGE"),
        "30 MB": ([_text(30_000_000)], "TOO_LARGE"),
    }
    cap = ("prlimit", f"--data={options.cap_megabytes * 10**6}")
    sending = {"bootstrap.servers": kafka, "compression.type": "zstd", "message.max.bytes": 10**8}
    with fresh_topics(kafka, 1) as topics, subject(topics, postgres, *cap) as worker:
        producer = Producer(sending)
        producer.list_topics(topics.commands, timeout=30)
        worker.answers.assign(topics.answer_partitions(OFFSET_BEGINNING))
        for name, (values, code) in cases.items():
            began = time.monotonic()
            for value in values:
                producer.produce(topics.commands, value)
            producer.flush()
            codes = [_next_error_code(worker) for _ in values]
            if set(codes) != {code}:
                raise WrongOutput(f"{name} should be refused as {code}, not {set(codes)}.")
            print(
                f"Under a cap of {options.cap_megabytes} MB, {name}: {code} within {time.monotonic() - began:.2f} s "
                f"of sending, peak RSS so far {worker.megabytes():.0f} MB."
            )


def _next_error_code(worker: Subject) -> str:
    for _ in range(PATIENCE_SECONDS):
        if record := worker.answers.poll(1):
            return orjson.loads(record.value())["error"]["code"]
        worker.check_alive()
    raise WrongOutput("A record was not answered.")


def main() -> None:
    parts = {part.__name__: part for part in (stuck, idle, refusals)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.backlog", description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--commands", type=int, default=2_000_000)
    parser.add_argument("--idle-seconds", type=float, default=300)
    parser.add_argument("--cap-megabytes", type=int, default=512)
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part {', '.join(unknown)}")
    with kafka_server() as kafka, postgres_server() as postgres:
        for name in options.parts or parts:
            parts[name](kafka, postgres, options)


if __name__ == "__main__":
    main()
