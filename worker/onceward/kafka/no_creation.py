"""Keeps a client from creating a topic by asking about it, as most brokers would let it."""

from functools import partial
from types import FunctionType, MethodType
from typing import Any

from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.metadata import MetadataRequest

from .internals import connections_of

# aiokafka has no option for this, and a patch of its module would change the app's own clients too.
# So ours get a copy of the one method that asks, which sees another `MetadataRequest`.
_original = AIOKafkaClient._metadata_update
_metadata_update = FunctionType(
    _original.__code__,
    _original.__globals__ | {"MetadataRequest": partial(MetadataRequest, allow_auto_topic_creation=False)},
)


def forbid_topic_creation(client: Any) -> None:
    """`client` is a producer, consumer or admin client that has not been started."""
    connections = connections_of(client)
    connections._metadata_update = MethodType(_metadata_update, connections)
