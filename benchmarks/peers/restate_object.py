"""Restate: a virtual object for each session, subscribed to the commands.

Restate dedupes by offset, which misses a command that was produced twice, so the object keeps each result.
"""

import asyncio
import os
import signal
import sys
import time
from http.client import HTTPConnection

import orjson
import restate
import uvloop
from aiokafka import AIOKafkaProducer
from granian.constants import HTTPModes, Interfaces
from granian.server.embed.asyncio import Server
from restate.serde import BytesSerde

from benchmarks.peers import job

HOST, PORT, ADMIN_PORT = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
REGISTER_SECONDS = 30


def sessions(producer: AIOKafkaProducer) -> restate.VirtualObject:
    # State comes whole with each call, as by default. A session has so few results that asking for one costs more.
    session = restate.VirtualObject("Session")

    @session.handler(accept="*/*", input_serde=BytesSerde())
    async def apply(ctx: restate.ObjectContext, record: bytes) -> None:
        command_id = orjson.loads(record)["command_id"]
        result = await ctx.get(command_id)
        duplicate = result is not None
        if not duplicate:
            result = 1 + (await ctx.get("total") or 0)
            ctx.set("total", result)
            ctx.set(command_id, result)
        # In Restate's favour: `ctx.run` would keep a crash from losing the answer, at the cost of a round trip.
        answer = orjson.dumps(job.answer(ctx.key(), command_id, result, duplicate))
        await producer.send(job.ANSWERS, answer, ctx.key().encode())

    return session


def register(path: str, **body: object) -> None:
    """Keep trying, since the server listens before it is ready, and calls us back."""
    deadline = time.monotonic() + REGISTER_SECONDS
    while True:
        admin = HTTPConnection(HOST, ADMIN_PORT)
        admin.request("POST", path, orjson.dumps(body), {"Content-Type": "application/json"})
        with admin.getresponse() as response:
            if response.status < 300:
                return
            if time.monotonic() > deadline:
                raise RuntimeError(f"Restate refused {path}: {response.read().decode()}")
        time.sleep(0.2)


def subscribe() -> None:
    register("/deployments", uri=f"http://{HOST}:{PORT}")
    register("/kafka-clusters", name="bench", properties={"bootstrap.servers": job.BOOTSTRAP})
    options = {"group.id": job.GROUP, "auto.offset.reset": "earliest", "enable.metrics.push": "false"}
    register("/subscriptions", source=f"kafka://bench/{job.COMMANDS}", sink="service://Session/apply", options=options)


async def main() -> None:
    async with AIOKafkaProducer(bootstrap_servers=job.BOOTSTRAP, linger_ms=10, **job.AIOKAFKA_PRODUCER) as producer:
        app = restate.app([sessions(producer)])
        server = Server(app, address=HOST, port=PORT, interface=Interfaces.ASGINL, http=HTTPModes.http2)
        await asyncio.gather(server.serve(), asyncio.to_thread(subscribe))


if __name__ == "__main__":
    # The SDK takes over SIGTERM, and ends nothing unless there was a handler before it.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    uvloop.run(main())
