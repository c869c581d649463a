"""What a user's test holds: one worker of an app, its topics, its journal and its clock."""

import asyncio
import inspect
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from itertools import count
from typing import Any, Literal, Self

from onceward_contracts import jsontext
from onceward_contracts.limits import RESULT_BYTES_MAX
from onceward_contracts.problem import quote
from onceward_contracts.records import DOUBT, HOLD, Message, Request
from onceward_contracts.wire import Answer, CommandKeys, Event, encode_command

from ..app import App
from ..context import Context
from ..core.ports import Clock, Tuning
from ..core.program import Callee
from ..errors import SetupError, StillPendingError
from . import journals
from .broker import Cluster, Connection, Stored
from .clock import LoopClock
from .link import Link
from .process import Process

# One worker has no rival, and its group must outlast any leap of the clock.
_TUNING = Tuning(session_seconds=1e12, dedupe_seconds=None)
# The worker takes up a debt just after it is due.
_SLACK_SECONDS = 0.005
_WAIT_SECONDS = 3600


class Harness:
    """Use as `async with Harness(app) as worker`. Each method returns when the worker has nothing left to do.

    `journal` is a URL, which `effects="transaction"` needs. `patience` is how long, in real seconds, the clock
    waits for a handler that is in a thread or may be using a socket.
    """

    def __init__(self, app: App, *, journal: str | None = None, patience: float = 5) -> None:
        self.app = app
        self._url = journal
        self._patience = patience
        self._process: Process | None = None
        self._numbers = count(1)
        self._runs = count(1)
        # The commands that will crash the worker, each with whether its handler runs first.
        self._fuses: dict[tuple[str, str], bool] = {}
        self._answers: list[Answer] = []
        self._cleanup = AsyncExitStack()
        self._is_open = False

    async def __aenter__(self) -> Self:
        self._time = LoopClock.of_running_loop()
        self._origin = time.time() - self._time.leapt
        self._clock = Clock(self.now, asyncio.get_running_loop().time)
        self._cluster = Cluster(1, _TUNING.session_seconds, self._clock)
        async with AsyncExitStack() as cleanup:
            opened = journals.opened(self._url, self.app.name, self.now, self._time)
            self.journal = await cleanup.enter_async_context(opened)
            cleanup.push_async_callback(self._end_process)
            self._is_open = True
            await self.restart()
            self._cleanup = cleanup.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._is_open = False
        await self._cleanup.aclose()

    def now(self) -> float:
        """The worker's time, in seconds since 1970. It moves only inside the harness's methods."""
        return self._origin + self._time.leapt

    async def send(
        self, session_id: str, kind: str, payload: object = None, *, command_id: str | None = None, **members: object
    ) -> str:
        """Send a command without moving the clock, and return its id. Any wire member may be given by name."""
        command_id = self._name(command_id)
        self._append(session_id, kind, payload, command_id, members)
        await self._pass(0)
        return command_id

    async def call(
        self,
        session_id: str,
        kind: str,
        payload: object = None,
        *,
        command_id: str | None = None,
        timeout: float = _WAIT_SECONDS,
        **members: object,
    ) -> Answer:
        """Send a command and return its answer, of whatever type. The clock moves as far as that takes."""
        command_id = self._name(command_id)
        answers = self._append(session_id, kind, payload, command_id, members)
        if not await self._pass(timeout, answers):
            raise StillPendingError(session_id, command_id, timeout)
        return answers()[-1]

    async def advance(self, seconds: float) -> None:
        """Move the clock, and do all that comes due on the way."""
        if not 0 <= seconds < float("inf"):
            raise SetupError(f"The clock moves forward by a finite time, not by {seconds!r}.")
        await self._pass(seconds + _SLACK_SECONDS)

    def answers(self, session_id: str | None = None) -> list[Answer]:
        """All that the settlement topic holds, of one session or of all."""
        return [answer for answer in self._read_answers() if session_id in (None, answer.session_id)]

    def answer(self, session_id: str, command_id: str) -> Answer | None:
        """The latest word on a command, if there is any."""
        return next((each for each in reversed(self.answers(session_id)) if each.command_id == command_id), None)

    def events(self, session_id: str | None = None) -> list[Event]:
        """The events of one session or of all, in order and without repeats."""
        events = (Event.from_wire(_parsed(record)) for record in self._cluster.outputs["events"].records)
        unique = {(event.session_id, event.sequence): event for event in events}
        return [event for event in unique.values() if session_id in (None, event.session_id)]

    def dead_letters(self) -> list[Stored]:
        """The records of the dead-letter topic, each with its `key`, `value` and `headers`."""
        return list(self._cluster.outputs["dead_letters"].records)

    async def state(self, session_id: str) -> dict[str, Any]:
        """The session's state, as the journal has it."""
        read = "SELECT state FROM journal.sessions WHERE session_id = $1"
        rows = await self.journal.driver.query(read, session_id.encode())
        return dict(jsontext.load(rows[0][0])) if rows and rows[0][0] else {}

    async def crash(self) -> None:
        """Kill the worker now, whatever it is doing. It stays down until `restart`."""
        await self._end_process()

    async def crash_after_effect(
        self, session_id: str, kind: str, payload: object = None, *, command_id: str | None = None, **members: object
    ) -> str:
        """Send a command, and kill the worker once the handler has run and before anything of that is recorded."""
        return await self._crash_on(session_id, kind, payload, self._name(command_id), members, runs_first=True)

    async def crash_before_effect(
        self, session_id: str, kind: str, payload: object = None, *, command_id: str | None = None, **members: object
    ) -> str:
        """Send a command, and kill the worker when it is about to call the handler."""
        return await self._crash_on(session_id, kind, payload, self._name(command_id), members, runs_first=False)

    async def restart(self, app: App | None = None) -> None:
        """Drain the worker if it is up, and start another, which recovers what is open. `app` is a new version."""
        self._check_open()
        if app is not None and app.name != self.app.name:
            raise SetupError(f"A new version must keep the name {self.app.name!r}, and this one is {app.name!r}.")
        if (old := self._process) is not None and not old.crashed:
            old.stop.set()
            await self._pass(_WAIT_SECONDS, lambda: old.has_ended)
        await self._end_process()
        self.app = app or self.app
        # Its successor would wait this out, and on PostgreSQL by a clock that no test can move.
        await self.journal.driver.query("UPDATE journal.leases SET expires_ms = 0")
        program = self.app.program
        handlers = {kind: replace(each, callee=self._fused(each.callee)) for kind, each in program.handlers.items()}
        process = self._process = Process(
            f"worker-{next(self._runs)}",
            replace(program, handlers=handlers),
            self.journal,
            Connection(self._cluster, Link()),
            _TUNING,
            self._clock,
            self.app.lifespan,
        )
        # The app's lifespan takes its own, real time.
        await asyncio.wait([process.started, process.task], return_when=asyncio.FIRST_COMPLETED)
        await self._pass(0)

    async def resolve(
        self,
        session_id: str,
        command_id: str,
        action: Literal["applied", "not_applied", "release"],
        result: object = None,
    ) -> Answer | None:
        """Decide a doubt as an operator would, or `release` a session that a failed hook holds."""
        self._check_open()
        if action not in ("applied", "not_applied", "release"):
            raise SetupError(f"The action must be 'applied', 'not_applied' or 'release', not {action!r}.")
        query, debt = self.journal.driver.query, HOLD if action == "release" else DOUBT
        key = CommandKeys(self.app.name, session_id).of(command_id)
        owed = "SELECT 1 FROM journal.debts WHERE session_id = $1 AND kind = $2 AND key = $3"
        if not await query(owed, session_id.encode(), debt, key):
            raise SetupError(f"The command {quote(command_id)} of {quote(session_id)} has no {debt} to resolve.")
        encoded = None if result is None else jsontext.dump(result, "result", RESULT_BYTES_MAX)
        await self.journal.file_request(0, Request(action, session_id, command_id, encoded, "a test"))
        # The holder looks for requests whenever it renews its lease.
        await self.advance(1)
        return self.answer(session_id, command_id)

    def _name(self, command_id: str | None) -> str:
        return f"command-{next(self._numbers)}" if command_id is None else command_id

    def _check_open(self) -> None:
        if not self._is_open:
            raise SetupError("The harness is not open. Use it inside `async with Harness(app) as worker:`.")

    def _append(
        self, session_id: str, kind: str, payload: object, command_id: str, members: dict[str, Any]
    ) -> Callable[[], list[Answer]]:
        """Returns a way to read this delivery's answers."""
        seen = len(self._read_answers())
        identity = {"session_id": session_id, "command_id": command_id, "command_kind": kind}
        raw = encode_command({**members, **identity, "payload": payload})
        partition, offset = self._cluster.append(Message("commands", str(session_id).encode(), raw))
        source = {"partition": partition, "offset": offset}
        return lambda: [answer for answer in self._read_answers()[seen:] if answer.source == source]

    def _read_answers(self) -> list[Answer]:
        self._check_open()
        unread = self._cluster.outputs["settlements"].records[len(self._answers) :]
        self._answers += [Answer.from_wire(_parsed(record)) for record in unread]
        return self._answers

    async def _crash_on(
        self, session_id: str, kind: str, payload: object, command_id: str, members: dict[str, Any], runs_first: bool
    ) -> str:
        answers = self._append(session_id, kind, payload, command_id, members)
        fuse = (session_id, command_id)
        self._fuses[fuse] = runs_first
        await self._pass(_WAIT_SECONDS, lambda: fuse not in self._fuses or answers())
        if self._fuses.pop(fuse, None) is not None:
            why = f"it was answered first: {answers()[-1]}" if answers() else "it is still waiting"
            raise SetupError(f"The handler of {quote(command_id)} did not run to the point of the crash; {why}.")
        await self._end_process()
        return command_id

    def _fused(self, callee: Callee) -> Callee:
        async def blow(fuse: tuple[str, str], value: object) -> None:
            if inspect.isawaitable(value):
                with suppress(Exception):
                    await value
            if self._fuses.pop(fuse, None) is not None and self._process is not None:
                self._process.crash()
            raise asyncio.CancelledError

        def call(ctx: Context, argument: object) -> Any:
            fuse, value = (ctx.session_id, ctx.command_id), None
            if fuse not in self._fuses:
                return callee.function(ctx, argument)
            if self._fuses[fuse]:
                with suppress(Exception):
                    value = callee.function(ctx, argument)
            return blow(fuse, value)

        return replace(callee, function=call)

    async def _end_process(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            if not process.has_ended:
                process.crash()
            await asyncio.wait([process.task])
            self._cluster.expel(process.connection)
            if not process.task.cancelled():
                process.task.result()

    async def _pass(self, seconds: float, is_done: Callable[[], object] = lambda: False) -> bool:
        """Let time pass until the worker is idle and `is_done`, or for so long. Returns whether it is done."""
        self._check_open()
        ends_at = self.now() + seconds
        while True:
            async with self._time.turn:
                await self._time.until_idle(self._running, self._patience)
                if self._process is not None and self._process.has_ended:
                    await self._end_process()
                if (done := bool(is_done())) or self.now() >= ends_at:
                    return done
                step = await self._seconds_to_next_work()
                # Never so little that adding it to the time changes nothing.
                self._time.leapt += max(1e-6, min(step, ends_at - self.now()))

    async def _seconds_to_next_work(self) -> float:
        """With nothing running, the worker's own ticks can be leapt over: a month costs no more than a second."""
        process = self._process
        if process is None:
            return float("inf")
        if process.stop.is_set() or any(tenure.residents.busy for tenure in process.tenures()):
            return self._time.seconds_to_next_timer()
        soonest = "SELECT min(due_ms) FROM journal.debts WHERE due_ms > $1"
        ((due_ms,),) = await self.journal.driver.query(soonest, self._clock.now_ms() - 1)
        return float("inf") if due_ms is None else max(0, due_ms / 1000 - self.now()) + _SLACK_SECONDS / 2

    def _running(self) -> Iterator[Hashable]:
        for tenure in self._process.tenures() if self._process else ():
            for lane in tenure.residents.lanes.values():
                yield from lane.beside
                if lane.task is not None and not lane.waiting:
                    yield lane.task, lane.session.sequence


def _parsed(record: Stored) -> Any:
    return jsontext.load(record.value or b"")
