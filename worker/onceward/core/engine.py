"""One process: an app's program, what its partitions share, and the partitions that it owns."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from onceward_journal import Journal
from onceward_journal.store import Grant

from ..errors import SetupError
from ..runtime.health import Health
from ..runtime.signals import within
from ..runtime.slots import Slots
from ..runtime.tasks import Tasks
from .executor import Extension
from .handlers import Handler
from .partition import OwnedPartition, Shared
from .partition.intake import RECORDS_AHEAD, RECORDS_PER_RUN
from .ports import Broker, Clock, Observer, Ports, Tuning
from .sessions import Loader
from .throttle import Limits
from .writer import Committer, Publisher

# Retries alone can keep every slot busy, and new commands must still get their turn.
PACING_SECONDS_MAX = 0.2


@dataclass(slots=True)
class Program:
    """An app as the core sees it. `extension` is called once in each process, and its result for each partition."""

    name: str
    handlers: dict[str, Handler] = field(default_factory=dict)
    extension: Callable[[], Callable[[OwnedPartition], Extension]] | None = None


class Engine:
    """With no `broker`, what is to be published stays in the journal for a worker to find."""

    def __init__(
        self,
        program: Program,
        journal: Journal,
        broker: Broker | None,
        holder: str,
        tuning: Tuning,
        clock: Clock | None = None,
        observer: Observer | None = None,
        health: Health | None = None,
        runs_handlers: bool = True,
    ) -> None:
        for handler in program.handlers.values():
            if handler.mode.uses_database and not journal.driver.has_transactions:
                raise SetupError(f'The handler of {handler.kind!r} has effects="transaction", which needs PostgreSQL.')
        self.holder = holder
        self.partitions: dict[int, OwnedPartition] = {}
        self.tasks = tasks = Tasks(self._lose_all)
        clock = clock or Clock()
        health = health or Health(clock.monotonic)
        self.ports = Ports(journal, tuning, clock, observer or Observer(), health, tasks)
        self.shared = shared = Shared(
            program.handlers,
            runs_handlers,
            Limits(program.handlers, tuning.concurrency, clock.monotonic),
            ThreadPoolExecutor(2 * tuning.concurrency, "onceward-handler"),
            Slots(RECORDS_AHEAD),
            Committer(self.ports),
            Publisher(broker, health, self._is_behind) if broker else None,
            Loader(health, "loading", lambda wanted: journal.load(wanted)),
            Loader(health, "looking up", lambda index_keys: journal.find(index_keys)),
            lambda size: size // max(1, len(self.partitions)),
        )
        self._extend = program.extension() if program.extension else None
        for part in (shared.sessions, shared.records, shared.committer, shared.publisher):
            if part is not None:
                tasks.spawn(part.run())

    def own(self, grant: Grant, valid_until: float) -> OwnedPartition:
        owned = self.partitions[grant.partition] = OwnedPartition(self.ports, self.shared, grant, valid_until)
        if self._extend is not None:
            owned.executor.extension = self._extend(owned)
        self.ports.observer.lease_taken(grant.partition)
        return owned

    async def until_records_are_wanted(self) -> None:
        """Wait while commands that were decoded now would only queue behind others, and leave the CPU's cache."""
        if not self._could_run_more():
            await within(PACING_SECONDS_MAX, self.shared.committer.moved.until(self._could_run_more))
        await self.shared.ahead.until_free(RECORDS_PER_RUN)

    def _could_run_more(self) -> bool:
        """Slots that wait for prefixes come back soon. Those that slow handlers hold must delay no other kind."""
        outside = self.shared.limits.outside
        return outside.waiting() <= outside.size // 4 or self.shared.committer.waiting() <= outside.size // 2

    def _is_behind(self) -> bool:
        return sum(owned.intake.unanswered() for owned in self.partitions.values()) >= RECORDS_PER_RUN

    def _lose_all(self) -> None:
        for owned in self.partitions.values():
            owned.lose()

    def close(self) -> None:
        """Stop at once, and write nothing more."""
        self.tasks.close()
        self.shared.threads.shutdown(wait=False, cancel_futures=True)
