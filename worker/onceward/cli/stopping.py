"""How a signal ends a long run: a drain, and an exit by force if that overruns or is called off."""

import asyncio
import atexit
import logging
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from .base import FAILED

log = logging.getLogger("onceward")

# After the drain time: flushing, releasing, and closing connections, exporters and the app's resources.
GRACE_SECONDS = 8
# A signal to a process group comes twice if a wrapper, such as `uv run`, also passes it on.
SAME_REQUEST_SECONDS = 2
_DEFAULTS: dict[int, Any] = {signal.SIGTERM: signal.SIG_DFL, signal.SIGINT: signal.default_int_handler}


@contextmanager
def stop_request(drain_seconds: float) -> Iterator[asyncio.Event]:
    """An event that SIGTERM or Ctrl-C sets."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    # A thread of its own, since what overruns may be a handler that blocks the loop or will not end.
    deadline = threading.Timer(
        drain_seconds + GRACE_SECONDS, _exit_now, ["Something would not stop within the drain time."]
    )
    deadline.daemon = True
    asked_at: list[float] = []
    # One signal's handler can interrupt another's, so being first must be settled in one step.
    arrivals = count()

    def on_signal(number: int = 0, frame: object = None) -> None:
        asked_at.append(time.monotonic())
        if next(arrivals) == 0:
            deadline.start()
            if not loop.is_closed():
                loop.call_soon_threadsafe(stop.set)
        elif number and asked_at[-1] > asked_at[0] + SAME_REQUEST_SECONDS:
            _exit_now("A second signal came, so the drain is cut short.")

    def at_exit() -> None:
        # Python is about to drop its handlers, and a late repeat would then spoil a clean exit.
        for number in _DEFAULTS:
            signal.signal(number, signal.SIG_IGN)

    atexit.register(at_exit)
    for number in _DEFAULTS:
        signal.signal(number, on_signal)
    _spare_forks(on_signal)
    try:
        yield stop
    finally:
        on_signal()


def _spare_forks(our_handler: object) -> None:
    """A process that a handler forks, as `multiprocessing` does, must still end when it is told to."""
    if not hasattr(os, "register_at_fork"):
        return
    masks = threading.local()

    def before() -> None:
        # A signal that came before the child had its own handlers would be lost.
        masks.usual = signal.pthread_sigmask(signal.SIG_BLOCK, _DEFAULTS)

    def after() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.usual)

    def after_in_child() -> None:
        # Through this, the child's signals would wake the worker's loop.
        signal.set_wakeup_fd(-1)
        for number in _DEFAULTS:
            if signal.getsignal(number) is our_handler:
                signal.signal(number, _DEFAULTS[number])
        after()

    os.register_at_fork(before=before, after_in_parent=after, after_in_child=after_in_child)


def _exit_now(reason: str) -> None:
    log.error("%s The next holder recovers whatever was left.", reason)
    os._exit(FAILED)
