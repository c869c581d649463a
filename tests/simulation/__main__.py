"""Runs many seeds and prints their totals, or tells the story of one."""

import argparse
import gc
import logging
import os
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2s

from .plan import draw
from .relayed import RelayedWorld
from .world import World

SEEDS_PER_TASK = 50
FAILURES_SHOWN = 10
APPLIED_SHARE_MIN = 0.5


@dataclass
class Totals:
    work: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    reached: Counter[str] = field(default_factory=Counter)
    failed: dict[int, list[str]] = field(default_factory=dict)
    digests: list[str] = field(default_factory=list)
    cpu_seconds: float = 0

    def add(self, other: "Totals") -> None:
        for name in ("work", "faults", "reached", "failed"):
            getattr(self, name).update(getattr(other, name))
        self.digests += other.digests
        self.cpu_seconds += other.cpu_seconds

    def digest(self) -> str:
        return blake2s("".join(self.digests).encode()).hexdigest()[:16]

    def is_vacuous(self) -> bool:
        return not self.faults or self.work["applied"] < APPLIED_SHARE_MIN * self.work["commands"]


def run_seeds(seeds: range, world_type: type[World] = World) -> Totals:
    totals, began = Totals(), time.process_time()
    for seed in seeds:
        try:
            outcome = world_type(draw(seed)).run()
        except Exception:
            totals.failed[seed] = [traceback.format_exc()]
            continue
        failed = {seed: found} if (found := outcome.faults_found) else {}
        totals.add(Totals(outcome.report.totals, outcome.faults, outcome.reached, failed, [outcome.digest]))
    totals.cpu_seconds = time.process_time() - began
    return totals


def replay(seed: int, world_type: type[World]) -> bool:
    def tell(line: str) -> None:
        print(f"{world.loop.now:8.3f} {line}")

    class Narrator(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            tell(f"{world.loop.owner}: {record.getMessage()}")

    def append(message):
        if message.topic != "dead_letters":
            tell(f"{message.topic} {(message.value or b'').decode()}")
        return unheard(message)

    world = world_type(draw(seed), tell)
    unheard, world.cluster.append = world.cluster.append, append
    logging.basicConfig(level=logging.INFO, handlers=[Narrator()])
    print(world.plan)
    outcome = world.run()
    print(*outcome.faults_found or ["No breach."], f"digest {outcome.digest}", sep="\n")
    return not outcome.faults_found


def survey(seeds: range, jobs: int, world_type: type[World]) -> bool:
    totals = Totals()
    parts = [seeds[start : start + SEEDS_PER_TASK] for start in range(0, len(seeds), SEEDS_PER_TASK)]
    gc.freeze()
    gc.set_threshold(50_000)
    with ProcessPoolExecutor(jobs) as pool:
        for number, part in enumerate(pool.map(partial(run_seeds, world_type=world_type), parts), 1):
            totals.add(part)
            if not number % 100:
                print(f"{number * SEEDS_PER_TASK:,} seeds, {len(totals.failed)} failed", file=sys.stderr)
    for title in ("work", "faults", "reached"):
        print(f"{title}:")
        for name, count in sorted(getattr(totals, title).items()):
            print(f"  {name:28}{count:12,}")
    for seed, found in list(totals.failed.items())[:FAILURES_SHOWN]:
        print(f"seed {seed}: {found[0]}")
    if totals.failed:
        print(f"Failed: {list(totals.failed)[:100]}. Add `--replay SEED` to this command for each one's story.")
    if totals.is_vacuous():
        print("The run is vacuous: too little was applied, or no fault fired.")
    print(
        f"{len(seeds):,} seeds from {seeds.start}: {totals.work['commands']:,} commands, {totals.faults.total():,} "
        f"faults, {totals.work['doubted']:,} doubts, {sum(map(len, totals.failed.values())):,} breaches; "
        f"{1000 * totals.cpu_seconds / len(seeds):.1f} ms of CPU a seed"
    )
    print(f"digest {totals.digest()}")
    return not (totals.failed or totals.is_vacuous())


def main() -> int:
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="processes to use")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print all that happens in one seed")
    parser.add_argument("--relay", action="store_true", help="other worlds, whose commands come from a source topic")
    given = parser.parse_args()
    world_type = RelayedWorld if given.relay else World
    if given.seeds < 1 or given.jobs < 1:
        parser.error("--seeds and --jobs must be 1 or more")
    if given.replay is not None:
        return int(not replay(given.replay, world_type))
    return int(not survey(range(given.first, given.first + given.seeds), given.jobs, world_type))


if __name__ == "__main__":
    sys.exit(main())
