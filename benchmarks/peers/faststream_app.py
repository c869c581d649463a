"""The settings that both FastStream peers share."""

from faststream.kafka import KafkaBroker

from benchmarks.peers import job

SUBSCRIPTION = {"group_id": job.GROUP, "auto_offset_reset": "earliest", "no_reply": True}


def lean_broker(**producer_settings: object) -> KafkaBroker:
    """Without the access log and the validation of arguments, which cost more than the work."""
    settings = job.AIOKAFKA_PRODUCER | producer_settings
    return KafkaBroker(job.BOOTSTRAP, logger=None, apply_types=False, decoder=_as_it_came, **settings)


async def _as_it_came(message: object) -> object:
    # The handler gets the whole message, and decodes it with orjson instead of the standard library.
    return message
