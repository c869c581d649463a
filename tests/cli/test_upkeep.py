"""`onceward topics`, `migrate`, `prune` and `doctor`."""

import subprocess
import sys

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from onceward.inspect import doctor_rules as rules
from onceward.kafka.group.lag import Position
from onceward.kafka.topics import TopicFacts
from onceward_contracts.wire import Announcement
from onceward_journal import start_offsets
from tests.cli.site import until
from tests.servers import free_port

SOUND_DATABASE = {
    "fsync": "on",
    "full_page_writes": "on",
    "synchronous_commit": "on",
    "synchronous_standby_names": "*",
    "transaction_read_only": "off",
    "standbys": "1",
}
SOUND_TOPIC = {"min.insync.replicas": "2", "message.timestamp.type": "LogAppendTime", "retention.ms": "604800000"}


def failed(findings):
    return {each["check"]: each["finding"] for each in findings if each["verdict"] == "failed"}


def test_from_nothing_to_a_sound_installation(site):
    site.name += "-new"
    assert failed(site.json("doctor", status=1)).keys() == {"journal", *site.settings().topics(site.name).values()}

    plan = site.json("topics", "--events-topic", "audit", "--group", "g", bootstrap=None)
    assert [each["partitions"] for each in plan["topics"]] == [2, 2, 2, 1, 1]
    assert {"principal": "worker", "resource": "topic", "name": "audit", "operations": ["Write"]} in plan["acls"]
    assert {"principal": "worker", "resource": "group", "name": "g", "operations": ["Read"]} in plan["acls"]
    assert "cleanup.policy=compact" in site.run("topics", "--create").stdout
    assert site.json("migrate")["format_before"] == 0
    assert "is up to date" in site.run("migrate").stdout

    until(lambda: site.run("doctor").exit_code == 0)
    result = site.run("doctor", "--strict")
    assert result.exit_code == 1 and "It has one replica" in result.stdout
    site.send(("s", "a", "count", 1), ("s", "b", "count", 1))
    overview = site.json("status", status=1)
    assert (overview["lag"], overview["alerts"], len(overview["partitions"])) == (2, ["No worker is alive."], 2)


def test_status_counts_a_source_topics_lag_from_its_start_offsets(site):
    source = f"{site.name}.events"
    site.produce([{"value": "x", "partition": 0}] * 5, topic="events")
    site.ask(start_offsets.store, source, {0: 3, 1: 0}, migrate=True)
    assert site.json("status", status=1)["source_lag"] == {source: 2}
    assert site.json("prune", "--dry-run")["topics"] == [f"{site.name}.commands", source]


def test_doctor_finds_a_compacted_topic_and_another_groups_journal(past, tmp_path):
    assert failed(past.json("doctor")) == {}
    name, admin = f"{past.name}.compacted", AdminClient({"bootstrap.servers": past.bootstrap})
    admin.create_topics([NewTopic(name, 1, config={"cleanup.policy": "compact"})])[name].result()
    until(lambda: name in admin.list_topics(timeout=30).topics)
    other = f"sqlite:///{tmp_path}/other.db"
    past.run("migrate", journal=other)
    faults = failed(past.json("doctor", "--events-topic", name, status=1, journal=other))
    assert "compacted" in faults[name] and "the group uses" in faults["one journal"]


def test_doctor_checks_each_side_when_the_other_is_down(site):
    nowhere = f"127.0.0.1:{free_port()}"
    result = site.run("doctor", journal=f"postgresql://user:hunter2@{nowhere}/db")
    assert result.exit_code == 1 and "answers." in result.stdout and "hunter2" not in result.output
    site.run("migrate")
    assert failed(site.json("doctor", status=1, bootstrap=nowhere)).keys() == {"broker"}


@pytest.mark.parametrize(
    ("change", "verdict", "said"),
    [
        ({}, None, None),
        ({"synchronous_commit": "off"}, None, None),
        ({"fsync": "off"}, "failed", "fsync is off"),
        ({"full_page_writes": "off"}, "failed", "full_page_writes is off"),
        ({"transaction_read_only": "on"}, "failed", "read-only"),
        ({"synchronous_standby_names": ""}, "warning", "a failover can forget"),
        ({"synchronous_commit": "local"}, "warning", "a failover can forget"),
        ({"synchronous_standby_names": "", "standbys": "0"}, "warning", "no standby"),
    ],
)
def test_the_databases_settings_are_judged(change, verdict, said):
    faults = [each for each in rules.of_database(SOUND_DATABASE | change) if each.verdict != "ok"]
    assert [(each.verdict, said in each.finding) for each in faults] == ([(verdict, True)] if verdict else [])


@pytest.mark.parametrize(
    ("change", "verdict", "said"),
    [
        ({}, "ok", "Replicas: 3"),
        ({"min.insync.replicas": "1"}, "warning", "min.insync.replicas"),
        ({"unclean.leader.election.enable": "true"}, "failed", "unclean"),
        ({"cleanup.policy": "compact,delete"}, "failed", "compacted"),
        ({"message.timestamp.type": "CreateTime"}, "warning", "LogAppendTime"),
        ({"retention.ms": "-1"}, "warning", "for ever"),
        ({"retention.ms": "3600000"}, "warning", "outage loses commands"),
        ({"max.message.bytes": "1000"}, "warning", "max.message.bytes"),
    ],
)
def test_a_topics_settings_are_judged(change, verdict, said):
    (finding,) = rules.of_topic("commands", "t", TopicFacts(4, 3, 3, SOUND_TOPIC | change))
    assert finding.verdict == verdict and said in finding.finding


def test_losses_and_clocks_are_judged():
    assert rules.of_offsets({0: Position(first=10, committed=4, end=12)}).verdict == "failed"
    assert rules.of_offsets({0: Position(first=10, committed=None, end=12)}).finding.endswith("Lag: 2.")
    assert rules.of_announcements([Announcement("j", 0, 3, "w")], "j", {0: 2}).verdict == "failed"
    assert [rules.of_clock(skew).verdict for skew in (-60_000, 100)] == ["warning", "ok"]


def test_prune_counts_back_from_the_oldest_record_and_deletes_nothing(past):
    result = past.run("prune")
    assert result.exit_code == 2 and "Workers prune by themselves" in result.stderr
    oldest_ms = min(record.timestamp()[1] for record in past.records("commands"))
    plan = past.json("prune", "--dry-run", dedupe_days=1)
    assert (plan["horizon_ms"], plan["commands"]) == (oldest_ms - 86_400_000, 0)
    # A topic with no record left can redeliver nothing.
    empty = ("--commands-topic", f"{past.name}.dead-letters", "--dead-letters-topic", "unused")
    assert past.json("prune", "--dry-run", *empty, dedupe_days=1e-9)["commands"] == 38
    assert past.sql("SELECT count(*) FROM journal.keys") == [(38,)]


def test_the_command_line_starts_without_the_heavy_libraries():
    probe = "import sys, onceward.cli; print(*{'aiokafka', 'asyncpg', 'confluent_kafka', 'aiohttp'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == ""
