"""Reads a PostgreSQL URL before asyncpg does, which would take part of a mistyped password for a host, and quote it."""

import os
import re
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from .errors import JournalError

_HOST = r"(?:\[[0-9A-Za-z:.%]+\]|[\w.%-]*)(?::(?:[0-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5]))?"
_URL = re.compile(rf"postgresql://(?:[^@/?#]*@)?(?P<address>{_HOST}(?:,{_HOST})*(?:/[^@?#]*)?)(?:\?(?P<query>[^#]*))?")
_FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl")
# In any other option, an "@" more likely ends a password that has a stray "?" in it.
_MAY_HOLD_AT = ("user", "password", "sslpassword", "host", "passfile", "application_name", "options", *_FILES)


class Target(NamedTuple):
    url: str
    # Safe to show.
    address: str
    through_pgbouncer: bool


def read_url(url: str) -> Target:
    match = _URL.fullmatch(url.strip())
    if match is None:
        raise malformed()
    try:
        options = dict(parse_qsl((match["query"] or "").strip("&"), keep_blank_values=True, strict_parsing=True))
    except ValueError:
        raise malformed() from None
    if any("@" in name + value and name not in _MAY_HOLD_AT for name, value in options.items()):
        raise malformed()
    address = match["address"]
    pgbouncer = options.pop("pgbouncer", "false").lower()
    if pgbouncer not in ("true", "false"):
        raise JournalError(address, "write pgbouncer=true, or leave it out.")
    for name in _FILES:
        if options.get(name) and not os.access(options[name], os.R_OK):
            raise JournalError(address, f"its {name}, {options[name]}, cannot be read.")
    base = match[0].partition("?")[0]
    return Target(f"{base}?{urlencode(options)}" if options else base, address, pgbouncer == "true")


def malformed() -> JournalError:
    return JournalError(
        "the given URL",
        "it is malformed. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode the password.",
    )
