"""One process: an app's program, what its partitions share, and the partitions that it owns."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from onceward_journal import Journal
from onceward_journal.store import Grant

from ..errors import SetupError
from ..runtime.health import Health
from ..runtime.slots import Slots
from ..runtime.tasks import Tasks
from .executor import Extension
from .handlers import Handler
from .pacing import Pacing
from .partition import OwnedPartition, Shared
from .partition.intake import RECORDS_AHEAD
from .ports import Broker, Clock, Observer, Ports, Tuning
from .sessions import Loader
from .throttle import Limits
from .writer import Committer, Publisher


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
        limits = Limits(program.handlers, tuning.concurrency, clock.monotonic)
        ahead, committer = Slots(RECORDS_AHEAD), Committer(self.ports)
        self.pacing = Pacing(self.partitions, limits, ahead, committer)
        self.shared = shared = Shared(
            program.handlers,
            runs_handlers,
            limits,
            ThreadPoolExecutor(2 * tuning.concurrency, "onceward-handler"),
            ahead,
            committer,
            Publisher(broker, health, self.pacing.linger_seconds) if broker else None,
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

    def _lose_all(self) -> None:
        for owned in self.partitions.values():
            owned.lose()

    def close(self) -> None:
        """Stop at once, and write nothing more."""
        self.tasks.close()
        self.shared.threads.shutdown(wait=False, cancel_futures=True)
