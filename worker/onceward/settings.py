"""One settings object for the worker, the client and the command line."""

import difflib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

import pydantic
from pydantic import Field, FilePath, ImportString, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from onceward_contracts.problem import choices, quote, suggest
from onceward_contracts.records import Topic

from .core.ports import Tuning
from .errors import SetupError

# With its prefix, an app's name must fit PostgreSQL's 63 bytes for a schema.
_APP_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,53}")
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+):(\d{1,5})")
_TOPIC = r"^[A-Za-z0-9._-]{1,249}$"


class Settings(BaseSettings):
    """Each is taken from the argument, else its `ONCEWARD_*` variable, else a file in `ONCEWARD_SECRETS_DIR`."""

    model_config = SettingsConfigDict(
        env_prefix="ONCEWARD_",
        env_ignore_empty=True,
        frozen=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
    )

    bootstrap: str | None = Field(None, description="Kafka brokers, as HOST:PORT[,HOST:PORT].")
    journal: SecretStr | None = Field(None, description="postgresql://... or sqlite:///FILE.")

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] | None = Field(
        None, description="By default SASL_SSL with credentials, SSL with TLS files, and else PLAINTEXT."
    )
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = Field(
        None, description="By default OAUTHBEARER with a token hook, and else PLAIN."
    )
    sasl_username: str | None = Field(None, description="The SASL user.")
    sasl_password: SecretStr | None = Field(None, description="The SASL password.")
    oauth_token: ImportString[Callable[[], Any]] | None = Field(
        None, description="MODULE:FUNCTION that gives a fresh OAuth token."
    )
    tls_ca: FilePath | None = Field(None, description="The brokers' certificate authority, if not a public one.")
    tls_cert: FilePath | None = Field(None, description="The client certificate, for mutual TLS.")
    tls_key: FilePath | None = Field(None, description="The client certificate's key.")
    tls_key_password: SecretStr | None = Field(None, description="The password of that key.")

    group: str | None = Field(None, description="The consumer group, if not the app's name.")
    commands_topic: str | None = Field(None, pattern=_TOPIC, description="In place of NAME.commands.")
    settlements_topic: str | None = Field(None, pattern=_TOPIC, description="In place of NAME.settlements.")
    events_topic: str | None = Field(None, pattern=_TOPIC, description="In place of NAME.events.")
    dead_letters_topic: str | None = Field(None, pattern=_TOPIC, description="In place of NAME.dead-letters.")
    leases_topic: str | None = Field(None, pattern=_TOPIC, description="In place of NAME.leases.")

    create_topics: bool = Field(True, description="Create the topics that are missing.")
    partitions: int = Field(16, ge=1, le=4096, description="Partitions of the topics that are created.")
    concurrency: int = Field(256, ge=1, le=100_000, description="Handlers that run at once.")
    lease_seconds: float = Field(10, ge=1, le=3600, description="How long a silent worker keeps a partition.")
    session_seconds: float | None = Field(None, ge=1, description="The group's session timeout, if not the lease.")
    drain_seconds: float = Field(20, ge=0, description="How long running work may take to finish at a handover.")
    dedupe_days: float = Field(7, ge=0, description="How long a command outlives its record. 0 keeps it for ever.")
    start_from: str | None = Field(None, description="For a source topic: earliest, latest, a time or group:NAME.")
    http: str | None = Field(None, description="HOST:PORT for /livez, /readyz and /metrics.")
    console_token: SecretStr | None = Field(None, description="The token that signs in to the console.")
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="The least that is logged.")
    log_format: Literal["json", "text"] | None = Field(None, description="By default text on a terminal, else json.")

    def __init__(self, **given: Any) -> None:
        for name in given.keys() - type(self).model_fields.keys():
            fields = type(self).model_fields
            raise SetupError(f"There is no setting {quote(name)}. {choices(fields, suggest(name, fields))}")
        _refuse_misspelt_variables()
        present = {name: value for name, value in given.items() if value is not None}
        try:
            super().__init__(**_secret_files() | present)
        except pydantic.ValidationError as error:
            faults = (f"{flag(str(fault['loc'][0]))}: {fault['msg']}" for fault in error.errors())
            raise SetupError(f"A setting is wrong. {'; '.join(faults)}.".replace("Value error, ", "")) from None

    @pydantic.field_validator("bootstrap", "http")
    @classmethod
    def _check_addresses(cls, text: str | None) -> str | None:
        if text is None:
            return None
        addresses = [address.strip() for address in text.split(",")]
        if not all((match := _ADDRESS.fullmatch(address)) and int(match[2]) < 2**16 for address in addresses):
            raise ValueError("write HOST:PORT, with no scheme before it")
        return ",".join(addresses)

    @pydantic.field_validator("oauth_token", mode="before")
    @classmethod
    def _check_hook(cls, hook: object) -> object:
        # Given a token by mistake, pydantic would quote it as a module that it could not find.
        if isinstance(hook, str) and not re.fullmatch(r"[\w.]+:[\w.]+", hook):
            raise ValueError("write MODULE:FUNCTION, naming a function that gives a token")
        return hook

    def with_changes(self, **changes: Any) -> Self:
        return type(self)(**{name: getattr(self, name) for name in self.model_fields_set} | changes)

    def required(self, name: Literal["bootstrap", "journal"]) -> str:
        value: str | SecretStr | None = getattr(self, name)
        if value is None:
            raise SetupError(f"Give {flag(name)}: {type(self).model_fields[name].description}")
        return value if isinstance(value, str) else value.get_secret_value()

    def topics(self, app: str) -> dict[Topic, str]:
        check_app_name(app)
        topics: dict[Topic, str] = {
            "commands": self.commands_topic or f"{app}.commands",
            "settlements": self.settlements_topic or f"{app}.settlements",
            "events": self.events_topic or f"{app}.events",
            "dead_letters": self.dead_letters_topic or f"{app}.dead-letters",
            "leases": self.leases_topic or f"{app}.leases",
        }
        if len(set(topics.values())) < len(topics):
            raise SetupError("Each of the five topics needs a name of its own.")
        return topics

    def commands_group(self, app: str) -> str:
        """The consumer group that reads an app's commands."""
        return self.group or app

    def source_group(self, app: str) -> str:
        """The consumer group that reads an app's source topic."""
        return f"{self.commands_group(app)}.source"

    def tuning(self) -> Tuning:
        return Tuning(
            concurrency=self.concurrency,
            lease_seconds=self.lease_seconds,
            session_seconds=self.session_seconds or self.lease_seconds,
            drain_seconds=self.drain_seconds,
            dedupe_seconds=self.dedupe_days * 86_400 or None,
        )


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')} (or ONCEWARD_{name.upper()})"


def check_app_name(name: str) -> str:
    if not _APP_NAME.fullmatch(name):
        raise SetupError(f"The app name {quote(name)} must be 1 to 54 letters, digits, dots, dashes or underscores.")
    return name


def check_topic_name(name: str) -> str:
    if not (isinstance(name, str) and re.fullmatch(_TOPIC, name)):
        raise SetupError(f"The topic {quote(str(name))} must be 1 to 249 letters, digits, dots, dashes or underscores.")
    return name


def _refuse_misspelt_variables() -> None:
    """A slip would leave the default in force. Unlike names pass, since Kubernetes makes some for its services."""
    known = {name.upper() for name in Settings.model_fields} | {"SECRETS_DIR"}
    given = {name.upper().removeprefix("ONCEWARD_") for name in os.environ if name.upper().startswith("ONCEWARD_")}
    for name in sorted(given - known):
        for meant in difflib.get_close_matches(name, known, n=1, cutoff=0.85):
            if meant not in given:
                raise SetupError(f"There is no variable {quote('ONCEWARD_' + name)}. Did you mean ONCEWARD_{meant}?")


def _secret_files() -> dict[str, Any]:
    # Read here, since pydantic-settings would keep a BOM, and only warn of a missing folder.
    folder = os.environ.get("ONCEWARD_SECRETS_DIR")
    if not folder:
        return {}
    names = {f"ONCEWARD_{name.upper()}": name for name in Settings.model_fields}
    try:
        return {
            names[file.name.upper()]: file.read_text("utf-8-sig").strip()
            for file in Path(folder).iterdir()
            if file.name.upper() in names and not os.environ.get(file.name.upper())
        }
    except OSError as error:
        raise SetupError(f"ONCEWARD_SECRETS_DIR cannot be read: {error}.") from None
    except UnicodeDecodeError:
        raise SetupError("A file in ONCEWARD_SECRETS_DIR is not UTF-8 text.") from None
