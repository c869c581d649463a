"""`verify`: audit a journal."""

import sys

from ..settings import Settings
from . import output
from .base import FAILED, JsonOption, NameArgument, command
from .inputs import journal_of


@command("verify")
async def verify(settings: Settings, name: NameArgument, as_json: JsonOption = False) -> int:
    """Audit the journal by the protocol's rules. It only reads, so workers may go on. Exits 1 on a breach."""
    from onceward_journal import audit

    from ..inspect.verify import verify

    async with journal_of(settings, name) as journal:
        total = 2 * await audit.command_count(journal) if sys.stderr.isatty() else None
        with output.progress("Verifying", total) as advance:
            report = await verify(journal, advance)
    count = report.by_rule.total()
    if as_json:
        output.print_json({"clean": not count, **output.members_of(report)})
        return FAILED if count else 0
    if count:
        output.print_table(
            ("rule", "session", "command", "finding"),
            [
                (each.rule, output.shown_id(each.session_id), output.shown_id(each.command_id), each.finding)
                for each in report.breaches
            ],
        )
    dispositions = output.counted(dict(report.dispositions.most_common()))
    output.say(
        f"Commands: {report.commands:,}{f' ({dispositions})' if dispositions else ''}. Sessions: {report.sessions:,}. "
        f"Rows of events: {report.event_rows:,}. Open attempts: {report.open_attempts:,}."
    )
    unlisted = f" The first {len(report.breaches):,} are listed." if count > len(report.breaches) else ""
    output.say(f"Breaches: {count:,}.{unlisted}" if count else "No breach.")
    return FAILED if count else 0
