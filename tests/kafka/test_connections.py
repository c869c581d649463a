"""Every way in to a real broker. Starting one takes seconds, so a few long tests share it."""

import asyncio
import subprocess
from contextlib import closing

import pytest

from onceward import App, OncewardError
from tests.cli.refusals import GREETER, WRONG_PASSWORD, check_one_line
from tests.rig import Rig
from tests.servers import LocalKafka
from tests.servers.certificates import issue_certificates
from tests.telemetry.port import Port


@pytest.fixture(scope="module")
def broker():
    with LocalKafka(secure=True, proxied=True) as broker:
        yield broker


@pytest.fixture
def rig(broker, tmp_path):
    with closing(Rig(broker.bootstrap, f"sqlite:///{tmp_path}/journal.db", tmp_path, partitions=1)) as rig:
        yield rig


@pytest.fixture
def sasl(broker):
    return {"bootstrap": broker.sasl_bootstrap, "tls_ca": broker.security.certificates.ca}


@pytest.fixture
def login(broker, sasl):
    return sasl | {"sasl_username": broker.security.username, "sasl_password": broker.security.password}


def echo_app(name):
    app = App(name)
    app.command("echo")(lambda ctx, payload: payload)
    return app


async def test_tls_with_scram_serves_the_worker_the_client_and_the_command_line(rig, broker, sasl, monkeypatch):
    secrets = rig.folder / "secrets"
    secrets.mkdir()
    (secrets / "ONCEWARD_SASL_USERNAME").write_text(f"{broker.security.username}\n")
    (secrets / "ONCEWARD_SASL_PASSWORD").write_bytes(f"\ufeff{broker.security.password}\r\n\r\n".encode())
    monkeypatch.setenv("ONCEWARD_SECRETS_DIR", str(secrets))
    rig.options |= sasl | {"sasl_mechanism": "SCRAM-SHA-512"}
    await rig.create_topics()
    worker = rig.spawn("run", GREETER, log_level="debug")
    async with rig.client() as client:
        assert (await client.call("s", "greet", "Ada", command_id="c", timeout=90)).result == "Hello, Ada."
    sent = await rig.cli("send", rig.name, "s", "greet", '"Grace"', "--id", "c2", "--wait", "90")
    assert (sent.returncode, "Hello, Grace." in sent.stdout) == (0, True), sent.stderr
    assert await worker.stop() == 0
    assert broker.security.password not in worker.log
    assert "Ada" not in worker.log

    done = await rig.cli("run", GREETER, sasl_password=WRONG_PASSWORD)
    check_one_line(done, broker.sasl_bootstrap, "refused the credentials")


async def test_every_other_mechanism_carries_a_command(rig, broker, sasl, login):
    files, locked_key = broker.security.certificates, rig.folder / "locked.key"
    lock = ["openssl", "pkey", "-in", files.client_key, "-out", locked_key, "-aes256", "-passout", "pass:sesame"]
    subprocess.run(lock, check=True)
    mutual = {"bootstrap": broker.ssl_bootstrap, "tls_ca": files.ca, "tls_cert": files.client_cert}

    async def fetch_token():
        return broker.security.token()

    ways = {
        "plain": login,
        "scram-256": login | {"sasl_mechanism": "SCRAM-SHA-256"},
        "oauth": sasl | {"oauth_token": broker.security.token},
        "async oauth": sasl | {"oauth_token": fetch_token},
        "mutual": mutual | {"tls_key": files.client_key},
        "mutual with a locked key": mutual | {"tls_key": locked_key, "tls_key_password": "sesame"},
    }

    async def carry(name, settings):
        own = Rig(rig.bootstrap, f"sqlite:///{rig.folder}/{name}.db", rig.folder, partitions=1)
        async with own.worker(echo_app(own.name), **settings), own.client(**settings) as client:
            return (await client.call("s", "echo", name, command_id="c", timeout=90)).result

    assert await asyncio.gather(*map(carry, ways, ways.values())) == [*ways]


async def test_every_mistake_is_refused_at_once_with_its_cause(rig, broker, sasl, login):
    files, strangers = broker.security.certificates, issue_certificates(rig.folder)
    tls = {"bootstrap": broker.ssl_bootstrap, "tls_ca": files.ca}

    def failing_hook():
        raise PermissionError(WRONG_PASSWORD)

    mistakes = [
        (login | {"sasl_password": WRONG_PASSWORD}, "refused the credentials"),
        (login | {"sasl_username": "nobody", "sasl_mechanism": "SCRAM-SHA-256"}, "refused the credentials"),
        (login | {"sasl_password": None}, "PLAIN needs --sasl-username"),
        (login | {"tls_ca": strangers.ca}, "certificate verify failed"),
        (login | {"bootstrap": broker.bootstrap}, "port has no TLS"),
        (
            login | {"bootstrap": broker.bootstrap, "security_protocol": "SASL_PLAINTEXT", "tls_ca": None},
            "takes no SASL",
        ),
        ({"bootstrap": broker.sasl_bootstrap}, "wants TLS or SASL"),
        (sasl, "wants SASL"),
        (sasl | {"oauth_token": lambda: WRONG_PASSWORD}, "token was not accepted"),
        (sasl | {"oauth_token": lambda: broker.security.token(-3600)}, "token was not accepted"),
        (sasl | {"oauth_token": failing_hook}, "hook raised PermissionError"),
        (sasl | {"oauth_token": lambda: (WRONG_PASSWORD, 900)}, "must give text, not tuple"),
        (sasl | {"oauth_token": f"{WRONG_PASSWORD}.claims.signature"}, "write MODULE:FUNCTION"),
        (tls, "client certificate"),
        (
            tls | {"tls_cert": strangers.client_cert, "tls_key": strangers.client_key},
            "client certificate|TLS handshake",
        ),
        (tls | {"tls_key": files.client_key}, "give --tls-cert"),
        (tls | {"tls_cert": files.client_cert, "tls_key": strangers.client_key}, "cannot be loaded"),
        (tls | {"tls_ca": rig.folder / "missing.pem"}, "--tls-ca"),
    ]
    for settings, said in mistakes:
        with pytest.raises(OncewardError, match=said) as refusal:
            async with rig.client(**settings):
                pass
        assert WRONG_PASSWORD not in str(refusal.value.to_wire())


async def test_readyz_follows_the_broker(rig, broker):
    port, (proxy,) = Port(), broker.proxies
    async with rig.worker(echo_app(rig.name), http=port.address, bootstrap=broker.proxied_bootstrap):
        await port.until("/readyz", 200)
        proxy.cut()
        await port.until("/readyz", 503, "waiting")
        assert await port.get("/livez") == (200, "ok\n")
        proxy.heal()
        await port.until("/readyz", 200)
