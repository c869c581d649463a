"""The batched inbox with no framework around it. It has no fence and no outbox."""

from functools import partial

import uvloop

from benchmarks.peers.aiokafka_loop import serve
from benchmarks.peers.batch_inbox import apply_batch, open_inbox


async def main() -> None:
    await serve(partial(apply_batch, await open_inbox()))


if __name__ == "__main__":
    uvloop.run(main())
