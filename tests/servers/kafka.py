"""Apache Kafka in KRaft mode, as local processes that a test may kill."""

import base64
import logging
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, ClusterMetadata

from tests.servers.kafka_jars import REMEDY, kafka_class_path
from tests.servers.kafka_security import KafkaSecurity
from tests.servers.process import HOST, LocalServer, Process, accepts, find_program, free_port, run
from tests.servers.proxy import Proxy

# Shared with the container, so that a test sees the same broker either way.
TEST_SETTINGS: dict[str, object] = {
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.num.partitions": 2,
}

# The optimising compiler and a concurrent collector would take one of two cores from the code under test.
_JVM_OPTIONS = (
    "-Xms256m",
    "-Xmx1g",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
)


def replication_settings(brokers: int) -> dict[str, object]:
    replicas, in_sync = min(brokers, 3), min(brokers, 2)
    return {
        "default.replication.factor": replicas,
        "min.insync.replicas": in_sync,
        "offsets.topic.replication.factor": replicas,
        "transaction.state.log.replication.factor": replicas,
        "transaction.state.log.min.isr": in_sync,
    }


class LocalKafka(LocalServer):
    """A cluster whose `nodes` count from 1. Each is broker and controller, so three survive the loss of one.

    `secure` adds `ssl_bootstrap` (a client certificate is required) and `sasl_bootstrap` (SASL over TLS);
    `security` has the files and credentials for both.

    `proxied` adds `proxied_bootstrap`. That listener advertises `proxies`, one for each node, so a client
    that starts there never learns a way around them.
    """

    security: KafkaSecurity

    def __init__(self, brokers: int = 1, *, secure: bool = False, proxied: bool = False) -> None:
        self.nodes = tuple(range(1, brokers + 1))
        self.proxies: list[Proxy] = []
        self._secure = secure
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"}
        if secure:
            self._protocols |= {"SSL": "SSL", "SASL_SSL": "SASL_SSL"}
        if proxied:
            self._protocols["PROXIED"] = "PLAINTEXT"
        self._ports = {name: {node: free_port() for node in self.nodes} for name in self._protocols}
        self._advertised = {name: {n: self._bound(name, n) for n in self.nodes} for name in self._protocols}
        self._processes: dict[int, Process] = {}

    @property
    def bootstrap(self) -> str:
        return self._bootstrap("PLAINTEXT")

    @property
    def ssl_bootstrap(self) -> str:
        return self._bootstrap("SSL")

    @property
    def sasl_bootstrap(self) -> str:
        return self._bootstrap("SASL_SSL")

    @property
    def proxied_bootstrap(self) -> str:
        return self._bootstrap("PROXIED")

    def kill(self, node: int = 1) -> None:
        """SIGKILL the node. Its data stays for `start`."""
        self._processes.pop(node).stop()

    def start(self, *nodes: int) -> None:
        """Bring back the given nodes, or all that are down. A node is ready only once there is a majority."""
        nodes = tuple(node for node in nodes or self.nodes if node not in self._processes)
        for node in nodes:
            argv = [*self._java, "kafka.Kafka", self._properties(node)]
            self._processes[node] = Process(argv, self.folder / f"node-{node}.log", signal.SIGKILL)
        for node in nodes:
            self._processes[node].wait_until(lambda node=node: self._serves(node))

    def leader_of(self, topic: str, partition: int) -> int:
        """As a live node knows it: a killed leader until its session ends, and -1 if there is none."""
        return self._metadata(next(iter(self._processes))).topics[topic].partitions[partition].leader

    def _open(self, cleanup: ExitStack) -> None:
        self._java = [find_program("java", REMEDY), *_JVM_OPTIONS, "-cp", kafka_class_path()]
        if self._secure:
            self.security = KafkaSecurity(self.folder)
        for node in self._ports.get("PROXIED", ()):
            proxy = cleanup.enter_context(Proxy(self._bound("PROXIED", node)))
            self.proxies.append(proxy)
            self._advertised["PROXIED"][node] = proxy.address
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: self._format(node, cluster_id), self.nodes))
        cleanup.callback(self._kill_all)
        self.start()

    def _kill_all(self) -> None:
        for node in list(self._processes):
            self.kill(node)

    def _format(self, node: int, cluster_id: str) -> None:
        properties = self._properties(node)
        properties.write_text("".join(f"{key}={value}\n" for key, value in self._settings(node).items()))
        arguments = ["format", f"--cluster-id={cluster_id}", f"--config={properties}"]
        if self._secure:
            arguments += self.security.format_arguments()
        run([*self._java, "kafka.tools.StorageTool", *arguments], REMEDY)

    def _settings(self, node: int) -> dict[str, object]:
        names = self._protocols
        return {
            **TEST_SETTINGS,
            **replication_settings(len(self.nodes)),
            **(self.security.broker_settings() if self._secure else {}),
            "node.id": node,
            "process.roles": "broker,controller",
            "log.dirs": self.folder / f"node-{node}",
            "controller.quorum.voters": ",".join(f"{n}@{self._bound('CONTROLLER', n)}" for n in self.nodes),
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "listeners": ",".join(f"{name}://{self._bound(name, node)}" for name in names),
            "advertised.listeners": ",".join(f"{name}://{self._advertised[name][node]}" for name in names),
            "listener.security.protocol.map": ",".join(f"{name}:{names[name]}" for name in names),
            # A killed node keeps its partitions, and cannot return, until this session ends.
            "broker.session.timeout.ms": 6000,
            "broker.heartbeat.interval.ms": 500,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            "log.segment.delete.delay.ms": 1000,
            "num.io.threads": 4,
            "num.network.threads": 2,
        }

    def _properties(self, node: int) -> Path:
        return self.folder / f"node-{node}.properties"

    def _bound(self, listener: str, node: int) -> str:
        return f"{HOST}:{self._ports[listener][node]}"

    def _bootstrap(self, listener: str) -> str:
        return ",".join(self._advertised[listener].values())

    def _serves(self, node: int) -> bool:
        if not all(accepts(ports[node]) for ports in self._ports.values()):
            return False
        try:
            return self._processes.keys() <= self._metadata(node).brokers.keys()
        except KafkaException:
            return False

    def _metadata(self, node: int) -> ClusterMetadata:
        # Given a logger that is never polled, librdkafka keeps its complaints about dead nodes off stderr.
        settings = {
            "bootstrap.servers": self._bound("PLAINTEXT", node),
            "logger": logging.getLogger(__name__),
        }
        return AdminClient(settings).list_topics(timeout=10)
