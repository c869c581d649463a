"""Hold a stream of commands through real faults, on servers that this run starts for itself."""

import argparse
import asyncio
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.run import run


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--commands", type=int, default=1_000_000, help="at least, before redeliveries and follow-ups")
    parser.add_argument("--faults", type=int, default=200, help="the first ten are one of each kind")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", action="store_true", help="keep the logs and the ledger of a sound run too")
    options = parser.parse_args()
    began, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="onceward-chaos-"))

    def say(text: str) -> None:
        print(f"{time.monotonic() - began:6.1f} s  {text}", flush=True)

    say(f"Starting three brokers, PostgreSQL and three workers. Their logs and the ledger are in {folder}.")
    outcome = asyncio.run(run(options.commands, options.faults, options.seed, folder, say))
    print(outcome)
    say("Every promise held." if outcome.is_sound else "FAILED.")
    if outcome.is_sound and not options.keep:
        shutil.rmtree(folder)
    return 0 if outcome.is_sound else 1


if __name__ == "__main__":
    sys.exit(main())
