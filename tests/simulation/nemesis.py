"""Strikes the world's processes, and plays its operator."""

from functools import partial
from typing import TYPE_CHECKING

from onceward_contracts.records import DOUBT, Attempt, Hold, Request, pack, unpack

from . import app
from .plan import LEASE_SECONDS

if TYPE_CHECKING:
    from .world import Node, World


class Nemesis:
    def __init__(self, world: "World") -> None:
        self._world = world
        self._rng = world.rng
        self._ambushes: list[str] = []
        self.workers_stay_down_until = 0.0
        self.released: set[tuple[str, str]] = set()

    def start(self) -> None:
        plan = self._world.plan
        for name in plan.strikes:
            self._world.loop.after(self._rng.uniform(0.05, plan.storm_seconds), self._strike, name)
        if plan.forgets:
            for _ in range(4):
                self._world.loop.after(self._rng.uniform(0.5, 2 * plan.storm_seconds), self.delete_old_records)

    def attract(self, node: "Node") -> None:
        """Most moments are idle, so commits, effects and publishes draw waiting faults to the awaits near them."""
        if self._ambushes and not node.fuse and self._rng.random() < 0.35:
            self._arm(node, self._ambushes.pop(), 10)

    def _arm(self, node: "Node", name: str, steps: int) -> None:
        node.fuse, node.blow = self._rng.randint(1, steps), partial(self._befall, node, name)

    def _strike(self, name: str) -> None:
        world, rng = self._world, self._rng
        nodes = [node for node in world.nodes if node.held is None]
        node = rng.choice([node for node in nodes if node.process.partitions()] or nodes or [None])
        if name == "operator":
            self.operate(is_eager=True)
        elif name == "lone recovery":
            world.fired(name, world.spawn(runs_handlers=False))
            self._ambushes.append("blackout")
        elif name == "rebalance" or node is None:
            world.fired("rebalance")
            world.cluster.rebalance(keep=False, shift=rng.randrange(world.plan.workers))
        elif name in ("crash", "freeze", "journal outage", "broker outage") and rng.random() < 0.6:
            self._ambushes.append(name)
        elif name in ("crash", "freeze"):
            self._arm(node, name, 4)
        else:
            self._befall(node, name)

    def _befall(self, node: "Node", name: str) -> None:
        world, rng = self._world, self._rng
        if node.is_dead or node.held is not None:
            return
        world.fired(name, node)
        seconds = LEASE_SECONDS * rng.choice([0.2, rng.uniform(0.9, 1.3), rng.uniform(1.3, 2.5)])
        if name in ("crash", "freeze", "blackout") and rng.random() < 0.3:
            # An aftershock waits for the successor, in the middle of its recovery.
            world.loop.after(0.9 * LEASE_SECONDS, self._ambushes.append, rng.choice(["crash", "freeze"]))
        if name == "crash":
            node.crash()
        elif name == "freeze":
            self._freeze(node, seconds)
        elif name == "blackout":
            # Workers come back about when a lone recovery may take their leases, so that the two race.
            seconds = LEASE_SECONDS * rng.uniform(1.8, 2.4)
            self.workers_stay_down_until = world.loop.now + seconds
            for each in [each for each in world.nodes if each.runs_handlers and each.held is None]:
                each.crash() if rng.random() < 0.6 else self._freeze(each, seconds)
        elif name == "deploy":
            world.version = rng.choice(app.VERSIONS)
            node.process.stop.set()
        elif name == "offset reset":
            for partition, log in enumerate(world.cluster.commands):
                world.resets[partition] = rng.choice([0, rng.randint(0, len(log.records))])
            node.process.stop.set()
        else:
            for each in rng.choice([[node], [node], world.nodes]):
                (each.journal_link if name == "journal outage" else each.process.connection.link).cut(seconds)
            world.delay_until(world.loop.now + seconds)

    def _freeze(self, node: "Node", seconds: float) -> None:
        loop = self._world.loop
        loop.freeze(node)
        loop.after(seconds, loop.thaw, node)
        self._world.delay_until(loop.now + seconds)
        # It may wake with no word from the broker, so that only the fence can tell it of its successor.
        if self._rng.random() < 0.5:
            node.process.connection.link.cut(seconds + 0.3)

    def operate(self, is_eager: bool) -> None:
        """Decide doubts by asking the provider. Unless eager, only those that the app cannot get out of by itself."""
        world = self._world
        database = world.database
        if database.execute("SELECT 1 FROM requests").fetchall() and not is_eager:
            return
        stuck = (
            "SELECT session_id, kind, partition, body FROM pending WHERE kind IN ('doubt', 'hold') ORDER BY 1, 2, key"
        )
        for session_key, kind, partition, body in database.execute(stuck).fetchall():
            attempt = unpack(body, Attempt) if kind == DOUBT else unpack(body, Hold).attempt
            if kind == DOUBT and (is_eager or attempt.kind not in app.RECONCILED):
                action = "applied" if world.provider.find_or_void(attempt.runtime_id) else "not_applied"
            elif kind != DOUBT and (is_eager or attempt.command_id == "poison"):
                action = "release"
                self.released.add((session_key.decode(), attempt.command_id))
            else:
                continue
            world.fired(f"operator: {action}", attempt.command_id)
            request = pack(Request(action, session_key.decode(), attempt.command_id, who="operator"))
            database.execute("INSERT INTO requests (partition, body) VALUES (?, ?)", (partition, request))

    def delete_old_records(self) -> None:
        """The broker's own retention. The dedupe window is short here, so no copy may still be on its way."""
        world = self._world
        if world.database.execute("SELECT 1 FROM commits WHERE count > 0").fetchall() or world.has_copies_under_way():
            return
        for partition, log in enumerate(world.cluster.commands):
            if (first := world.cluster.start_offset(partition)) > log.first:
                log.first = first
                world.fired("records deleted", partition, first)
