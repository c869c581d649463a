"""Small values for the rules' tables."""

import orjson
from msgspec.structs import replace

from onceward_contracts.records import Envelope, Origin, Pending, pack
from onceward_contracts.rules import admit, finish
from onceward_contracts.rules.modes import MODES
from onceward_contracts.session import Session
from onceward_contracts.wire import CommandKeys, decode_command

EPOCH = 5
SOURCE = Origin(0, 7)
KEY = CommandKeys("app", "s").of("c")


def delivery(source=SOURCE, **members):
    """A command and its envelope."""
    raw = orjson.dumps({"session_id": "s", "command_id": "c", "command_kind": "pay", "payload": 1} | members)
    return decode_command(raw), Envelope(raw, None, source)


def attempt(effects="at_most_once", **fields):
    return replace(admit.first_attempt(*delivery(), KEY, MODES[effects], False, EPOCH, 1, 0), **fields)


def record(**fields):
    return replace(finish.record_of("s", attempt(), finish.Ending("applied", "succeeded"), EPOCH, 0), **fields)


def item(kind, key=KEY, holds=True):
    return Pending(kind, key, pack(attempt()), 0, holds)


def session(*items):
    made = Session("s", 0)
    for each in items:
        made.add(each)
    return made


def outcome_of(rule, *arguments):
    """What a rule gives, or the class of what it raises."""
    try:
        return rule(*arguments)
    except Exception as error:
        return type(error)
