"""What a user's test holds: it sends to one worker of an app, and reads what that publishes and keeps."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, Literal

from onceward_contracts import jsontext
from onceward_contracts.invocation import Retry
from onceward_contracts.members import text_id
from onceward_contracts.problem import quote
from onceward_contracts.records import DOUBT, HOLD, Message
from onceward_contracts.wire import Answer, CommandKeys, Event, Source, command_record, decode_command, encode_command
from onceward_journal.views import open_work

from ..api.source import SourceRecord
from ..app import App
from ..errors import SetupError, StillPendingError
from ..inspect import queries, resolving
from ..relay.decoding import Decoder
from .broker import Stored
from .runner import WAIT_SECONDS, Runner

Blocks = str | Sequence[object]


class Harness(Runner):
    """Use as `async with Harness(app) as worker`. Each method returns when the worker has nothing left to do.

    `journal` is a URL, which `effects="transaction"` needs. `patience` is how long, in real seconds, the clock
    waits for a handler that is in a thread or may be using a socket.
    """

    def __init__(self, app: App, *, journal: str | None = None, patience: float = 5) -> None:
        super().__init__(app, journal, patience)
        self._numbers = count(1)
        self._answers: list[Answer] = []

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
        timeout: float = WAIT_SECONDS,
        **members: object,
    ) -> Answer:
        """Send a command and return its answer, of whatever type. The clock moves as far as that takes."""
        command_id = self._name(command_id)
        answers = self._append(session_id, kind, payload, command_id, members)
        if not await self._pass(timeout, answers):
            raise StillPendingError(session_id, command_id, timeout)
        return answers()[-1]

    async def input(self, session_id: str, blocks: Blocks, **options: Any) -> Answer:
        """Send a message for a turn, as text or as blocks. This and the next two take `call`'s options."""
        listed = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
        return await self.call(session_id, "input", blocks=listed, **options)

    async def respond(
        self, session_id: str, gate_id: str, action: str, values: object = None, **options: Any
    ) -> Answer:
        """Answer a gate. Its `gate_id` is in the `gate_opened` event, and in `gates`."""
        response = {"gate_id": gate_id, "action": action, "values": values, "source": options.pop("source", None)}
        return await self.call(session_id, "gate_response", gate_response=response, **options)

    async def interrupt(self, session_id: str, turn_id: str | None = None, **options: Any) -> Answer:
        """Stop the current turn, or only the one named."""
        return await self.call(session_id, "interrupt", None if turn_id is None else {"turn_id": turn_id}, **options)

    async def feed(self, record: SourceRecord) -> Answer | None:
        """Pass a record of the app's source through its decoder, and return the answer; `None` if it is skipped."""
        self._check_open()
        if self.app.decoder is None:
            raise SetupError(f"The app {self.app.name!r} has no @app.decode.")
        (decoded,) = await Decoder(self.app.decoder, self.app.program).decode([record])
        if decoded.retry_after is not None:
            raise Retry(decoded.retry_after)
        if not decoded.messages:
            return None
        answers = self._watch(Source(topic=record.topic, partition=record.partition, offset=record.offset))
        for message in decoded.messages:
            self._cluster.append(message)
        if not await self._pass(WAIT_SECONDS, answers):
            command = decode_command(decoded.messages[0].value)
            raise StillPendingError(command.session_id, command.command_id, WAIT_SECONDS)
        return answers()[-1]

    def answers(self, session_id: str | None = None) -> list[Answer]:
        """All that the settlement topic holds, of one session or of all."""
        return [answer for answer in self._read_answers() if _is_of(session_id, answer.session_id)]

    def answer(self, session_id: str, command_id: str) -> Answer | None:
        """The latest word on a command, if there is any."""
        return next((each for each in reversed(self.answers(session_id)) if each.command_id == str(command_id)), None)

    def events(self, session_id: str | None = None) -> list[Event]:
        """The events of one session or of all, in order and without repeats."""
        events = (Event.from_wire(_parsed(record)) for record in self._cluster.outputs["events"].records)
        unique = {(event.session_id, event.sequence): event for event in events}
        return [event for event in unique.values() if _is_of(session_id, event.session_id)]

    def dead_letters(self) -> list[Stored]:
        """The records of the dead-letter topic, each with its `key`, `value` and `headers`."""
        return list(self._cluster.outputs["dead_letters"].records)

    async def state(self, session_id: str) -> dict[str, Any]:
        """The session's state, as the journal has it."""
        self._check_open()
        return await queries.state(self.journal, str(session_id)) or {}

    async def gates(self, session_id: str | None = None) -> list[queries.OpenGate]:
        """The gates that wait for an answer, of one session or of all."""
        self._check_open()
        return await queries.gates(self.journal, session_id=session_id and str(session_id), limit=None)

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
        request = resolving.request(action, session_id, command_id, result=result, who="a test")
        kind = HOLD if action == "release" else DOUBT
        key = CommandKeys(self.app.name, session_id).of(command_id)
        if not await open_work.has_item(self.journal, session_id, kind, key):
            raise SetupError(f"The command {quote(command_id)} of {quote(session_id)} has no {kind} to resolve.")
        await self.journal.file_request(0, request)
        # The holder looks for requests whenever it renews its lease.
        await self.advance(1)
        return self.answer(session_id, command_id)

    def _name(self, command_id: str | None) -> str:
        return f"command-{next(self._numbers)}" if command_id is None else text_id("command_id", command_id)

    def _append(
        self, session_id: str, kind: str, payload: object, command_id: str, members: dict[str, Any]
    ) -> Callable[[], list[Answer]]:
        """Returns a way to read this delivery's answers."""
        self._check_open()
        raw, command = encode_command(command_record(session_id, command_id, kind, payload, members))
        partition, offset = self._cluster.append(Message("commands", command.session_id.encode(), raw))
        return self._watch({"partition": partition, "offset": offset})

    def _watch(self, source: Source) -> Callable[[], list[Answer]]:
        seen = len(self._read_answers())
        return lambda: [answer for answer in self._read_answers()[seen:] if answer.source == source]

    def _read_answers(self) -> list[Answer]:
        unread = self._cluster.outputs["settlements"].records[len(self._answers) :]
        self._answers += [Answer.from_wire(_parsed(record)) for record in unread]
        return self._answers

    async def _crash_on(
        self, session_id: str, kind: str, payload: object, command_id: str, members: dict[str, Any], runs_first: bool
    ) -> str:
        answers = self._append(session_id, kind, payload, command_id, members)
        fuse = (session_id, command_id)
        self._fuses[fuse] = runs_first
        await self._pass(WAIT_SECONDS, lambda: fuse not in self._fuses or answers())
        if self._fuses.pop(fuse, None) is not None:
            why = f"it was answered first: {answers()[-1]}" if answers() else "it is still waiting"
            raise SetupError(f"The handler of {quote(command_id)} did not run to the point of the crash; {why}.")
        await self._end_process()
        return command_id


def _is_of(wanted: object, session_id: str | None) -> bool:
    """A UUID is sent as text."""
    return wanted is None or str(wanted) == session_id


def _parsed(record: Stored) -> Any:
    return jsontext.load(record.value or b"")
