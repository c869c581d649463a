"""One seed's run: a storm, then healing, until everything has settled."""

import asyncio
import logging
import math
import random
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from hashlib import blake2s

import orjson

from onceward.core.ports import Clock
from onceward.inspect.verify import verify
from onceward.testing.broker import Cluster
from onceward.testing.link import Link
from onceward.testing.process import Process
from onceward_contracts.wire import SOURCE_HEADER
from onceward_journal import Journal
from tests.checker import Breach, Letter, Published, Report, Sent, check

from . import app, turns
from .clients import Clients
from .loop import Owner, VirtualLoop
from .nemesis import Nemesis
from .network import FaultyConnection, FaultyLink, SharedDriver, empty_database
from .plan import LEASE_SECONDS, Plan
from .provider import TIMEOUT_SECONDS, Provider

EPOCH_SECONDS = 1_800_000_000
HEALING_SECONDS_MAX = 600
LOOK_SECONDS = 0.2
FAILURES_MAX = 3
VERIFIED_ONE_IN = 4
# A prefix waits for the commit under way and then for its own, each of up to 41 ms. The rest is to spare.
STARTING_SECONDS = 0.2
# The faults that can hold a command between its start and its handler for longer.
STALLS = {
    "freeze",
    "blackout",
    "journal outage",
    *(f"{name} (journal)" for name in ("lost reply", "late reply", "late request")),
}


@dataclass
class Outcome:
    report: Report
    # What the checker cannot see from outside: a worker that raised, or a world that never settled.
    failures: list[str]
    faults: Counter[str]
    # The `error` codes of the answers, and other signs of what the run reached.
    reached: Counter[str]
    # Of all that was published and done, and when.
    digest: str

    @property
    def faults_found(self) -> list[str]:
        """One small world may be vacuous. Only all of them together may not."""
        return [each for each in self.report.examples if not each.startswith(Breach.VACUOUS)] + self.failures


class Node(Owner):
    """A process, with its own links and its own idea of the time."""

    def __init__(self, world: "World", name: str, runs_handlers: bool) -> None:
        super().__init__()
        self.world = world
        self.name = name
        self.version = world.version
        self.runs_handlers = runs_handlers
        self.is_dead = False
        self.journal_link = FaultyLink(self, "journal")
        origin = EPOCH_SECONDS + world.plan.skew_seconds * world.rng.uniform(-1, 1)
        self.process = self.context.run(
            Process,
            name,
            app.version(self.version).program,
            Journal(SharedDriver(self.journal_link, world.clock.now), app.NAME, "journal"),
            FaultyConnection(self),
            world.plan.tuning,
            Clock(lambda: origin + world.loop.now, world.loop.time),
            self.lifespan,
            runs_handlers,
        )
        self.process.task.add_done_callback(lambda _: world.bury(self), context=world.loop.outside.context)

    def lifespan(self) -> AbstractAsyncContextManager[object]:
        return nullcontext()

    def crash(self) -> None:
        self.is_dead = True
        self.world.loop.thaw(self)
        self.process.crash()

    def __repr__(self) -> str:
        return self.name


class World:
    node_type = Node

    def __init__(self, plan: Plan, tell: Callable[[str], None] | None = None) -> None:
        self.plan = plan
        self.rng = rng = random.Random(f"world {plan.seed}")
        self.loop = loop = VirtualLoop(lambda: rng.choice([0.01, 0.01, 0.01, 0.2, 1.5 * TIMEOUT_SECONDS]))
        self.clock = Clock(lambda: EPOCH_SECONDS + loop.now, loop.time)
        self.database = empty_database(app.NAME, "journal", self.clock.now)
        self.cluster = Cluster(plan.partitions, plan.tuning.session_seconds, self.clock)
        self.provider = Provider()
        self.nemesis = Nemesis(self)
        self.clients = Clients(self)
        self.nodes: list[Node] = []
        self.version = rng.choice(app.VERSIONS)
        self.resets: dict[int, int] = {}
        self.faults: Counter[str] = Counter()
        self.reached: Counter[str] = Counter()
        self.failures: list[str] = []
        self.answers: list[dict] = []
        self._is_over = False
        self._spawned = 0
        self._delayed_until = 0.0
        self._tell = tell

    def note(self, *what: object) -> None:
        if self._tell is not None:
            self._tell(" ".join(map(str, what)))

    def fired(self, fault: str, *details: object) -> None:
        self.faults[fault] += 1
        self.note("FAULT", fault, *details)

    def mishap(self, name: str, link: str) -> bool:
        plan = self.plan
        # They outlast the storm, so that they also meet the recovery from its last faults.
        is_in_season = name in plan.mishaps and self.loop.now < plan.storm_seconds + LEASE_SECONDS
        if is_in_season and self.rng.random() < plan.mishaps[name]:
            self.fired(f"{name} ({link})")
            return True
        return False

    def delay_until(self, moment: float) -> None:
        """Something is held back until then, so the run cannot be over before."""
        self._delayed_until = max(self._delayed_until, moment)

    def has_copies_under_way(self) -> bool:
        engines = [node.process.engine for node in self.nodes if node.process.engine]
        return self.loop.now <= self._delayed_until or any(
            "publishing" in each.ports.health.quiet_for(-1) for each in engines
        )

    def announced_epoch(self, partition: int) -> int:
        heard = (orjson.loads(record.value) for record in self.cluster.outputs["leases"].records)
        return max((each["epoch"] for each in heard if each["partition"] == partition), default=0)

    def spawn(self, runs_handlers: bool = True) -> Node | None:
        if self._is_over:
            return None
        self._spawned += 1
        self.nodes.append(
            node := self.node_type(self, f"{'worker' if runs_handlers else 'recovery'}-{self._spawned}", runs_handlers)
        )
        self.note("started", node, "at version", node.version)
        return node

    def bury(self, node: Node) -> None:
        """A supervisor starts a worker again, whatever ended it."""
        node.is_dead = True
        self.nodes.remove(node)
        task = node.process.task
        if not task.cancelled() and (error := task.exception()):
            self.failures.append(f"{node} raised {''.join(traceback.format_exception(error))}")
        if node.runs_handlers:
            down_seconds = self.nemesis.workers_stay_down_until - self.loop.now
            self.loop.after(max(down_seconds, self.rng.choice([0.05, 0.5])), self.spawn)

    def run(self) -> Outcome:
        outer_random, outer_level = random.getstate(), logging.root.manager.disable
        # Backoff draws its jitter from the global generator.
        random.seed(self.plan.seed)
        logging.disable(logging.CRITICAL if self._tell is None else logging.NOTSET)
        try:
            self.loop.run(self._live())
        finally:
            random.setstate(outer_random)
            logging.disable(outer_level)
        self.failures += [f"The loop was told: {error}" for error in self.loop.errors if "exception" in error]
        return self._judge()

    async def _live(self) -> None:
        try:
            for _ in range(self.plan.workers):
                self.spawn()
            self.clients.start()
            self.nemesis.start()
            await asyncio.sleep(self.plan.storm_seconds + 0.1)
            self.note("HEALING")
            if await self._settle():
                self.clients.probe()
                if await self._settle():
                    self._count_slots()
                await self._verify()
        finally:
            self._is_over = True
            for node in self.nodes:
                node.crash()

    async def _settle(self) -> bool:
        self.version = min(self.version, min(app.INCOMPLETE) - 1)
        gives_up_at = self.loop.now + HEALING_SECONDS_MAX
        while unsettled := self._unsettled():
            if self.loop.now > gives_up_at or len(self.failures) >= FAILURES_MAX:
                self.failures.append(f"The world never settled: {unsettled}")
                return False
            for node in self.nodes:
                if node.version in app.INCOMPLETE:
                    node.process.stop.set()
            self.nemesis.operate(is_eager=False)
            self.clients.answer_gates()
            await asyncio.sleep(LOOK_SECONDS)
        return True

    def _unsettled(self) -> object:
        cluster = self.cluster
        owed = """SELECT session_id, kind FROM pending WHERE kind <> 'memory'
            UNION ALL SELECT partition, 'commit' FROM commits WHERE count > 0 OR prefixes IS NOT NULL
            UNION ALL SELECT partition, 'request' FROM requests"""
        return (
            self.loop.now <= self._delayed_until
            or [place for place, log in enumerate(cluster.commands) if cluster.start_offset(place) < len(log.records)]
            or self.database.execute(owed).fetchall()
        )

    def _count_slots(self) -> None:
        """A slot is the process's, so one that a lost partition kept would be gone for good."""
        for node in self.nodes:
            if (engine := node.process.engine) and not any(owned.runner.busy for owned in engine.partitions.values()):
                slots = engine.shared.limits.outside
                if slots.free != slots.size:
                    self.failures.append(f"{node} is idle, with {slots.free} of its {slots.size} slots free.")

    async def _verify(self) -> None:
        """The operators' own audit must find nothing either, while the workers are still there."""
        if self.plan.seed % VERIFIED_ONE_IN == 0:
            report = await verify(Journal(SharedDriver(Link(), self.clock.now), app.NAME, "journal"))
            self.failures += [f"`onceward verify` says: {breach}" for breach in report.breaches]

    def _counts(self, answer: dict) -> int | None:
        if (answer["session_id"], answer["command_id"]) in self.nemesis.released:
            return None
        return (answer["result"] == app.DONE) + (answer["command_kind"] in app.HOOKED)

    def _sent(self) -> list[Sent]:
        return [
            Sent(partition, each.offset, each.value, dict(each.headers).get(SOURCE_HEADER), each.key, each.at_ms / 1000)
            for partition, log in enumerate(self.cluster.commands)
            for each in log.records
        ]

    def _check(self, sent: list[Sent], events: list[dict]) -> Report:
        outputs = self.cluster.outputs
        return check(
            sent,
            [Published(record.value, record.at_ms / 1000) for record in outputs["settlements"].records],
            events,
            self.provider.ledger,
            [Letter(record.key, record.value, record.headers) for record in outputs["dead_letters"].records],
            faults=self.faults.total(),
            counts=self._counts,
            ledgered_kinds=app.LEDGERED,
            skew_seconds=self.plan.skew_seconds,
            starting_seconds=STARTING_SECONDS if STALLS.isdisjoint(self.faults) else math.inf,
        )

    def _judge(self) -> Outcome:
        cluster, plan, sent = self.cluster, self.plan, self._sent()
        answers, events = (
            [orjson.loads(record.value) for record in cluster.outputs[topic].records]
            for topic in ("settlements", "events")
        )
        self.answers, ledger = answers, self.provider.ledger
        report = self._check(sent, events)

        self.failures += turns.audit(answers, events, self.provider.calls)
        pinned = {(each.partition, each.offset) for each in sent if b'"lease_epoch"' in each.value}
        endings = {}
        for answer in answers:
            code = answer["error"] and answer["error"]["code"]
            if code and not answer.get("duplicate"):
                endings[answer["session_id"], answer["command_id"], code] = code
                if code == "MAPPING_CONFLICT":
                    for member in answer["error"]["details"]["differs"]:
                        endings[answer["session_id"], answer["command_id"], member] = f"conflict in {member}"
                if plan.is_gentle and code == "ATTEMPT_ABANDONED" and tuple(answer["source"].values()) not in pinned:
                    self.failures.append(f"A handover failed an unpinned command: {answer}")
        reached = self.reached + Counter(endings.values())
        reached.update(event["name"] for event in events)
        ((kept,),) = self.database.execute("SELECT count(*) FROM keys")
        settled = sum(report.totals[name] for name in ("applied", "no_op", "refused", "not_applied"))
        reached.update(forwarded=sum(bool(each.forwarded_from) for each in sent), forgotten=settled - kept)
        ((reached["lone recovery's leases"],),) = self.database.execute(
            "SELECT count(*) FROM fences WHERE holder LIKE 'recovery%'"
        )
        reached.update(seconds=round(self.loop.now), steps=self.loop.steps)
        logs = [*cluster.commands, *cluster.outputs.values()]
        history = [[(record.at_ms, record.value) for record in log.records] for log in logs], ledger, self.loop.steps
        return Outcome(report, self.failures, self.faults, +reached, blake2s(repr(history).encode()).hexdigest()[:16])
