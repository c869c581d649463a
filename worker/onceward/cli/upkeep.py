"""Setting up and looking after an installation: `topics`, `migrate`, `prune` and `doctor`."""

import sys
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Annotated

import typer

from onceward_contracts.records import Topic

from ..errors import SetupError
from ..settings import Settings, check_app_name
from . import output
from .base import FAILED, JsonOption, NameArgument, command
from .inputs import DryRunOption, journal_of

# What each party does with each topic. Kafka's Read and Write imply Describe.
_ACLS: dict[str, dict[Topic, tuple[str, ...]]] = {
    "worker": {
        "commands": ("Read", "Write"),
        "settlements": ("Write",),
        "events": ("Write",),
        "dead_letters": ("Write",),
        "leases": ("Read", "Write"),
    },
    "client": {"commands": ("Write",), "settlements": ("Read",), "events": ("Read",), "leases": ("Read",)},
    "operator": {
        "commands": ("Read", "Write", "DescribeConfigs"),
        **dict.fromkeys(("settlements", "events", "dead_letters", "leases"), ("Read", "DescribeConfigs")),
    },
}
_GROUP_ACLS = {"worker": ("Read",), "operator": ("Describe",)}


@command("topics", "partitions")
async def topics(
    settings: Settings,
    name: NameArgument,
    create: Annotated[bool, typer.Option("--create", help="Create those that are missing.")] = False,
    as_json: JsonOption = False,
) -> None:
    """The topics that the app needs, and the ACLs for its workers, clients and operators."""
    from ..kafka.connection import Connection
    from ..kafka.topics import CONFIGS, create_missing, partition_count

    names = settings.topics(name)
    if create:
        connection = Connection(settings)
        await connection.check()
        await create_missing(connection, names, settings.partitions)
    wanted = [(topic, partition_count(role, settings.partitions), CONFIGS[role]) for role, topic in names.items()]
    acls = []
    for party, rights in _ACLS.items():
        acls += [(party, "topic", names[role], operations) for role, operations in rights.items()]
        if party in _GROUP_ACLS:
            acls.append((party, "group", settings.commands_group(name), _GROUP_ACLS[party]))
    topic_headings, acl_headings = ("topic", "partitions", "configs"), ("principal", "resource", "name", "operations")
    if as_json:
        output.print_json(
            {
                "topics": [dict(zip(topic_headings, row, strict=True)) for row in wanted],
                "acls": [dict(zip(acl_headings, row, strict=True)) for row in acls],
            }
        )
        return
    output.print_table(
        topic_headings,
        [(topic, count, " ".join(map("=".join, configs.items()))) for topic, count, configs in wanted],
    )
    if create:
        output.say("All five exist now. Any that existed already keeps its own partitions and configs.")
    else:
        output.say("Give each 3 replicas and min.insync.replicas=2, where you can.")
    output.say("")
    output.print_table(acl_headings, [(*row[:-1], ", ".join(row[-1])) for row in acls])
    output.say("A worker that is to create the topics also needs Create on them.")
    output.say(f"With a source topic, a worker needs Read on it and on the group {settings.source_group(name)}.")
    output.say("An operator then needs Describe on both.")


class _UpgradeDisplay:
    """Writes to the error stream, which leaves the output to the result. Without a terminal, progress is lines."""

    def __init__(self, resources: AsyncExitStack) -> None:
        self._resources = resources
        self._advance: Callable[[int], None] | None = None
        self._shown = 0
        self._shown_tenths = 0

    def say(self, text: str) -> None:
        output.warn(text)

    warn = say

    def copied(self, count: int, total: int) -> None:
        if sys.stderr.isatty():
            self._advance = self._advance or self._resources.enter_context(output.progress("Migrating", total))
            self._advance(count - self._shown)
            self._shown = count
        elif total and count * 10 // total > self._shown_tenths:
            self._shown_tenths = count * 10 // total
            self.say(f"Copied {count:,} of {total:,} finished commands.")


@command("migrate")
async def migrate(settings: Settings, name: NameArgument, as_json: JsonOption = False) -> None:
    """Create the journal, or bring it up to this release's format. It is safe to repeat, and to interrupt."""
    from onceward_journal import Journal, driver_for
    from onceward_journal.upgrade.steps import format_of

    driver = driver_for(settings.required("journal"), check_app_name(name))
    async with AsyncExitStack() as resources:
        resources.push_async_callback(driver.close)
        before = await format_of(driver)
        journal = await Journal.open(driver, name, watcher=_UpgradeDisplay(resources))
        now = await format_of(driver)
    if as_json:
        output.print_json({"journal_id": journal.id, "format_before": before, "format": now})
    else:
        done = "is up to date" if before == now else f"was migrated from format {before}" if before else "was created"
        output.say(f"The journal of {name} at {driver.address} {done}. Its format is {now}.")


@command("prune", "dedupe_days")
async def prune(
    settings: Settings, name: NameArgument, dry_run: DryRunOption = False, as_json: JsonOption = False
) -> None:
    """With --dry-run, say what retention may forget. Workers do the forgetting, under their leases."""
    from onceward_journal import start_offsets, upkeep

    from ..core.partition.retention import horizon_ms
    from ..kafka.connection import Connection
    from ..kafka.follow import survey

    if not dry_run:
        raise SetupError(
            "Workers prune by themselves, under their leases, by their --dedupe-days. "
            "Add --dry-run to see what they may forget."
        )
    window = settings.tuning().dedupe_seconds
    if window is None:
        raise SetupError("With --dedupe-days 0 every command is kept for ever.")
    async with journal_of(settings, name) as journal:
        now_ms, connection = int(time.time() * 1000), Connection(settings)
        await connection.check()
        read = [settings.topics(name)["commands"], *await start_offsets.topics(journal)]
        oldest_ms = await survey.oldest_record_ms(connection, read)
        before_ms = horizon_ms(oldest_ms, now_ms, window)
        commands, event_rows = await upkeep.older_than(journal, before_ms)
    if as_json:
        counts = {"commands": commands, "event_rows": event_rows}
        output.print_json({"topics": read, "oldest_record_ms": oldest_ms, "horizon_ms": before_ms, **counts})
        return
    output.print_facts(
        {
            "topics read": ", ".join(read),
            "their oldest record": output.shown_time(oldest_ms) or "none",
            "dedupe window": f"{settings.dedupe_days:g} days",
            "may forget before": output.shown_time(max(0, before_ms)),
            "commands": commands,
            "rows of events": event_rows,
        }
    )


@command("doctor")
async def doctor(
    settings: Settings,
    name: NameArgument,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 on a warning too.")] = False,
    as_json: JsonOption = False,
) -> int:
    """Check the connections, and the settings that the promises rest on. Exits 1 if one cannot hold."""
    from ..inspect.doctor import examine

    findings = await examine(name, settings)
    if as_json:
        output.print_json(findings)
    else:
        output.print_table(None, [(output.Word(each.verdict), each.check, each.finding) for each in findings])
    return FAILED if any(each.verdict == "failed" or (strict and each.verdict != "ok") for each in findings) else 0
