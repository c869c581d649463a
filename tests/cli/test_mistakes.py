"""A wrong address, URL or app ends the command with one line."""

from urllib.parse import urlsplit

import pytest

from onceward import Client, OncewardError, Settings
from tests.cli.refusals import GREETER, WRONG_PASSWORD, check_one_line, refusing_address


@pytest.fixture
def refusing():
    with refusing_address() as address:
        yield address


@pytest.mark.parametrize(
    ("setting", "value", "said"),
    [
        ("bootstrap", "{refusing}", "Cannot use Kafka at {refusing}: no broker answered"),
        ("bootstrap", "kafka://me:{password}@{refusing}", "write HOST:PORT"),
        ("journal", "postgresql://me:{password}@{refusing}/db", "Cannot use the journal at {refusing}/db"),
        ("journal", "postgresql://nobody:{password}@{postgres}/postgres", "password authentication failed"),
        ("journal", "postgresql://127.0.0.1:{password}/db", "malformed"),
        ("journal", "mysql://me:{password}@{refusing}/db", "write postgresql://"),
        ("journal", "sqlite:///{folder}/missing/journal.db", "{folder}/missing"),
    ],
)
async def test_a_wrong_address(rig, refusing, setting, value, said):
    postgres = urlsplit(rig.journal).netloc.rpartition("@")[2]
    words = {"refusing": refusing, "password": WRONG_PASSWORD, "postgres": postgres, "folder": rig.folder}
    check_one_line(await rig.cli("run", GREETER, **{setting: value.format(**words)}), said.format(**words))


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("greeter.py", "Name the app as MODULE:APP"),
        ("no_such_module:app", "There is no module 'no_such_module'"),
        ("tests.cli.greeter:application", f"Try {GREETER}."),
    ],
)
async def test_a_wrong_app(rig, target, said):
    check_one_line(await rig.cli("run", target), said)


async def test_a_missing_folder_of_secrets(rig):
    done = await rig.cli("run", GREETER, env={"ONCEWARD_SECRETS_DIR": str(rig.folder / "missing")})
    check_one_line(done, "ONCEWARD_SECRETS_DIR cannot be read")


def test_a_misspelt_variable_is_refused_and_an_unlike_one_is_not(monkeypatch):
    for name in ("PORT", "SERVICE_HOST", "TEST_BOOTSTRAP"):
        monkeypatch.setenv(f"ONCEWARD_{name}", "x")
    assert Settings().dedupe_days == 7
    monkeypatch.setenv("ONCEWARD_DEDUPE_DAY", "90")
    with pytest.raises(OncewardError, match="Did you mean ONCEWARD_DEDUPE_DAYS"):
        Settings()


@pytest.mark.parametrize(
    ("settings", "unused"),
    [
        (
            {"security_protocol": "SASL_PLAINTEXT", "sasl_username": "a", "sasl_password": "b", "tls_ca": __file__},
            "tls-ca",
        ),
        ({"security_protocol": "SSL", "sasl_username": "a", "sasl_password": "b"}, "sasl-password"),
        ({"sasl_mechanism": "SCRAM-SHA-512"}, "sasl-mechanism"),
        ({"oauth_token": "os:getcwd", "sasl_username": "a", "sasl_password": "b"}, "sasl-password"),
    ],
)
def test_a_security_setting_that_would_be_dropped_is_refused(settings, unused):
    with pytest.raises(OncewardError, match=f"--{unused} .* would have no effect"):
        Client("billing", bootstrap="127.0.0.1:1", **settings)
