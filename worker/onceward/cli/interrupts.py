"""Ends a foreground command in good order, however its user ends it."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


async def until_interrupted(work: Coroutine[Any, Any, int]) -> int:
    """The exit status of `work`, or the shell's for the signal that cancelled it. Its cleanup runs to the end."""
    task = asyncio.create_task(work)
    received: list[int] = []

    def on_signal(number: int, frame: object) -> None:
        if not received:
            received.append(number)
            task.get_loop().call_soon_threadsafe(task.cancel)

    before = {number: signal.signal(number, on_signal) for number in _SIGNALS}
    try:
        return await task
    except asyncio.CancelledError:
        if not received:
            raise
        return 128 + received[0]
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
