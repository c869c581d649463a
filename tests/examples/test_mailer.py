"""The mailer, judged by what a real SMTP server received. `make test-outage` makes the outage two minutes."""

import asyncio
import email
import os
import signal
import time
from collections import Counter

import orjson
import pytest
from aiosmtpd.controller import Controller
from confluent_kafka.admin import AdminClient, NewTopic

from tests.rig import eventually
from tests.servers import free_port

OUTAGE_SECONDS = float(os.environ.get("MAIL_OUTAGE_SECONDS", 2))


class MailServer:
    """The name before the @ can ask for trouble."""

    def __init__(self):
        self.port = free_port()
        self.received = []
        self.troubled = set()
        self._controller = None

    def start(self):
        self._controller = Controller(self, "127.0.0.1", self.port, server_hostname="mail.example", ready_timeout=60)
        self._controller.start()

    def stop(self):
        if self._controller is not None:
            self._controller.stop()
        self._controller = None

    async def handle_RCPT(self, server, session, envelope, address, options):
        name = address.partition("@")[0]
        if name == "nobody":
            return "550 No such user"
        if name == "greylisted" and name not in self.troubled:
            self.troubled.add(name)
            return "451 Try again later"
        envelope.rcpt_tos.append(name)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        (name,) = envelope.rcpt_tos
        if name != "hangs-before":
            self.received.append((name, email.message_from_bytes(envelope.content)["Message-ID"]))
        if name.startswith("hangs"):
            self.troubled.add(name)
            await asyncio.Event().wait()
        return "250 OK"


@pytest.fixture
def mail():
    server = MailServer()
    server.start()
    yield server
    server.stop()


def signed_up(name):
    return {"type": "signed_up", "id": name, "user": {"name": name, "email": f"{name}@users.example"}}


async def test_through_an_outage_and_a_sigkill_nothing_is_sent_twice_or_unaccounted_for(rig, mail):
    topic, names = f"{rig.name}.users", set()
    admin = AdminClient({"bootstrap.servers": rig.bootstrap})
    admin.create_topics([NewTopic(topic, 3, 1)])[topic].result()

    def publish(*events):
        rig.produce([{"value": orjson.dumps(event)} for event in events], "users", **{"enable.idempotence": False})

    def sign_up(*more):
        names.update(more)
        publish(*map(signed_up, more))

    def start_worker():
        env = {"SMTP_SERVER": f"127.0.0.1:{mail.port}", "USERS_TOPIC": topic}
        return rig.spawn("run", "examples.mailer:app", "--start-from", "latest", env=env, lease_seconds=3)

    async def answered(*types):
        """The last word on each user, once every user has one of these types."""
        answers = sorted(await rig.read(), key=lambda answer: answer["type"] == "settled")
        last = {each["session_id"].removeprefix("user-"): each for each in answers if each["type"] in types}
        return last if last.keys() >= names else None

    publish(*(signed_up(f"history-{number}") for number in range(20)))
    first = start_worker()
    await eventually(lambda: "is adopted" in first.log)
    sign_up(*(f"early-{number}" for number in range(20)), "nobody", "greylisted")
    injected = signed_up("evil") | {"user": {"name": "evil", "email": "a@users.example\nBcc: b@users.example"}}
    publish(signed_up("early-0"), {"type": "logged_in"}, injected)
    await eventually(lambda: answered("settled"))

    mail.stop()
    back_at = time.monotonic() + OUTAGE_SECONDS
    sign_up(*(f"during-{number}" for number in range(40)))
    await eventually(lambda: "is paused" in first.log)
    while time.monotonic() < back_at:
        sign_up(f"trickle-{len(names)}")
        await asyncio.sleep(1)
    mail.start()

    sign_up("hangs-before", "hangs-after", *(f"late-{number}" for number in range(20)))
    await eventually(lambda: {"hangs-before", "hangs-after"} <= mail.troubled)
    await first.stop(signal.SIGKILL)
    sign_up("while-dead")
    publish(signed_up("hangs-after"), signed_up("early-1"))
    start_worker()

    last = await eventually(lambda: answered("settled", "in_doubt"))
    doubts = {name: answer for name, answer in last.items() if answer["type"] == "in_doubt"}
    assert {"hangs-before", "hangs-after"} <= doubts.keys()
    assert len(doubts) <= 8, "no more than the handler's concurrency"
    # As an operator would: look each up in the server's log, by its Message-ID.
    logged = {message_id for _, message_id in mail.received}
    for answer in doubts.values():
        verdict = "--applied" if f"<{answer['runtime_command_id']}@shop.example>" in logged else "--not-applied"
        resolved = await rig.cli("resolve", "mailer", answer["session_id"], "welcome", verdict)
        assert resolved.returncode == 0, resolved.stderr

    final = {name: each["disposition_kind"] for name, each in (await eventually(lambda: answered("settled"))).items()}
    assert final.keys() == names
    assert Counter(name for name, _ in mail.received) == {name: 1 for name in names if final[name] == "applied"}
    assert {name for name in names if final[name] != "applied"} - doubts.keys() == {"nobody"}
    assert (final["hangs-before"], final["hangs-after"]) == ("not_applied", "applied")
    assert {letter.value() for letter in rig.records("dead-letters")} == {orjson.dumps(injected)}
    assert (await rig.cli("verify", "mailer")).returncode == 0
    print(f"{len(names)} users, {len(mail.received)} mails, {len(doubts)} in doubt: {Counter(final.values())}")
