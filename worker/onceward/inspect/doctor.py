"""Checks the connections, and gathers the settings that the promises rest on."""

import time

from onceward_journal import Journal, JournalError, open_journal, upkeep, views

from ..errors import BrokerError
from ..kafka.connection import Connection
from ..kafka.follow.announcements import Announcements
from ..kafka.group.lag import Lag
from ..kafka.topics import describe
from ..settings import Settings
from . import doctor_rules as rules
from .doctor_rules import Finding


async def examine(app: str, settings: Settings) -> list[Finding]:
    """One side's being down does not keep the other from being checked."""
    # A bad name is refused before anything is connected to.
    settings.topics(app)
    url, connection = settings.required("journal"), Connection(settings)
    findings: list[Finding] = []
    journal = None
    try:
        try:
            journal = await open_journal(url, app, migrate=False)
            findings.append(Finding("ok", "journal", f"{journal.driver.address} has the journal {journal.id}."))
            findings += rules.of_database(await upkeep.server_settings(journal))
            findings.append(rules.of_clock(await views.now_ms(journal) - int(time.time() * 1000)))
        except JournalError as error:
            findings.append(Finding("failed", "journal", error.prose()))
        await _examine_broker(app, settings, connection, journal, findings)
    except (BrokerError, JournalError) as error:
        findings.append(Finding("failed", "broker" if isinstance(error, BrokerError) else "journal", error.prose()))
    finally:
        if journal is not None:
            await journal.close()
    return findings


async def _examine_broker(
    app: str, settings: Settings, connection: Connection, journal: Journal | None, findings: list[Finding]
) -> None:
    topics = settings.topics(app)
    await connection.check()
    findings.append(Finding("ok", "broker", f"{connection.address} answers."))
    facts = await describe(connection, topics.values())
    for role, name in topics.items():
        findings += rules.of_topic(role, name, facts.get(name))
    if topics["commands"] in facts:
        async with Lag(app, settings) as lag:
            findings.append(rules.of_offsets(await lag.positions()))
    if journal is not None and topics["leases"] in facts:
        announcements = Announcements(connection, topics["leases"])
        try:
            heard = await announcements.up_to_now()
        finally:
            await announcements.close()
        # Read after the announcements, so the journal can be behind them only if it has lost something.
        epochs = {partition: lease.epoch for partition, lease in (await journal.leases()).items()}
        findings.append(rules.of_announcements(heard, journal.id, epochs))
