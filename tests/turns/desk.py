"""An app whose turns do what their input's text says, and note what they did."""

import asyncio

from pydantic import BaseModel

from onceward import App, Refuse


class Note(BaseModel):
    note: str = ""
    cents: int = 0


def say(text):
    return [{"type": "text", "text": text}]


def names(events):
    return [event.name for event in events]


def data_of(events, name):
    return [event.data for event in events if event.name == name]


class Desk:
    """A text that starts with "wait" runs until `release` is set, and one with "ask" opens the gate."""

    def __init__(self, name="desk", *, gate=None, expires_in=None, **turn_options):
        self.app = app = App(name)
        self.heard = []
        self.keys = []
        self.answers = []
        self.cancelled = []
        self.release = asyncio.Event()

        async def wait(what):
            try:
                await self.release.wait()
            except asyncio.CancelledError:
                self.cancelled.append(what)
                raise

        @app.turn(**turn_options)
        async def reply(turn, blocks):
            text = blocks[0]["text"]
            self.heard.append(text)
            self.keys.append(turn.idempotency_key)
            if text.startswith("wait"):
                await wait(text)
            if text.endswith("fail"):
                raise RuntimeError("card 4242")
            if text.endswith("refuse"):
                raise Refuse("OFF_TOPIC", "Ask about an order.")
            return permit.open("May I?", {"cents": 5}, expires_in=expires_in) if text.startswith("ask") else None

        @app.gate("permit", **{"actions": ["approve", "deny"], "values": Note, **(gate or {})})
        async def permit(turn, response, data):
            self.answers.append((response.action, response.values, data))
            if response.values and response.values.note == "wait":
                await wait("tool")
