"""Checks the open attempts, light prefixes and pending items alike."""

from onceward_contracts.records import ATTEMPT, UNREADABLE, Attempt, UnreadableError, unpack
from onceward_contracts.rules import verification
from onceward_contracts.rules.verification import Breach
from onceward_contracts.session import index_key
from onceward_contracts.wire import CommandKeys
from onceward_journal import Journal, audit
from onceward_journal.views import open_work
from onceward_journal.views.open_work import PendingRow

from .report import Report
from .sessions import Fences


async def check_open_attempts(journal: Journal, fences: Fences, report: Report) -> None:
    # One that becomes an item between the two walks is met in both.
    light = set()
    async for prefixes in open_work.light_prefixes(journal):
        for partition, epoch, number in prefixes.damaged:
            finding = f"The prefixes in commit {number} of partition {partition}, epoch {epoch}, cannot be read."
            report.add([Breach("UNREADABLE", finding)])
        for item in prefixes.open:
            light.add((item.session_key, hash(item.body)))
            await _check(journal, item, fences, report)
    async for page in audit.open_attempts(journal):
        for item in page:
            if item.kind != ATTEMPT or (item.session_key, hash(item.body)) not in light:
                await _check(journal, item, fences, report)


async def _check(journal: Journal, item: PendingRow, fences: Fences, report: Report) -> None:
    report.open_attempts += 1
    name = item.session_key.decode()
    if item.kind == UNREADABLE:
        finding = f"Its open work under the key {item.key!r} could not be read, and is set aside."
        return report.add([Breach("UNREADABLE", finding, name)])
    try:
        attempt = unpack(item.body, Attempt)
    except UnreadableError as error:
        return report.add([Breach("UNREADABLE", f"Its open {item.kind} cannot be read: {error}.", name)])
    key = CommandKeys(journal.app, name).of(attempt.command_id)
    report.add(verification.of_open(attempt, name, key))
    epochs = verification.epochs_named(attempt)
    await fences.learn((item.partition, epoch) for epoch in epochs)
    for epoch in sorted(epochs - fences.granted[item.partition]):
        report.add([verification.not_granted(item.partition, epoch, name, attempt.command_id)])
    stems = await journal.stems([name])
    is_finished = bool(stems and await audit.places(journal, [index_key(stems[name], key)]))
    if is_finished and item in await open_work.of_session(journal, name, [item.kind]):
        finding = f"It is finished, and still has an open {item.kind}, which would end in a second disposition."
        report.add([Breach("ONE_DISPOSITION", finding, name, attempt.command_id)])
    return None
