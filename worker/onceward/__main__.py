"""Where the `onceward` command starts. It imports next to nothing before it listens for SIGTERM."""

import os
import signal
import sys


def main() -> None:
    # Process 1 is never sent a signal that it has no handler for. Nothing is held yet, so there is nothing to drain.
    is_server = sys.argv[1:2] in (["run"], ["recover"])
    if is_server or os.getpid() == 1:
        signal.signal(signal.SIGTERM, lambda number, frame: os._exit(0 if is_server else 128 + number))
    from .cli import cli

    cli(prog_name="onceward")


if __name__ == "__main__":
    main()
