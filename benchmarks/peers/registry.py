"""Which peers there are, and how to install and launch each."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from benchmarks.drain import Drain, time_drain
from benchmarks.workload import Topics, Workload, prefilled
from tests.servers import scratch_database
from tests.servers.cache import cached_folder
from tests.servers.process import run

_HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Peer:
    """`commands` takes it 5 to 10 s on two cores. `environment` names a file in `requirements/`."""

    name: str
    title: str
    module: str
    environment: str
    commands: int

    def install(self) -> Path:
        """The Python of its environment, which is built on first use and again when the pins change."""
        pins = _HERE / "requirements" / f"{self.environment}.txt"

        def build(folder: Path) -> None:
            uv = find_uv_bin()
            run([uv, "venv", "--python", sys.executable, folder / "venv"])
            run([uv, "pip", "install", "--python", folder / "venv", "--requirements", pins])

        folder = cached_folder(f"peer-{self.environment}", sys.version + pins.read_text(), build)
        return folder / "venv" / "bin" / "python"

    @contextmanager
    def launch(self, topics: Topics, postgres_url: str) -> Iterator[tuple[list[str], dict[str, str]]]:
        """The argv and env of a worker on `topics`, with an empty database and folder for the block."""
        argv = [str(self.install()), "-m", f"{__package__}.{self.module}"]
        with scratch_database(postgres_url) as database, tempfile.TemporaryDirectory() as folder:
            env = {
                "PYTHONPATH": str(_HERE.parents[1]),
                "BENCH_BOOTSTRAP": topics.bootstrap,
                "BENCH_GROUP": topics.name,
                "BENCH_COMMANDS": topics.commands,
                "BENCH_ANSWERS": topics.answers,
                "BENCH_PARTITIONS": str(topics.partitions),
                "BENCH_POSTGRES": database,
                "BENCH_FOLDER": folder,
            }
            yield argv, env

    def drain(self, bootstrap: str, postgres_url: str, workload: Workload | None = None) -> Drain:
        workload = workload or Workload(commands=self.commands)
        with prefilled(bootstrap, workload) as topics, self.launch(topics, postgres_url) as (argv, env):
            return time_drain(argv, env, topics, workload)


PEERS = {
    peer.name: peer
    for peer in (
        Peer("dbos", "DBOS, ordered Kafka consumer", "dbos_ordered", "dbos", 1_500),
        Peer("faststream-each", "FastStream, inbox per message", "faststream_each", "faststream", 35_000),
        Peer("quix", "Quix Streams, exactly-once", "quix_exactly_once", "quix", 250_000),
        Peer("faststream-batch", "FastStream, inbox in batches", "faststream_batch", "faststream", 450_000),
        Peer("hand-tuned", "aiokafka and asyncpg by hand", "hand_tuned", "aiokafka", 600_000),
        Peer("pipe", "aiokafka, no journal", "pipe", "aiokafka", 1_200_000),
    )
}
