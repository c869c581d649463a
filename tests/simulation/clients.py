"""The world's producers: they send scripts, repeat themselves, pin, miss the home partition, and send rubbish."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING
from uuid import UUID

import orjson

from onceward_contracts.records import Message

from . import app, turns
from .plan import POISONS

if TYPE_CHECKING:
    from .world import World

KINDS = ("pay", "pay", "mail", "sync", "add", "tally", "shifty", "thread", "extra")
# Within the dedupe window of a world that forgets.
REPEAT_SECONDS_MAX = 0.9


def _approval(gate_id: str) -> dict:
    return {"command_kind": "gate_response", "gate_response": {"gate_id": gate_id, "action": "approve"}}


class Clients:
    def __init__(self, world: "World") -> None:
        self._world = world
        self._rng = world.rng
        self._sessions = [f"s{number}" for number in range(world.plan.sessions)]
        self._kinds = self._rng.sample(KINDS, self._rng.randint(2, len(KINDS)))
        self._answered: set[str] = set()

    def start(self) -> None:
        world, rng = self._world, self._rng
        plan, at = world.plan, 0.0
        for number in range(plan.commands):
            # In bursts, so that commands share commits and queue in lanes.
            at = rng.uniform(0, plan.storm_seconds) if number == 0 or rng.random() < 0.5 else at
            world.loop.after(at, self._command, f"c{number}")
        if plan.poison:
            record = {"session_id": "s0", "command_id": "poison", **POISONS[plan.poison]}
            world.loop.after(rng.uniform(0, plan.storm_seconds), self.send, record)

    def probe(self) -> None:
        """A last command to each session shows in its event whether the state was kept, and that the session lives."""
        for session_id in self._sessions:
            self.send({"session_id": session_id, "command_id": "probe", "command_kind": "add", "payload": {}})

    def answer_gates(self) -> None:
        for session_id, gate_id in self._open_gates():
            if gate_id not in self._answered:
                self._answered.add(gate_id)
                self.send({"session_id": session_id, "command_id": f"yes to {gate_id}", **_approval(gate_id)})

    def _open_gates(self) -> list[tuple[str, str]]:
        records = self._world.cluster.outputs["events"].records if self._world.plan.talk else ()
        return turns.open_gates([orjson.loads(each.value) for each in records if b'"name":"gate_' in each.value])

    def _talk(self, session_id: str) -> dict:
        rng = self._rng
        gates = [gate_id for session, gate_id in self._open_gates() if session == session_id]
        if gates and rng.random() < 0.7:
            return _approval(gates[0])
        if rng.random() < 0.3:
            return {"command_kind": rng.choice(["interrupt", "interrupt", "interrupt", "restore"])}
        script = {"type": "script", "steps": rng.choices(turns.STEPS, k=2), "ms": rng.choice([0, 40, 300])}
        # A turn that is run again sends again, which could be past so short a dedupe window.
        if rng.random() < 0.2 and not self._world.plan.forgets:
            script["send"] = rng.choice(self._kinds)
        return {"command_kind": "input", "blocks": [script]}

    def send(self, record: dict, partition: int | None = None) -> None:
        self._append(record["session_id"], orjson.dumps(record), partition)

    def _append(self, session_id: str, raw: bytes, partition: int | None) -> None:
        self._world.cluster.append(Message("commands", session_id.encode(), raw, partition=partition))

    def _command(self, command_id: str) -> None:
        world, rng = self._world, self._rng
        session_id = rng.choice(self._sessions)
        record = {"session_id": session_id, "command_id": command_id}
        if rng.random() < world.plan.talk:
            record |= self._talk(session_id)
        else:
            record |= {"command_kind": rng.choice(self._kinds), "payload": self._script()}
        partition = self._partition(session_id)
        if rng.random() < 0.15:
            record["lease_epoch"] = max(1, world.announced_epoch(partition) + rng.choice([0, 0, 0, 0, -1, 1]))
        if rng.random() < 0.1:
            record["start_by"] = self._deadline()
        if rng.random() < 0.1:
            record["runtime_command_id"] = self._runtime_id()
        if rng.random() < 0.2:
            record["principal"] = self._principal()
        self.send(record, partition)
        while rng.random() < 0.25:
            again = record | rng.choice([{}, {}, self._rewording(record), self._borrowing(record)])
            world.delay_until(world.loop.now + (wait := REPEAT_SECONDS_MAX * rng.random() ** 2))
            world.loop.after(wait, self.send, again, self._partition(session_id))
        if rng.random() < 0.04:
            self._append(session_id, rng.choice([b"", b"{", orjson.dumps(record | {"command_kind": "none"})]), None)

    def _rewording(self, record: dict) -> dict:
        """A change that leaves a repeat the same command."""
        changes = [{"lease_epoch": None}, {"runtime_command_id": None}, {"start_by": self._deadline()}]
        if principal := record.get("principal"):
            changes.append({"principal": principal | {"subject": "another"}})
        if script := record.get("payload"):
            changes.append({"payload": dict(reversed(script.items())) | {"ms": float(script["ms"])}})
        return self._rng.choice(changes)

    def _borrowing(self, record: dict) -> dict:
        """A change that makes it another command under the same id, unless the same is drawn again."""
        rng = self._rng
        changes = [{"runtime_command_id": self._runtime_id()}, {"principal": rng.choice([None, self._principal()])}]
        if "payload" in record:
            changes += [{"payload": {"ms": 1}}, {"command_kind": rng.choice(self._kinds)}]
        else:
            changes.append(self._talk(record["session_id"]))
        return rng.choice(changes)

    def _deadline(self) -> str:
        # Some are past by more than any skew, and many pass while their command waits.
        seconds = self._rng.choice([self._rng.uniform(-1, 3), self._rng.uniform(0, 0.5)])
        return datetime.fromtimestamp(self._world.clock.now() + seconds, UTC).isoformat()

    def _runtime_id(self) -> str:
        return str(UUID(int=self._rng.getrandbits(128), version=4))

    def _principal(self) -> dict:
        return {"tenant": self._rng.choice(["north", "south"]), "subject": "someone", "kind": "actor"}

    def _partition(self, session_id: str) -> int:
        plan = self._world.plan
        # A session that is forgotten may come back with another home, whose epochs the checker cannot compare.
        if not plan.forgets and self._rng.random() < 0.1:
            return self._rng.randrange(plan.partitions)
        return self._world.cluster.partition_for(session_id.encode())

    def _script(self) -> dict:
        rng, trouble = self._rng, self._world.plan.trouble
        script: dict = {"ms": rng.choice([0, 0, 10, 60, 300]), "does": []}
        while rng.random() < trouble and len(script["does"]) < 3:
            script["does"].append(rng.choice(app.TROUBLES))
        for hook in ("reconcile", "on_settled"):
            if rng.random() < trouble / 2:
                script[hook] = rng.choice([1, 1, 2])
        if rng.random() < 0.2:
            delay = rng.choice([None, 0, rng.uniform(0, 2), rng.uniform(0, 2)])
            script["then"] = [rng.choice(self._kinds), rng.choice(self._sessions), delay]
        script["cancel"] = rng.random() < 0.3
        return script
