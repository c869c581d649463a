"""An app's topics and records as an AsyncAPI 3 document, written from the worker's side."""

from collections.abc import Iterable
from typing import Any

from onceward_contracts.records import Topic

from ...settings import Settings
from .catalog import Catalog
from .keywords import TEXT, JsonSchema, about, ref, repointed, rewritten
from .records import ANSWERS

Node = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_PURPOSES: dict[Topic, str] = {
    "commands": "Commands. Each takes effect at most once, however often it is sent.",
    "settlements": "An answer to every delivery of a command.",
    "events": "What the handlers emit, in each session's order.",
    "dead_letters": "The original bytes of rejected and refused commands, with the cause in the headers.",
    "leases": "The latest epoch of each partition. The topic is compacted.",
}


def asyncapi_document(catalog: Catalog, settings: Settings, version: str) -> Node:
    topics = settings.topics(catalog.app_name)
    by_command = {"correlationId": {"location": "$message.payload#/command_id"}}
    messages: dict[Topic, dict[str, Node]] = {
        "commands": {
            name: _message(catalog, name, "The session id.") | by_command | {"name": kind}
            for kind, name in catalog.commands.items()
        },
        "settlements": {name: _message(catalog, name, "The session id.") | by_command for name in ANSWERS},
        "events": {"Event": _message(catalog, "Event", "The session id.")},
        "dead_letters": {
            "DeadLetter": {"contentType": "application/octet-stream", "headers": _draft_7(ref("DeadLetterHeaders"))}
        },
        "leases": {"Announcement": _message(catalog, "Announcement", "The partition's number.")},
    }
    operations = {f"send_{topic}": {"action": "send"} | _on(topic, messages[topic]) for topic in topics}
    del operations["send_commands"]
    receive = {
        "action": "receive",
        **_on("commands", messages["commands"]),
        "reply": _on("settlements", messages["settlements"]),
        "bindings": {"kafka": {"groupId": TEXT | {"enum": [settings.commands_group(catalog.app_name)]}}},
    }
    brokers = settings.bootstrap.split(",") if settings.bootstrap else []
    servers = {f"broker{number}": {"host": host, "protocol": "kafka"} for number, host in enumerate(brokers, 1)}
    return {
        "asyncapi": "3.0.0",
        "info": {"title": catalog.app_name, "version": version},
        "defaultContentType": "application/json",
        **({"servers": servers} if servers else {}),
        "channels": {
            topic: {"address": address, "description": _PURPOSES[topic], "messages": messages[topic]}
            for topic, address in topics.items()
        },
        "operations": {"receive_commands": receive, **operations},
        "components": {"schemas": {name: rewritten(each, _draft_7) for name, each in catalog.definitions.items()}},
    }


def _message(catalog: Catalog, name: str, key: str) -> Node:
    message = {
        "payload": _draft_7(ref(name)),
        "headers": _draft_7(ref("TraceHeaders")),
        "bindings": {"kafka": {"key": about(TEXT, key)}},
    }
    return about(message, catalog.definitions[name].get("description", ""))


def _on(topic: Topic, names: Iterable[str]) -> Node:
    channel = f"#/channels/{topic}"
    return {"channel": {"$ref": channel}, "messages": [{"$ref": f"{channel}/messages/{name}"} for name in names]}


def _draft_7(schema: JsonSchema) -> JsonSchema:
    """AsyncAPI's schemas are of draft 7, which spells tuples otherwise and ignores whatever is beside a `$ref`."""
    schema = dict(repointed(schema, _SCHEMAS))
    if "prefixItems" in schema:
        if "items" in schema:
            schema["additionalItems"] = schema["items"]
        schema["items"] = schema.pop("prefixItems")
    if "$ref" in schema and len(schema) > 1:
        schema["allOf"] = [{"$ref": schema.pop("$ref")}, *schema.get("allOf", ())]
    return schema
