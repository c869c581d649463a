"""The demo's three acts, on real worker processes."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from enum import Enum

from onceward_contracts import jsontext
from onceward_contracts.problem import OncewardError
from onceward_contracts.wire import Answer, Source

from ..child import child
from ..client.client import Client
from ..kafka.connection import Connection
from ..kafka.follow.reader import Reader
from ..runtime.health import Health
from ..runtime.signals import within
from ..settings import Settings
from .audit import Audit
from .bank import Bank
from .stage import Stage

ACCOUNTS = 25
CALM_PAYMENTS = 200
REDELIVERED_EVERY = 5
PATIENCE_SECONDS = 90
LOG_LINES_SHOWN = 3


class Caught(Enum):
    """Where a payment stands when its worker is killed."""

    CHARGED = "at the bank, money taken"
    CALLING = "at the bank, not yet taken"
    PINNED = "queued, pinned to A's lease"
    QUEUED = "queued"


@dataclass(eq=False)
class DemoStuckError(OncewardError):
    code = "DEMO_STUCK"
    reason: str
    worker_log: str

    def prose(self) -> str:
        return f"The demo cannot go on: {self.reason}. The worker's log ends: {self.worker_log}"


class Story:
    def __init__(self, stage: Stage, resources: AsyncExitStack) -> None:
        self._stage = stage
        self._resources = resources
        settings = Settings(**stage.settings)
        self._client = Client(stage.app, settings)
        self._reader = Reader(Connection(settings), settings.topics(stage.app)["settlements"], wait_ms=50)
        self._log = stage.folder / "workers.log"
        self._bank_url = ""
        self._accounts: dict[str, str] = {}
        self._unanswered: list[Source] = []
        self.worker: asyncio.subprocess.Process
        self.bank = Bank()
        self.deliveries: list[str] = []
        self.answers: list[Answer] = []
        self.caught: dict[str, Caught] = {}

    @classmethod
    @asynccontextmanager
    async def on(cls, stage: Stage) -> AsyncIterator["Story"]:
        async with AsyncExitStack() as resources:
            story = cls(stage, resources)
            story._bank_url = await resources.enter_async_context(story.bank.serving())
            await resources.enter_async_context(story._client)
            resources.push_async_callback(story._reader.close)
            yield story

    async def charge_calmly(self) -> None:
        await self._start_worker()
        for number in range(CALM_PAYMENTS):
            payment = self._new_payment(number % ACCOUNTS)
            await self._deliver(payment)
            if number % REDELIVERED_EVERY == 0:
                await self._deliver(payment)
        await self._until_all_answered()

    async def kill_mid_flight(self) -> None:
        """Each of a few accounts has one call hanging at the bank, and one more payment behind it."""
        plights = [
            (first, then) for first in (Caught.CHARGED, Caught.CALLING) for then in (Caught.PINNED, Caught.QUEUED)
        ]
        for account, (first, _) in enumerate(plights):
            payment = self._new_payment(account, first)
            self.bank.stalls[payment] = "after" if first is Caught.CHARGED else "before"
            await self._deliver(payment)
        for account, (_, then) in enumerate(plights):
            await self._deliver(self._new_payment(account, then))
        await self._until("the calls did not reach the bank", lambda: len(self.bank.stalled) == len(plights))
        self.worker.kill()
        await self.worker.wait()

    async def take_over(self) -> None:
        await self._start_worker()
        for payment in self._accounts:
            await self._deliver(payment)
        await self._until_all_answered()
        # The dead worker's calls now get their chance to land, so `not_applied` is put to the test.
        self.bank.thaw()
        await self._until("the bank did not finish", lambda: not self.bank.stalled)

    def audit(self) -> Audit:
        return Audit(self.deliveries, self.answers, self.bank.ledger)

    def _new_payment(self, account: int, caught: Caught | None = None) -> str:
        payment = f"pay-{len(self._accounts) + 1}"
        self._accounts[payment] = f"account-{account}"
        if caught is not None:
            self.caught[payment] = caught
        return payment

    async def _deliver(self, payment: str) -> None:
        pin = self.caught.get(payment) is Caught.PINNED
        self._unanswered.append(await self._client.send(self._accounts[payment], "charge", command_id=payment, pin=pin))
        self.deliveries.append(payment)

    async def _start_worker(self) -> None:
        settings = self._stage.settings | {"demo_app": self._stage.app, "demo_bank": self._bank_url}
        log = self._resources.enter_context(self._log.open("ab"))
        worker = child("onceward.__main__:main", "run", "onceward.demo.billing:app", settings=settings, output=log)
        self.worker = await self._resources.enter_async_context(worker)

    async def _until_all_answered(self) -> None:
        await self._until("some deliveries got no answer", lambda: not self._unanswered)

    async def _until(self, complaint: str, condition: Callable[[], bool]) -> None:
        health = Health(time.monotonic)

        async def follow() -> None:
            while not condition():
                if self.worker.returncode is not None:
                    raise self._stuck(f"a worker exited with status {self.worker.returncode}")
                await health.persist("reading answers", self._read_answers)

        if not await within(PATIENCE_SECONDS, follow()):
            raise self._stuck(f"{complaint} within {PATIENCE_SECONDS} seconds")

    async def _read_answers(self) -> None:
        reader = self._reader
        if not reader.positions:
            reader.seek(dict.fromkeys(await reader.partitions(), 0))
        for records in (await reader.read(0.1)).values():
            for record in records:
                answer = Answer.from_wire(jsontext.load(record.value))
                self.answers.append(answer)
                if answer.type != "in_doubt" and answer.source in self._unanswered:
                    self._unanswered.remove(answer.source)

    def _stuck(self, reason: str) -> DemoStuckError:
        return DemoStuckError(reason, " | ".join(self._log.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]))
