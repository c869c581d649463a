"""A worker as a child process that cannot outlive its parent, for `demo` and `dev`."""

import asyncio
import os
import pkgutil
import signal
import sys
import threading
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import IO

from pydantic import SecretStr

ORPHAN_CHECK_SECONDS = 0.2


@asynccontextmanager
async def child(
    entry: str, *arguments: str, settings: Mapping[str, object], output: IO[bytes] | None = None
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Run `entry`, a MODULE:FUNCTION, with these settings and no others. Leaving the block kills it."""
    env = {name: text for name, text in os.environ.items() if not name.upper().startswith("ONCEWARD_")}
    for name, value in settings.items():
        env[f"ONCEWARD_{name.upper()}"] = value.get_secret_value() if isinstance(value, SecretStr) else str(value)
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__, str(os.getpid()), entry, *arguments),
        env=env,
        stdout=output,
        stderr=output,
        # Ctrl-C reaches only the parent, which decides how the child ends.
        start_new_session=True,
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(ORPHAN_CHECK_SECONDS)
    os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))


def _main() -> None:
    parent, entry = sys.argv[1:3]
    del sys.argv[1:3]
    # On Windows a process keeps its parent's id for ever, and a launcher may stand in between.
    if sys.platform != "win32":
        threading.Thread(target=_die_with, args=[int(parent)], daemon=True).start()
    pkgutil.resolve_name(entry)()


if __name__ == "__main__":
    _main()
