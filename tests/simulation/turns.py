"""The simulated app's turns and gates, and an audit of them by their events and their own ledger.

An input's one block is a script: `steps` says how the turn's first call ends, and then each call after a gate.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator

from onceward import App

from .provider import TIMEOUT_SECONDS, die, here

STEPS = ("complete", "complete", "gate", "gate", "gate that expires", "gate that lapses", "error", "hang")
_ENDINGS = ("turn_completed", "turn_failed", "turn_interrupted")


def declare(app: App, number: int, is_complete: bool) -> None:
    async def call(effects: str, turn, script: dict):
        node, (step, *rest) = here(), script["steps"]
        world, seen = node.world, turn.memory.get("calls", 0)
        world.provider.calls.append((turn.session_id, turn.command_id, turn.attempt, effects))
        world.nemesis.attract(node)
        turn.memory["calls"] = seen + 1
        turn.emit("began", {"turn_id": turn.turn_id, "calls": seen})
        await asyncio.sleep(3600 if step == "hang" else script["ms"] / 1000)
        if step == "kill":
            die()
        if kind := script.get("send"):
            turn.emit("sent", {"session_id": turn.session_id, "command_id": turn.send(kind, {})})
            await turn.flush()
        turn.emit("token", {"turn_id": turn.turn_id})
        if step == "error":
            raise RuntimeError
        if step == "complete":
            return None
        gate = app.gates.get("lapsing" if step == "gate that lapses" else "approval", app.gates["approval"])
        return gate.open("Go on?", script | {"steps": rest or ["complete"]}, expires_in=None if step == "gate" else 0.5)

    first, later = ("idempotent" if number >> bit & 1 else "at_most_once" for bit in (0, 1))

    @app.turn(effects=first, timeout=TIMEOUT_SECONDS, concurrency=[1, 2, 1, 256, 2, 256][number])
    async def reply(turn, blocks):
        return await call(first, turn, blocks[0])

    async def go_on(turn, response, script):
        return await call(later, turn, script)

    app.gate("approval", actions=["approve"], on_expiry="approve", effects=later, timeout=TIMEOUT_SECONDS)(go_on)
    if is_complete:
        app.gate("lapsing", actions=["approve"], effects=later, timeout=TIMEOUT_SECONDS)(go_on)


def open_gates(events: list[dict]) -> list[tuple[str, str]]:
    """The session and id of each gate that a reader of the events believes to be open."""
    resolved = {event["data"]["gate_id"] for event in events if event["name"] == "gate_resolved"}
    opened = [(event["session_id"], event["data"]["gate_id"]) for event in events if event["name"] == "gate_opened"]
    return [gate for gate in opened if gate[1] not in resolved]


def audit(answers: list[dict], events: list[dict], calls: list[tuple]) -> Iterator[str]:
    events = list({(event["session_id"], event["sequence"]): event for event in events}.values())
    settled = {(each["session_id"], each["command_id"]): each for each in answers if each["type"] == "settled"}
    applied = [answer for answer in settled.values() if answer["disposition_kind"] == "applied"]
    by_session = defaultdict(list)
    for event in events:
        by_session[event["session_id"]].append(event)
    for session_id in dict.fromkeys([*by_session, *(answer["session_id"] for answer in applied)]):
        own = sorted((each for each in applied if each["session_id"] == session_id), key=lambda a: a["prefix_sequence"])
        yield from (f"A turn of {session_id}: {fault}" for fault in _audit_session(own, by_session[session_id]))

    starts = {
        (event["session_id"], event["data"]["command_id"], event["data"]["attempt"])
        for event in events
        if event["name"] == "turn_started"
    }
    if len({call[:3] for call in calls}) < len(calls) or not starts.issuperset(call[:3] for call in calls):
        yield f"A turn's code ran without a turn_started of its own: {calls}"
    runs = Counter(call[:2] for call in calls)
    yield from (f"A turn ran twice: {call}" for call in calls if call[3] == "at_most_once" and runs[call[:2]] > 1)


def _audit_session(applied: list[dict], events: list[dict]) -> Iterator[str]:
    owed = [answer["result"]["turn_id"] for answer in applied if answer["command_kind"] == "input"]
    verdicts = Counter(answer["command_kind"] for answer in applied)
    current = gate = None
    is_running, calls_saved = False, 0
    for event in events:
        name, data = event["name"], event["data"]
        is_sound = "turn_id" not in data or data["turn_id"] == current
        if name == "input_cancelled":
            is_sound = data["turn_id"] in owed
            owed = [each for each in owed if each != data["turn_id"]]
        elif name == "turn_started" and current is None:
            is_sound, current, is_running = owed[:1] == [data["turn_id"]], data["turn_id"], True
            owed = owed[1:]
        elif name == "turn_started":
            is_sound &= gate is None and (not is_running or data["attempt"] > 1)
            is_running = True
        elif name in ("began", "token"):
            is_sound &= is_running and data.get("calls", calls_saved) == calls_saved
        elif name == "gate_opened":
            is_sound &= is_running
            gate, is_running, calls_saved = data["gate_id"], False, calls_saved + 1
        elif name == "gate_resolved":
            is_sound &= data["gate_id"] == gate
            gate = None
            verdicts["gate_response"] -= data["resolution"] == "answered"
        elif name in _ENDINGS:
            is_sound &= gate is None and (is_running or name != "turn_completed")
            current, is_running, calls_saved = None, False, calls_saved + (name == "turn_completed")
        verdicts["interrupt"] -= data.get("reason") == "interrupt"
        if not is_sound:
            yield f"this event is out of place: {event}"
    if owed or current:
        yield f"these never ended: {current}, {owed}"
    for kind in ("interrupt", "gate_response"):
        if verdicts[kind]:
            yield f"{verdicts[kind]} more of {kind} are applied than the events show"
