"""Judges the settings that the promises rest on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from onceward_contracts.limits import RECORD_BYTES_MAX
from onceward_contracts.records import Topic
from onceward_contracts.wire import Announcement

from ..kafka.group.lag import Position
from ..kafka.topics import TopicFacts

CLOCK_SKEW_SECONDS_MAX = 5
SHORT_RETENTION_HOURS = 24


@dataclass(frozen=True, slots=True)
class Finding:
    """`failed` means that a promise cannot hold. `warning` means that a common fault would break one."""

    verdict: Literal["ok", "warning", "failed"]
    check: str
    finding: str


def of_database(settings: Mapping[str, str]) -> Iterator[Finding]:
    if not settings:
        yield Finding("ok", "durability", "SQLite syncs every commit. All workers must be on this host.")
        return
    unsafe = [name for name in ("fsync", "full_page_writes") if settings[name] != "on"]
    for name in unsafe:
        yield Finding("failed", "durability", f"{name} is off, so a power cut can lose commits. Turn it on.")
    if not unsafe:
        yield Finding("ok", "durability", "fsync and full_page_writes are on.")
    if settings["transaction_read_only"] == "on":
        yield Finding("failed", "primary", "This server is read-only. Point the workers at the primary.")
    level = settings["synchronous_commit"]
    raised = " Onceward turns it on for its own commits." if level == "off" else ""
    yield Finding("ok", "synchronous commit", f"synchronous_commit is {level}.{raised}")
    if settings["synchronous_standby_names"] and level != "local":
        yield Finding("ok", "journal replication", "Commits wait for a synchronous standby.")
    elif settings["standbys"] != "0":
        finding = (
            "Commits wait for no standby, so a failover can forget commands and apply them again. "
            "Set synchronous_standby_names, with synchronous_commit on."
        )
        yield Finding("warning", "journal replication", finding)
    else:
        yield Finding("warning", "journal replication", "There is no standby. The journal is as safe as its storage.")


def of_clock(skew_ms: int) -> Finding:
    if abs(skew_ms) <= CLOCK_SKEW_SECONDS_MAX * 1000:
        return Finding("ok", "clock", "This host's clock agrees with the journal's.")
    finding = (
        f"This host's clock is {abs(skew_ms) / 1000:,.0f} s off the journal's. Timers and start_by use a worker's."
    )
    return Finding("warning", "clock", finding)


def of_topic(role: Topic, name: str, facts: TopicFacts | None) -> list[Finding]:
    if facts is None:
        return [Finding("failed", name, "It is missing, or an ACL hides it. `onceward topics` lists what is needed.")]
    found = [Finding(verdict, name, finding) for verdict, finding in _topic_faults(role, facts)]
    return found or [Finding("ok", name, f"Partitions: {facts.partitions}. Replicas: {facts.replicas}.")]


def _topic_faults(role: Topic, facts: TopicFacts) -> Iterator[tuple[Literal["warning", "failed"], str]]:
    if facts.replicas < 2:
        yield "warning", "It has one replica, so a lost broker loses its records."
    elif facts.in_sync < facts.replicas:
        yield "warning", f"A partition has only {facts.in_sync} of {facts.replicas} replicas in sync."
    if (configs := facts.configs) is None:
        yield "warning", "Its settings cannot be read. That takes the DescribeConfigs ACL."
        return
    if facts.replicas > 1 and int(configs.get("min.insync.replicas", 1)) < 2:
        yield "warning", "min.insync.replicas is 1, so an acknowledged record may be on one broker. Set it to 2."
    if configs.get("unclean.leader.election.enable") == "true":
        yield "failed", "unclean.leader.election.enable is on, so an election can drop acknowledged records."
    policy = configs.get("cleanup.policy", "delete")
    if role == "leases":
        if policy != "compact":
            yield "warning", "cleanup.policy is not compact alone, so the announcements of epochs will expire."
        return
    if "compact" in policy:
        yield "failed", "It is compacted, which keeps only each session's last record. Set cleanup.policy=delete."
    if int(configs.get("max.message.bytes", RECORD_BYTES_MAX)) < RECORD_BYTES_MAX:
        yield "warning", f"max.message.bytes is under {RECORD_BYTES_MAX:,}, so a large record will not fit."
    if role == "commands":
        if configs.get("message.timestamp.type") != "LogAppendTime":
            yield "warning", "Producers' clocks set the dedupe window. Set message.timestamp.type=LogAppendTime."
        retention_ms = int(configs.get("retention.ms", -1))
        if retention_ms < 0:
            yield "warning", "It keeps records for ever, so the journal can never forget a command."
        elif retention_ms < SHORT_RETENTION_HOURS * 3_600_000:
            yield (
                "warning",
                f"It keeps records for {retention_ms / 3_600_000:.3g} hours. A longer outage loses commands.",
            )


def of_offsets(positions: Mapping[int, Position]) -> Finding:
    lost = sum(max(0, at.first - at.committed) for at in positions.values() if at.committed is not None)
    if lost:
        return Finding("failed", "offsets", f"Records that expired before the group committed them: {lost:,}.")
    return Finding("ok", "offsets", f"No record expired unread. Lag: {sum(at.lag for at in positions.values()):,}.")


def of_announcements(heard: Sequence[Announcement], journal_id: str, epochs: Mapping[int, int]) -> Finding:
    for each in heard:
        if each.journal_id != journal_id:
            return Finding("failed", "one journal", f"This is {journal_id}, and the group uses {each.journal_id!r}.")
        if each.epoch > epochs.get(each.partition, 0):
            finding = f"The group has seen epoch {each.epoch} of partition {each.partition}, which this journal lost."
            return Finding("failed", "one journal", finding)
    return Finding("ok", "one journal", "The journal has every epoch that the group has announced.")
