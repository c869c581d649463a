"""Worlds whose commands all come from a source topic that has a history, through the production relay."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import orjson

from onceward import Refuse, Retry, SourceRecord
from onceward.core.invoke import Callee
from onceward.relay.adoption import adopt
from onceward.relay.decoding import Decoder
from onceward.relay.progress import HOLD_AFTER
from onceward.relay.relay import Relay
from onceward.runtime.signals import Signal
from onceward.testing.broker import Cluster
from onceward_contracts.wire import SOURCE_HEADER
from tests.checker import Sent

from . import app
from .plan import Plan
from .source_parts import TOPIC, Membership, Producer, Reader
from .world import Node, Outcome, World

ADOPTED_AT = datetime(2020, 1, 1, tzinfo=UTC)
STARTS = ("earliest", "latest", ADOPTED_AT.isoformat(), ADOPTED_AT.isoformat())
KINDS = ("add", "add", "tally", "pay", "mail", "sync")
# What the decoder makes of a record, and how often.
NATURES = {"good": 14, "late": 1, "skipped": 2, "refused": 1, "broken": 1, "unknown kind": 1}
COMMANDS = ("good", "late")


class Record(NamedTuple):
    partition: int
    offset: int
    timestamp: int
    value: bytes
    nature: str
    # The session and command id that it must be given.
    names: tuple[str, str]
    key: bytes | None = None
    headers: tuple = ()

    def as_command(self) -> bytes:
        names = {"session_id": self.names[0], "command_id": self.names[1]}
        return orjson.dumps(names) if self.nature in COMMANDS else b""


class RelayingNode(Node):
    @asynccontextmanager
    async def lifespan(self):
        if not self.runs_handlers:
            yield
            return
        has_drained = asyncio.Event()
        relaying = asyncio.create_task(self._relay(has_drained))
        try:
            yield
            has_drained.set()
            if not self.process.crashed:
                await relaying
        finally:
            relaying.cancel()

    async def _relay(self, has_drained: asyncio.Event) -> None:
        world, process = self.world, self.process
        engine, link = process.engine, process.connection.link
        reader = Reader(world, link)
        in_thread = world.rng.random() < 0.3
        decoder = Decoder(
            Callee(world.decode if in_thread else world.decode_in_loop, in_thread), app.version(self.version).program
        )
        relay = Relay(engine, decoder, reader, Producer(process.connection), Membership(world, link))
        # Once the floor is laid, the flag must make no difference.
        start_from = world.rng.choice([None, *STARTS]) if world.floors() else world.start_from
        # A real worker that meets an outage here exits, and is started again.
        find_floors = partial(
            engine.ports.health.persist, "adopting", adopt, engine.ports.journal, None, reader, start_from
        )
        try:
            async with relay.running(find_floors, process.stop):
                world.relays[self] = relay
                await has_drained.wait()
        except Exception as error:
            engine.tasks.fail(error)
            raise


class RelayedWorld(World):
    node_type = RelayingNode

    def __init__(self, plan: Plan, tell: Callable[[str], None] | None = None) -> None:
        tuning = replace(plan.tuning, dedupe_seconds=None)
        super().__init__(replace(plan, tuning=tuning, talk=0, poison=None, is_gentle=False), tell)
        self.source = Cluster(self.rng.randint(1, 3), tuning.session_seconds, self.clock)
        self.source_grew = Signal()
        self.source_resets: dict[int, str] = {}
        self.start_from = self.rng.choice(STARTS)
        self.relays: dict[Node, Relay] = {}
        # The world is its own client.
        self.clients = self
        self._records: list[Record] = []
        self._decodable_at: dict[tuple[int, int], float] = {}
        self._decoder_is_down_until = 0.0
        self._failed_in_outage: set[tuple[int, int]] = set()
        self._history: list[int] = []
        self._ends_when_adopted: list[int] | None = None

    def start(self) -> None:
        rng, plan, after = self.rng, self.plan, self.loop.after
        for _ in range(rng.randint(2, 10)):
            self._write(timestamp=int(ADOPTED_AT.timestamp() * 1000) - 1)
        self._history = self._ends()
        at = 0.0
        for number in range(plan.commands):
            at = rng.uniform(0, plan.storm_seconds) if number == 0 or rng.random() < 0.5 else at
            after(at, self._write)
        troubles = [self._reset, self._reset, self._rebalance, self._break_decoder, self._write_rubbish, self._expire]
        for trouble in rng.choices(troubles, k=rng.randint(1, 4)):
            after(rng.uniform(0.3, plan.storm_seconds), trouble)
        after(plan.storm_seconds, self._close_storm)

    def probe(self) -> None:
        self.source_resets.clear()
        for session in range(self.plan.sessions):
            self._write("good", session, "add")

    def answer_gates(self) -> None:
        pass

    def _ends(self) -> list[int]:
        return [len(log.records) for log in self.source.commands]

    def floors(self) -> dict[int, int]:
        return dict(self.database.execute("SELECT partition, first_offset FROM start_offsets"))

    def _write(self, nature=None, session=None, kind=None, timestamp=None) -> None:
        rng = self.rng
        if self._ends_when_adopted is None and self.floors():
            self._ends_when_adopted = self._ends()
        nature = nature or rng.choices(list(NATURES), list(NATURES.values()))[0]
        session = rng.randrange(self.plan.sessions) if session is None else session
        partition = session % len(self.source.commands)
        log, timestamp = self.source.commands[partition], timestamp or self.clock.now_ms()
        kind = "none" if nature == "unknown kind" else kind or rng.choice(KINDS)
        value = orjson.dumps({"user": session, "nature": nature, "kind": kind, "ms": rng.choice([0, 0, 10, 60, 300])})
        offset = len(log.records)
        names = (f"s{session}", f"{TOPIC}:{partition}:{offset}:{timestamp}")
        log.records.append(record := Record(partition, offset, timestamp, value, nature, names))
        self._records.append(record)
        self.note("source", partition, offset, value.decode())
        self.source_grew.fire()

    def _write_rubbish(self) -> None:
        self.fired("a run of bad records")
        for _ in range(HOLD_AFTER + 2):
            self._write("broken")

    def _close_storm(self) -> None:
        """A run of bad records is held until a good one follows it."""
        self._decoder_is_down_until = 0
        for partition in range(len(self.source.commands)):
            self._write("good", partition)

    def _break_decoder(self) -> None:
        self.fired("decoder outage")
        self._decoder_is_down_until = self.loop.now + self.rng.uniform(0.2, 2)

    def _rebalance(self) -> None:
        self.fired("source rebalance")
        self.source.rebalance(keep=False, shift=self.rng.randrange(self.plan.workers))

    def _reset(self) -> None:
        for partition in range(len(self.source.commands)):
            self.source_resets[partition] = self.rng.choice(["lost", "rewound", "rewound", "past the end"])
        for node in self.nodes:
            node.process.stop.set()

    def _expire(self) -> None:
        """The broker's retention takes some of what the relay's group has passed."""
        for partition, log in enumerate(self.source.commands):
            if log.first < (passed := self.source.committed.get(partition, 0)) <= len(log.records):
                log.first = self.rng.randint(log.first + 1, passed)
                self.fired("source records deleted", partition, log.first)

    async def decode_in_loop(self, record: SourceRecord):
        await asyncio.sleep(self.rng.choice([0, 0, 0.02]))
        return self.decode(record)

    def decode(self, record: SourceRecord):
        event, place, now = record.json(), (record.partition, record.offset), self.loop.now
        self.reached["held"] += any(
            "decoding the source" in node.process.engine.ports.health.outages
            for node in self.nodes
            if node in self.relays
        )
        if now < self._decoder_is_down_until:
            self._failed_in_outage.add(place)
            raise ConnectionRefusedError
        match event["nature"]:
            case "skipped":
                return None
            case "refused":
                raise Refuse("DECLINED", "The record says so.")
            case "broken":
                raise KeyError("user")
            case "late" if now < self._decodable_at.setdefault(place, now + 0.3):
                self.reached["decoded again"] += 1
                raise Retry(after=0.2)
        return record.command(f"s{event['user']}", event["kind"], {"ms": event["ms"]})

    def _unsettled(self) -> object:
        ends = self._ends()
        # A relay may also be behind its group, when a partition has come back to it.
        places = [(partition, self.source.committed.get(partition, -1)) for partition in range(len(ends))]
        places += [place for node in self.nodes if node in self.relays for place in self.relays[node].offsets().items()]
        behind = [(each, at) for each, at in places if max(at, self.source.commands[each].first) != ends[each]]
        return behind or super()._unsettled()

    def _owed(self) -> list[Record]:
        floors = self.floors()
        return [record for record in self._records if record.offset >= floors.get(record.partition, 0)]

    def _sent(self) -> list[Sent]:
        """The source's records are the deliveries, and all that is on the commands topic is a copy of one."""
        sources = (orjson.loads(record.value)["source"] for record in self.cluster.outputs["settlements"].records)
        # A record that is to be skipped has no answer, unless the decoder failed on it.
        answered = {(source["partition"], source["offset"]) for source in sources}
        originals = [
            Sent(each.partition, each.offset, each.value, key=each.key, decoded=each.as_command())
            for each in self._owed()
            if each.nature != "skipped" or each[:2] in answered
        ]
        return originals + super()._sent()

    def _judge(self) -> Outcome:
        outcome = super()._judge()
        self._audit_floors()
        self._audit_fates()
        outcome.reached.update({"below the floor": len(self._records) - len(self._owed())})
        return outcome

    def _audit_floors(self) -> None:
        floors = self.floors()
        lowest = [0] * len(self._history) if self.start_from == "earliest" else self._history
        highest = self._ends_when_adopted or self._ends() if self.start_from == "latest" else lowest
        if not all(low <= floors.get(each, -1) <= highest[each] for each, low in enumerate(lowest)):
            self.failures.append(f"From {self.start_from}, the floors {floors} are outside {lowest} to {highest}.")
        copies = [record for log in self.cluster.commands for record in log.records]
        sources = [orjson.loads(dict(record.headers)[SOURCE_HEADER]) for record in copies]
        for source in sources + [answer["source"] for answer in self.answers]:
            if source["offset"] < floors.get(source["partition"], 0):
                self.failures.append(f"A record below the floor was relayed: {source}")

    def _audit_fates(self) -> None:
        """What the checker cannot know: which records deserve which answer, and their order on the source."""
        answers, starts = defaultdict(list), defaultdict(list)
        for answer in self.answers:
            answers[answer["source"]["partition"], answer["source"]["offset"]].append(answer)
        dead = self.cluster.outputs["dead_letters"].records
        sources = [(orjson.loads(dict(each.headers)[SOURCE_HEADER]), each.value) for each in dead]
        letters = {(source["partition"], source["offset"], value) for source, value in sources}
        for record in self._owed():
            place = record.partition, record.offset
            settled = next((answer for answer in answers[place] if answer["type"] == "settled"), None)
            is_rejected = any(answer["type"] == "rejected" for answer in answers[place])
            faults = {
                "was dispatched, and is no command": settled and record.nature not in COMMANDS,
                "was rejected with no dead letter": is_rejected and (*place, record.value) not in letters,
            }
            # One that the decoder failed on is rejected, and if it is read again it may yet be applied, late.
            if place not in self._failed_in_outage:
                faults["was rejected for nothing"] = is_rejected and record.nature in (*COMMANDS, "skipped")
                if settled and settled["prefix_sequence"] is not None:
                    starts[record.names[0]].append(settled["prefix_sequence"])
            # A crash may leave an effect `not_applied`. A `state` command can only time out, in a freeze.
            if settled and settled["command_kind"] not in app.LEDGERED:
                has_timed_out = (settled["error"] or {}).get("code") == "HANDLER_TIMED_OUT"
                faults["was not applied"] = settled["disposition_kind"] != "applied" and not has_timed_out
            self.failures += [f"{record} {fault}." for fault, is_so in faults.items() if is_so]
        for session_id, sequences in starts.items():
            if any(later <= earlier for earlier, later in pairwise(sequences)):
                self.failures.append(f"The records of {session_id} started out of the source's order: {sequences}")
