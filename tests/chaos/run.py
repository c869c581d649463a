"""One run: start servers of its own, send commands while faults fire, heal, and judge."""

import asyncio
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import orjson

from tests.chaos.disk import fillable_disk
from tests.chaos.faults import FAULTS, Kill
from tests.chaos.fleet import Fleet
from tests.chaos.scene import Scene, staged
from tests.chaos.traffic import Traffic
from tests.checker import Report
from tests.rig import Rig
from tests.servers import LocalKafka, LocalPostgres, Proxy

LEASE_SECONDS = 2
PARTITIONS = 6
FAULTS_AT_ONCE = 2
# How far down the plan to look for a fault that can overlap with one that is running.
LOOK_AHEAD = 6
SECONDS_PER_FAULT = 3
# Every fault must meet work, even if that takes more commands than were asked for.
PER_SECOND_MIN = 200
SETTLING_SECONDS = 600


@dataclass
class Outcome:
    report: Report = field(default_factory=Report)
    fired: Counter[str] = field(default_factory=Counter)
    # Whatever else went wrong: a worker that failed, or the word of `onceward verify`.
    failures: list[str] = field(default_factory=list)
    # Commands that no `reconcile` could decide, and that stayed in doubt until the run's operator did.
    left_in_doubt: int = 0
    closure_seconds: list[float] = field(default_factory=list)
    disk_error: str = ""

    @property
    def is_sound(self) -> bool:
        return not (self.report.breaches or self.failures)

    def __str__(self) -> str:
        lines = [
            str(self.report),
            f"{self.fired.total()} faults: {dict(sorted(self.fired.items()))}. A full disk was {self.disk_error}.",
            f"{self.left_in_doubt} commands ended in doubt, all of kinds with no reconcile hook, and were resolved.",
        ]
        if seconds := self.closure_seconds:
            lines.append(
                f"From SIGKILL to the first closure, with a lease of {LEASE_SECONDS} s, over {len(seconds)} kills: "
                f"least {min(seconds):.2f} s, median {statistics.median(seconds):.2f} s, most {max(seconds):.2f} s. "
                f"{sum(each <= LEASE_SECONDS + 2 for each in seconds)} were within the lease plus 2 s."
            )
        return "\n".join(lines + self.failures)


def plan(count: int, chance: random.Random) -> list[tuple[str, int | None]]:
    """Each fault, with the worker that it is aimed at. Every kind comes once before any comes twice."""
    names = chance.sample(list(FAULTS), len(FAULTS))[:count]
    names += chance.choices(list(FAULTS), [fault.weight for fault in FAULTS.values()], k=count - len(names))
    return [(name, chance.choice(FAULTS[name].slots)) for name in names]


async def run(commands: int, faults: int, seed: int, folder: Path, say: Callable[[str], None] = print) -> Outcome:
    """A seed fixes the commands and the faults, but not how real processes interleave. Logs go to `folder`."""
    with ExitStack() as servers:
        kafka = servers.enter_context(LocalKafka(3, proxied=True))
        disk = servers.enter_context(fillable_disk())
        postgres = servers.enter_context(LocalPostgres(data_dir=disk.folder / "data"))
        to_journal = servers.enter_context(Proxy(postgres.url))
        rig = Rig(kafka.bootstrap, postgres.url, folder)
        servers.callback(_stop_quietly, rig)
        async with staged(rig, lease_seconds=LEASE_SECONDS, partitions=PARTITIONS, drain_seconds=5) as scene:
            fleet, outcome = Fleet(scene, kafka, postgres, disk, to_journal), Outcome(disk_error=disk.error)
            async with fleet.supervised():
                kills = await _storm(fleet, commands, faults, seed, outcome.fired, say)
                say("All is healed. Waiting for the workers to settle.")
                outcome.left_in_doubt = await scene.resolve_doubts(SETTLING_SECONDS)
            say("Judging.")
            await _judge(scene, commands, kills, outcome)
            outcome.failures += fleet.failures
            return outcome


async def _storm(fleet: Fleet, commands: int, faults: int, seed: int, fired: Counter[str], say) -> list[Kill]:
    chance, traffic = random.Random(seed), Traffic(fleet.scene, seed)
    waiting = plan(faults, chance)
    running: dict[asyncio.Task, frozenset] = {}
    kills: list[Kill] = []

    def needs(name: str, slot: int | None) -> frozenset:
        return FAULTS[name].needs | {slot} - {None}

    async def fire(name: str, slot: int | None, own_chance: random.Random) -> None:
        fired_at = time.monotonic()
        if killed := await FAULTS[name].fire(fleet, slot, own_chance):
            kills.append(killed)
        fired[name] += 1
        aim = "" if slot is None else f" of worker {slot}"
        say(f"{fired.total():4} {name}{aim} took {time.monotonic() - fired_at:.1f} s; {traffic.sent:,} commands sent")

    def pace() -> None:
        """Spread the commands that are left over the faults that are left."""
        seconds_each = (time.monotonic() - began + 5 * SECONDS_PER_FAULT) / (fired.total() + 5)
        spread = (commands - traffic.sent) / (seconds_each * (faults - fired.total() + 1))
        traffic.per_second = max(spread, PER_SECOND_MIN)

    def start_what_can() -> None:
        for entry in waiting[:LOOK_AHEAD]:
            if len(running) < FAULTS_AT_ONCE and not any(needs(*entry) & taken for taken in running.values()):
                waiting.remove(entry)
                running[group.create_task(fire(*entry, random.Random(chance.random())))] = needs(*entry)

    await fleet.scene.until_shared_by(*fleet.workers.values())
    began = time.monotonic()
    async with traffic.flowing(), asyncio.TaskGroup() as group:
        while waiting or running:
            start_what_can()
            pace()
            for task in (await asyncio.wait(running, timeout=0.5, return_when=asyncio.FIRST_COMPLETED))[0]:
                del running[task]
    traffic.send(max(0, commands - traffic.sent))
    await traffic.flush()
    return kills


async def _judge(scene: Scene, commands: int, kills: list[Kill], outcome: Outcome) -> None:
    verifying = scene.rig.spawn("verify", scene.rig.name)
    outcome.report = await scene.audit(faults=outcome.fired.total(), applied_min=int(commands * 0.9))
    outcome.closure_seconds = await asyncio.to_thread(_closure_seconds, scene, kills)
    if await asyncio.to_thread(verifying.wait):
        outcome.failures.append(f"`onceward verify` failed:\n{verifying.log[-3000:]}")


def _closure_seconds(scene: Scene, kills: list[Kill]) -> list[float]:
    """For each kill, how long until a `not_applied` was published for the epoch of one of its leases."""
    closed_at: dict[tuple[int, int], float] = {}
    for record in scene.rig.stream("settlements"):
        if b'"not_applied"' in record.value():
            answer = orjson.loads(record.value())
            # Only these sessions name their home.
            if "@" in answer["session_id"]:
                lease = (int(answer["session_id"].rpartition("@")[2]), answer["attempt_journal_epoch"])
                closed_at[lease] = min(closed_at.get(lease, float("inf")), record.timestamp()[1] / 1000)
    return [min(closed_at[lease] for lease in killed.epochs.items()) - killed.at for killed in kills]


def _stop_quietly(rig: Rig) -> None:
    """The rig would print the log of each, and there may be hundreds."""
    while rig.processes:
        process = rig.processes.pop()
        process.kill()
        process.wait()
