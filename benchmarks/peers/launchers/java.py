"""The worker in Java."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.peers.launchers import PEERS
from tests.servers.cache import cached_folder
from tests.servers.process import find_program, run

_SOURCES = [PEERS / "kafka_streams" / name for name in ("pom.xml", "SessionCounter.java")]
_REMEDY = "Kafka Streams needs a JDK, 17 or later, and Maven."


@contextmanager
def kafka_streams() -> Iterator[list[str]]:
    folder = cached_folder("peer-kafka-streams", "".join(map(Path.read_text, _SOURCES)), _compile)
    # The collector for throughput, where pauses do not matter.
    options = ["-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    yield [find_program("java", _REMEDY), *options, "-cp", f"{folder}:{folder}/libs/*", "SessionCounter"]


def _compile(folder: Path) -> None:
    for source in _SOURCES:
        shutil.copy(source, folder)
    run([find_program("mvn", _REMEDY), "--batch-mode", "--quiet"], _REMEDY, cwd=folder)
    run([find_program("javac", _REMEDY), "-cp", "libs/*", "SessionCounter.java"], _REMEDY, cwd=folder)
