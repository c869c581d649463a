"""From settings to a started aiokafka client, and from its errors to ours."""

import asyncio
import inspect
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from aiokafka import errors
from aiokafka.abc import AbstractTokenProvider
from aiokafka.conn import collect_hosts

from ..errors import BrokerError, BrokerUnavailableError, SetupError
from ..settings import Settings, flag
from .adapter.clients import brokers_known_to, discard, forbid_topic_creation

REQUEST_SECONDS = 15
CONNECT_SECONDS = 8
METADATA_SECONDS = 15
_REFUSALS = (
    errors.ClusterAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TopicAuthorizationFailedError,
)
_BAD_CREDENTIALS = (
    errors.AuthenticationFailedError,
    errors.SaslAuthenticationFailed,
    errors.UnsupportedSaslMechanismError,
)
_HANGS_UP = {
    "PLAINTEXT": "if its port wants TLS or SASL",
    "SSL": "if its port has no TLS, wants SASL, or wants a client certificate that it trusts",
    "SASL_PLAINTEXT": "if its port wants TLS",
    "SASL_SSL": "if its port has no TLS, or wants a client certificate that it trusts",
}


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, hook: Callable[[], Any]) -> None:
        self._hook = hook

    async def token(self) -> str:
        try:
            token = await asyncio.to_thread(self._hook)
            token = await token if inspect.isawaitable(token) else token
        except Exception as error:
            raise errors.AuthenticationFailedError(f"the token hook raised {type(error).__name__}") from error
        if not isinstance(token, str):
            raise errors.AuthenticationFailedError(f"the token hook must give text, not {type(token).__name__}")
        return token


class Connection:
    def __init__(self, settings: Settings) -> None:
        self.address = settings.required("bootstrap")
        self._security = _security_options(settings)

    async def start(self, kind: Any, **options: Any) -> Any:
        """A new client of aiokafka's. Each starts from the bootstrap list, which an old one never rereads."""
        defaults = {
            "client_id": "onceward",
            "request_timeout_ms": REQUEST_SECONDS * 1000,
            "metadata_max_age_ms": METADATA_SECONDS * 1000,
        }
        client = kind(bootstrap_servers=self.address, **self._security, **defaults | options)
        forbid_topic_creation(client)
        try:
            async with self.bounded():
                await client.start()
        except BaseException:
            await discard(client)
            raise
        return client

    async def check(self) -> None:
        """Raise the real reason if no broker will talk. aiokafka only logs it."""
        failure: BaseException | None = None
        for host, port, _ in collect_hosts(self.address):
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    brokers = await brokers_known_to(host, port, client_id="onceward", **self._security)
                # aiokafka takes a refusal of its token for success. The broker then answers once, with nothing.
                if not brokers and "sasl_oauth_token_provider" in self._security:
                    raise errors.AuthenticationFailedError("the OAuth token was not accepted")
                return
            except errors.IllegalSaslStateError:
                raise BrokerError(self.address, "that port takes no SASL credentials.") from None
            except _BAD_CREDENTIALS as error:
                raise BrokerError(self.address, f"it refused the credentials ({_describe(error)}).") from None
            except ssl.SSLError as error:
                raise BrokerError(self.address, f"the TLS handshake failed ({_describe(error)}).") from None
            except (OSError, errors.KafkaError) as error:
                failure = error
        assert failure is not None
        protocol = self._security["security_protocol"]
        reason = f"no broker answered over {protocol} ({_describe(failure)})."
        if isinstance(failure, errors.KafkaConnectionError | ConnectionResetError):
            reason += f" A broker hangs up like this {_HANGS_UP[protocol]}."
        raise BrokerUnavailableError(self.address, reason)

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except _REFUSALS as error:
            raise BrokerError(self.address, f"{_describe(error)}. `onceward topics` lists the ACLs.") from error
        except errors.InvalidSessionTimeoutError as error:
            reason = f"it does not allow this session timeout. Its least is often 6: set {flag('session_seconds')}."
            raise BrokerError(self.address, reason) from error
        except (OSError, errors.KafkaError) as error:
            raise BrokerUnavailableError(self.address, f"{_describe(error)}.") from error

    def bounded(self, seconds: float = REQUEST_SECONDS + 5) -> "_Bounded":
        """Translates errors, and puts an end to aiokafka's endless retries."""
        return _Bounded(self, seconds)


class _Bounded:
    def __init__(self, connection: Connection, seconds: float) -> None:
        self._connection = connection
        self._timeout = asyncio.timeout(seconds)

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()

    async def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        with self._connection.translating():
            await self._timeout.__aexit__(kind, error, traceback)
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task is not None and not task.cancelling():
                # aiokafka lets the cancellation of its own tasks reach their callers.
                raise errors.KafkaConnectionError("the request was dropped")
            if error is not None:
                raise error


def _describe(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "timed out"
    return str(error).partition("\n")[0] or type(error).__name__


def _security_options(settings: Settings) -> dict[str, Any]:
    has_credentials = bool(settings.sasl_username or settings.sasl_password or settings.oauth_token)
    if settings.tls_key and not settings.tls_cert:
        raise SetupError(f"A client key needs its certificate: give {flag('tls_cert')}.")
    has_files = bool(settings.tls_ca or settings.tls_cert)
    protocol = settings.security_protocol or ("SASL_SSL" if has_credentials else "SSL" if has_files else "PLAINTEXT")
    _refuse_unused(settings, protocol)
    options: dict[str, Any] = {"security_protocol": protocol}
    if protocol.endswith("SSL"):
        options["ssl_context"] = _tls_context(settings)
    if protocol.startswith("SASL"):
        mechanism = options["sasl_mechanism"] = _mechanism(settings)
        if mechanism == "OAUTHBEARER":
            if settings.oauth_token is None:
                raise SetupError(f"OAUTHBEARER needs {flag('oauth_token')}.")
            options["sasl_oauth_token_provider"] = _Tokens(settings.oauth_token)
        elif settings.sasl_username and settings.sasl_password:
            options["sasl_plain_username"] = settings.sasl_username
            options["sasl_plain_password"] = settings.sasl_password.get_secret_value()
        else:
            raise SetupError(f"{mechanism} needs {flag('sasl_username')} and {flag('sasl_password')}.")
    return options


def _refuse_unused(settings: Settings, protocol: str) -> None:
    """Whoever gives one believes that it protects them. Only asking for PLAINTEXT turns everything off."""
    mechanism = _mechanism(settings) if protocol.startswith("SASL") else None
    is_used = {
        "tls_ca": protocol.endswith("SSL"),
        "tls_cert": protocol.endswith("SSL"),
        "tls_key_password": settings.tls_cert is not None,
        "sasl_mechanism": mechanism is not None,
        "sasl_password": mechanism not in (None, "OAUTHBEARER"),
        "oauth_token": mechanism == "OAUTHBEARER",
    }
    for name in (name for name in is_used if getattr(settings, name) and not is_used[name]):
        if settings.security_protocol != "PLAINTEXT":
            using = f"{protocol} with {mechanism}" if mechanism else protocol
            raise SetupError(f"{flag(name)} would have no effect over {using}. Remove it, or give what it needs.")


def _mechanism(settings: Settings) -> str:
    return settings.sasl_mechanism or ("OAUTHBEARER" if settings.oauth_token else "PLAIN")


def _tls_context(settings: Settings) -> ssl.SSLContext:
    # An empty password, since with none OpenSSL would stop to ask at the terminal.
    password = settings.tls_key_password.get_secret_value() if settings.tls_key_password else ""
    try:
        context = ssl.create_default_context(cafile=settings.tls_ca)
        if settings.tls_cert:
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password)
    except OSError as error:
        reason = f"The TLS files cannot be loaded ({_describe(error)}). Give PEM files, the key, and its password."
        raise SetupError(reason) from None
    return context
